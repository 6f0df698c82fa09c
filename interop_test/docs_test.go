package interop

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

// manualPages returns the text of every page, by its path from this folder.
func manualPages(t *testing.T) map[string]string {
	t.Helper()
	pages := map[string]string{}
	for _, pattern := range []string{"../README.md", "../examples/*.md", "../docs/*.md", "../docs/*/*.md"} {
		paths, _ := filepath.Glob(filepath.FromSlash(pattern))
		for _, path := range paths {
			text, err := os.ReadFile(path)
			testkit.Must(t, err)
			pages[path] = strings.ReplaceAll(string(text), "\r\n", "\n")
		}
	}
	return pages
}

func codeBlocks(t *testing.T, page, language string) (blocks []string) {
	t.Helper()
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(manualPages(t)[filepath.Join("..", page)], -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no %s block", page, language)
	}
	return blocks
}

func TestReadmeProgramsRun(t *testing.T) {
	servers, blocks := testkit.StartServers(t, 2), codeBlocks(t, "README.md", "go")
	program := strings.NewReplacer("127.0.0.1:50051", servers[0].Addr, "127.0.0.1:50052", servers[1].Addr).Replace(blocks[0])
	// The batch goes at the end of main, with its import.
	withBatch := strings.NewReplacer(
		"import (", `import ("github.com/grpchash/grpchash/balancer/fanout"`,
		"\n}\n", "\n"+blocks[1]+"if err != nil { log.Fatal(err) }\n}\n",
	).Replace(program)
	for want, source := range map[string]string{"alice is served by " + modelOf(servers...).Owner("alice"): program, "one call for [alice": withBatch} {
		file := filepath.Join(t.TempDir(), "main.go")
		testkit.Must(t, os.WriteFile(file, []byte(source), 0o600))
		if out, err := exec.Command("go", "run", file).CombinedOutput(); err != nil || !bytes.Contains(out, []byte(want)) {
			t.Errorf("got %v and\n%s\nwant %q", err, out, want)
		}
	}
}

func TestManualsConfigsAreValid(t *testing.T) {
	for _, page := range []string{"README.md", "docs/configuration.md", "docs/placement.md"} {
		for _, block := range codeBlocks(t, page, "json") {
			if strings.Contains(block, "loadBalancingConfig") {
				testkit.Dial(t, "passthrough:///127.0.0.1:1", block)
			} else if err := json.Unmarshal([]byte(block), new(consistenthash.Config)); err != nil {
				t.Errorf("%s: %v", block, err)
			}
		}
	}
}

func TestManualsLinksLeadSomewhere(t *testing.T) {
	link, heading, punctuation := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	code, pages := regexp.MustCompile("(?s)```.*?```"), manualPages(t)
	for page, text := range pages {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			_, err := os.Stat(target)
			if err != nil || anchor != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(pages[target], -1), func(h []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor
			}) {
				t.Errorf("%s links to %s#%s, which does not exist", page, match[1], anchor)
			}
		}
	}
}
