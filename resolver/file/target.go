package file

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"runtime"
)

// parseTarget returns the path that a file: URL names.
func parseTarget(u url.URL) (string, error) {
	switch {
	case u.Host != "" || u.User != nil:
		return "", fmt.Errorf("after two slashes, %q is a host and not part of the path", u.Host)
	case u.RawQuery != "" || u.ForceQuery || u.Fragment != "":
		return "", errors.New("the target takes nothing after '?' or '#' (in a path, write them as %3F and %23)")
	case u.Opaque != "":
		// net/url decodes only paths that begin with a slash.
		return url.PathUnescape(u.Opaque)
	case u.Path == "":
		return "", errors.New("the target has no path")
	}
	return localPath(u.Path, runtime.GOOS), nil
}

var slashBeforeDrive = regexp.MustCompile(`^/[A-Za-z]:`)

// localPath turns the path of file:///C:/x into C:/x on Windows.
func localPath(urlPath, goos string) string {
	if goos == "windows" && slashBeforeDrive.MatchString(urlPath) {
		return urlPath[1:]
	}
	return urlPath
}
