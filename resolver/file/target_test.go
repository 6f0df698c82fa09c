package file

import (
	"net/url"
	"strings"
	"testing"

	"github.com/grpchash/grpchash/internal/testkit"
)

var targets = []struct{ target, path, err string }{
	{target: "file:///etc/backends", path: "/etc/backends"},
	{target: "file:/etc/backends", path: "/etc/backends"},
	{target: "file:backends.txt", path: "backends.txt"},
	{target: "file:../conf/my backends", path: "../conf/my backends"},
	{target: "file:my%20backends%3F", path: "my backends?"},
	{target: "file:///my%20backends%23", path: "/my backends#"},
	{target: `file:C:\conf\backends`, path: `C:\conf\backends`},
	{target: "file://relative/x", err: `after two slashes, "relative" is a host`},
	{target: "file://./x", err: `after two slashes, "." is a host`},
	{target: "file:///x?interval=1s", err: "nothing after '?' or '#'"},
	{target: "file:x#1", err: "nothing after '?' or '#'"},
	{target: "file:100%", err: "invalid URL escape"},
	{target: "file:", err: "no path"},
	{target: "file://", err: "no path"},
}

func TestTargets(t *testing.T) {
	for _, tt := range targets {
		u, err := url.Parse(tt.target)
		testkit.Must(t, err)
		path, err := parseTarget(*u)
		if path != tt.path || (err != nil) != (tt.err != "") || err != nil && !strings.Contains(err.Error(), tt.err) {
			t.Errorf("parseTarget(%q) = %q, %v; want %q, %q", tt.target, path, err, tt.path, tt.err)
		}
	}
}

func TestDriveLetters(t *testing.T) {
	for _, tt := range []struct{ urlPath, goos, want string }{
		{"/C:/conf/x", "windows", "C:/conf/x"},
		{"/conf/x", "windows", "/conf/x"},
		{"//server/share/x", "windows", "//server/share/x"},
		{"/C:/conf/x", "linux", "/C:/conf/x"},
	} {
		if got := localPath(tt.urlPath, tt.goos); got != tt.want {
			t.Errorf("localPath(%q) on %s = %q; want %q", tt.urlPath, tt.goos, got, tt.want)
		}
	}
}

func FuzzTarget(f *testing.F) {
	for _, tt := range targets {
		f.Add(tt.target)
	}
	f.Fuzz(func(t *testing.T, target string) {
		u, err := url.Parse(target)
		if err != nil {
			return
		}
		if path, err := parseTarget(*u); (path == "") != (err != nil) {
			t.Fatalf("parseTarget(%q) = %q, %v; want a path or an error", target, path, err)
		}
	})
}
