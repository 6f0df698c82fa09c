// Package ringz serves a debug page for the consistent_hash policy: who owns a
// key, which backend is failing, how even the load is, and why if it is not.
//
// The page is read-only and needs no script or outside asset. It has no
// authentication and shows backend addresses, errors and, with the "hotKeys"
// setting, keys. Serve it where only operators can reach it.
package ringz

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/grpchash/grpchash/internal/policy"
)

// Handler returns the page for every live channel in the process that uses the
// policy. It answers GET and HEAD at any path, and takes these query
// parameters:
//
//	format=json  the same data as JSON, with every backend
//	channel=ID   one channel only
//	key=KEY      look up the key's owners and successors
//	method=NAME  look it up as for a call to "/pkg.Service/Method"
//	tenant=NAME  look it up in a tenant's shard,
//	size=N       which has so many backends
//	find=TEXT    list only backends with TEXT in their ID, address, zone or state
//	state=NAME   list only those that are ready, resting, connecting, idle, joining, draining or down
//	sort=name    list them by ID, an order that traffic does not change
//	page=N       the Nth page of that list
func Handler() http.Handler { return handler{reports: policy.Reports} }

type handler struct {
	reports func() []policy.Report
}

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	// The page and its address can both hold keys.
	header.Set("Cache-Control", "no-store")
	header.Set("Referrer-Policy", "no-referrer")

	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "ringz is read-only: use GET or HEAD", http.StatusMethodNotAllowed)
		return
	}
	q, err := parseQuery(r.URL.RawQuery)
	if err != nil {
		http.Error(w, "ringz: "+err.Error(), http.StatusBadRequest)
		return
	}

	all := h.reports()
	chosen := all
	if q.channel != 0 {
		chosen = slices.DeleteFunc(slices.Clone(all), func(s policy.Report) bool { return s.ID != q.channel })
	}
	gone := q.channel != 0 && len(chosen) == 0
	if gone && q.json {
		const why = `ringz: there is no channel %d: it may have closed, or gone idle and woken with a new ID; ` +
			`leave out "channel" to see them all`
		http.Error(w, fmt.Sprintf(why, q.channel), http.StatusNotFound)
		return
	}
	rep := newDocument(chosen, all, q)

	// An error from here on means that the client has gone.
	if q.json {
		header.Set("Content-Type", "application/json")
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(rep)
		return
	}
	header.Set("Content-Type", "text/html; charset=utf-8")
	if gone {
		w.WriteHeader(http.StatusNotFound)
	}
	_ = pageTemplate.Execute(w, newPage(rep, q))
}
