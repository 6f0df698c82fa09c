package ringz_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/grpchash/grpchash/balancer/ringz"
)

func ExampleHandler() {
	// Serve this mux where only operators can reach it.
	debug := http.NewServeMux()
	debug.Handle("/debug/ringz", ringz.Handler())

	response := httptest.NewRecorder()
	debug.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/debug/ringz?format=json", nil))
	fmt.Println(response.Code, response.Header().Get("Content-Type"))
	// Output: 200 application/json
}
