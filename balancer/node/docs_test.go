package node_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/internal/testkit"
)

func TestManualsRecipesComeFromExamples(t *testing.T) {
	wordsOf := func(path string) string {
		text, err := os.ReadFile(path)
		testkit.Must(t, err)
		return strings.Join(strings.Fields(string(text)), " ")
	}
	recipes := regexp.MustCompile("```go (.*?) ```").FindAllStringSubmatch(wordsOf("../../docs/servers.md"), -1)
	if len(recipes) == 0 {
		t.Error("the page has no recipes")
	}
	for _, recipe := range recipes {
		if !strings.Contains(wordsOf("example_test.go"), recipe[1]) {
			t.Errorf("no Example has this recipe: %s", recipe[1])
		}
	}
}
