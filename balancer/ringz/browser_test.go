package ringz

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/net/html"

	"github.com/grpchash/grpchash/internal/testkit"
)

// measuring shows the page in frames of several widths, since Chromium's window
// cannot be as narrow as a phone, and writes down what is cut off or broken.
const measuring = `<!DOCTYPE html><pre></pre>
<iframe src="page?key=celebrity&find=cache" width="375"></iframe>
<iframe src="page?key=celebrity&find=cache" width="880"></iframe>
<iframe src="page?key=celebrity&find=cache" width="1280"></iframe>
<script>
onload = () => {
  const faults = [];
  for (const frame of document.querySelectorAll("iframe")) {
    const page = frame.contentDocument, texts = page.createTreeWalker(page.body, NodeFilter.SHOW_TEXT), range = page.createRange();
    const fault = what => faults.push(frame.width + " px: " + what);
    if (page.documentElement.scrollWidth > page.documentElement.clientWidth) fault("the page scrolls sideways");
    if (!page.querySelector(".backends")) fault("there is no table");
    while (texts.nextNode()) {
      const box = texts.currentNode.parentElement.closest("section, body").getBoundingClientRect();
      for (const word of texts.currentNode.data.matchAll(/cache-\d|\w+/g)) {
        range.setStart(texts.currentNode, word.index);
        range.setEnd(texts.currentNode, word.index + word[0].length);
        if (range.getClientRects().length > 1) fault(word[0] + " is broken in " + texts.currentNode.parentElement.outerHTML);
        if (range.getBoundingClientRect().right > box.right) fault(word[0] + " is cut off");
      }
    }
  }
  document.querySelector("pre").textContent = faults.join("; ") || "all fits";
};
</script>`

func TestFitsAPhoneAndADesktop(t *testing.T) {
	testkit.Require(t, "chromium", "apt-get install chromium")
	members := caches(5)
	for i := range members {
		members[i].ID += ".cache.prod.svc.cluster.local"
	}
	members[0].ID = "cache-0.cache.production.svc.eu.cluster.example.internal:50051"
	f := startFleet(t, `{"hotKeys":true,"owners":2}`, members)
	f.kill(t, members[4].ID)
	f.pick(t, 1000, everyFifth("celebrity"))
	startFleet(t, `{}`, members[:2])

	if got := inChromium(t, measuring, Handler()); got != "all fits" {
		t.Errorf("the browser found %q", got)
	}
}

// tapping uses the page in a frame the size of a phone, and writes down each result that is out of sight.
const tapping = `<!DOCTYPE html><pre></pre><iframe src="page" width="375" height="560"></iframe>
<script>
onload = async () => {
  const frame = document.querySelector("iframe"), faults = [];
  const labelled = text => [...frame.contentDocument.querySelectorAll("a, button")].find(e => e.textContent == text);
  for (const [label, result] of [["Look up", ".answer strong"], ["Find", ".backends td"], ["Next", ".backends td"]]) {
    await new Promise(loaded => { frame.onload = loaded; labelled(label).click(); });
    await new Promise(laidOut => setTimeout(laidOut, 100));
    const box = frame.contentDocument.querySelector(result).getBoundingClientRect();
    if (box.top < 0 || box.bottom > frame.height) faults.push(label + " leaves its result at " + box.top + " px");
  }
  document.querySelector("pre").textContent = faults.join("; ") || "all in sight";
};
</script>`

func TestAPhoneShowsTheResultOfATap(t *testing.T) {
	testkit.Require(t, "chromium", "apt-get install chromium")
	if got := inChromium(t, tapping, newModel(t, caches(60), 160)); got != "all in sight" {
		t.Errorf("the browser found %q", got)
	}
}

// inChromium runs a script that has the page in frames, and returns what it wrote.
func inChromium(t *testing.T, script string, page http.Handler) string {
	t.Helper()
	mux := http.NewServeMux()
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, script) })
	mux.HandleFunc("/page", func(w http.ResponseWriter, r *http.Request) {
		// Only the body is passed on, since the page's own headers forbid frames.
		_, _ = request(page, http.MethodGet, r.URL.String()).Body.WriteTo(w)
	})
	server := httptest.NewServer(mux)
	defer server.Close()

	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server",
		"--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--user-data-dir=" + t.TempDir(), "--virtual-time-budget=10000", "--dump-dom", server.URL,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium will not start as root without it.
	}
	ctx, cancel := context.WithTimeout(t.Context(), 4*testkit.Patience)
	defer cancel()
	var dom, log strings.Builder
	browser := exec.CommandContext(ctx, "chromium", args...)
	browser.Stdout, browser.Stderr, browser.WaitDelay = &dom, &log, testkit.Patience
	if err := browser.Run(); err != nil {
		t.Fatalf("chromium: %v\n%s", err, &log)
	}
	result, err := html.Parse(strings.NewReader(dom.String()))
	testkit.Must(t, err)
	found := elements(result, "pre")
	if len(found) == 0 {
		t.Fatalf("chromium did not load the page:\n%s", &log)
	}
	return textOf(found[0])
}
