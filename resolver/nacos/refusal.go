package nacos

import (
	"errors"
	"fmt"
	"strings"

	"github.com/grpchash/grpchash/internal/dubbo/discovery"
)

// Nacos's result and error codes.
const (
	codeSuccess      = 200
	codeNoConfig     = 300
	codeUnregistered = 301
	codeNoHandler    = 302
	codeConflict     = 400 // a config is being written; but see isInvalid
	codeNoRight      = 403
	codeRateLimited  = 503
)

// A refusal is an error that Nacos answered with. The connection still works.
type refusal struct {
	code    int
	message string
}

func (r refusal) Error() string {
	return fmt.Sprintf("error %d, %s", r.code, discovery.Quote(r.message))
}

func isRefusal(err error) bool { return errors.As(err, new(refusal)) }

func refusedWith(err error, code int) bool {
	var r refusal
	return errors.As(err, &r) && r.code == code
}

// isBusy reports whether the same request may work in a moment.
func isBusy(err error) bool {
	return refusedWith(err, codeConflict) && !isInvalid(err) || refusedWith(err, codeRateLimited)
}

// isInvalid reports whether Nacos will not take a name in the request. Its
// RemoteParamCheckFilter says so with the code of a conflict, so only the text differs.
func isInvalid(err error) bool {
	var r refusal
	return errors.As(err, &r) && r.code == codeConflict && strings.HasPrefix(r.message, "Param check invalid")
}
