// Package etcdtest runs a real etcd on loopback, and the programs that are
// built on it, for the tests of the nested modules.
package etcdtest

import (
	"net/http"
	"testing"

	"github.com/grpchash/grpchash/internal/testkit"
)

// Start runs an empty etcd until the test ends, and returns its client URL.
func Start(t testing.TB) string {
	t.Helper()
	program := Find(t, "etcd", "etcd")
	url := "http://" + testkit.FreeAddress(t)
	// A cluster of one never dials its peer URL.
	const peerURL = "http://127.0.0.1:0"
	Run(t, program,
		"--data-dir", t.TempDir(),
		"--listen-client-urls", url,
		"--advertise-client-urls", url,
		"--listen-peer-urls", peerURL,
		"--initial-advertise-peer-urls", peerURL,
		"--initial-cluster", "default="+peerURL,
	).Await(t, func() error { return CheckHealth(&http.Transport{DisableKeepAlives: true}, url+"/health") })
	return url
}
