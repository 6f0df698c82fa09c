package interop

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

func codeBlocks(t *testing.T, page, language string) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", page))
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile("(?s)```"+language+"\r?\n(.*?)```").FindAllSubmatch(text, -1) {
		blocks = append(blocks, string(match[1]))
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no %s block", page, language)
	}
	return blocks
}

func TestReadmeProgramRuns(t *testing.T) {
	servers := testkit.StartServers(t, 2)
	ourServers := strings.NewReplacer("127.0.0.1:50051", servers[0].Addr, "127.0.0.1:50052", servers[1].Addr)
	for _, program := range codeBlocks(t, "README.md", "go") {
		file := filepath.Join(t.TempDir(), "main.go")
		if err := os.WriteFile(file, []byte(ourServers.Replace(program)), 0o600); err != nil {
			t.Fatal(err)
		}
		out, err := exec.Command("go", "run", file).CombinedOutput()
		if want := "alice is served by " + modelOf(servers...).Owner("alice"); err != nil || !bytes.Contains(out, []byte(want)) {
			t.Errorf("got %v and\n%s\nwant %q", err, out, want)
		}
	}
}

func TestManualsConfigsAreValid(t *testing.T) {
	for _, block := range codeBlocks(t, "docs/configuration.md", "json") {
		if strings.Contains(block, "loadBalancingConfig") {
			testkit.Dial(t, "passthrough:///127.0.0.1:1", block)
		} else if err := json.Unmarshal([]byte(block), new(consistenthash.Config)); err != nil {
			t.Errorf("%s: %v", block, err)
		}
	}
}
