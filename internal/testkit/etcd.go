package testkit

import (
	"fmt"
	"net/http"
	"testing"
)

// StartEtcd runs an empty etcd until the test ends, and returns its client URL.
func StartEtcd(t testing.TB) string {
	t.Helper()
	Require(t, "etcd", "micromamba install -c conda-forge etcd")
	url := "http://" + FreeAddress(t)
	// A cluster of one never dials its peer URL.
	const peerURL = "http://127.0.0.1:0"
	Run(t, "etcd",
		"--data-dir", t.TempDir(),
		"--listen-client-urls", url,
		"--advertise-client-urls", url,
		"--listen-peer-urls", peerURL,
		"--initial-advertise-peer-urls", peerURL,
		"--initial-cluster", "default="+peerURL,
	).Await(t, func() error { return CheckHealth(&http.Transport{DisableKeepAlives: true}, url+"/health") })
	return url
}

// CheckHealth reports why url does not answer 200 OK.
func CheckHealth(transport http.RoundTripper, url string) error {
	response, err := (&http.Client{Transport: transport, Timeout: Patience}).Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", url, response.Status)
	}
	return nil
}
