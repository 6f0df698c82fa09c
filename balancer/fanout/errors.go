package fanout

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// An Error says what failed. Whatever it does not name succeeded.
//
// [errors.Is] and [errors.As] see each failure's Err.
type Error struct {
	// Failures ascend by Backend, then by first item.
	Failures []Failure
}

// A Failure is one call that failed, or work that had nowhere to go.
type Failure struct {
	// Backend is the identity of the last backend chosen, or empty if none was.
	Backend string
	// Items are the failed items of [ByKey], [Write], [Read] or [HandOver], as ascending indices.
	Items []int
	Err   error
}

// Error describes the first few failures, and counts the rest.
func (e *Error) Error() string {
	const mostListed = 3
	var listed []string
	for _, f := range e.Failures[:min(len(e.Failures), mostListed)] {
		listed = append(listed, f.describe())
	}
	if more := len(e.Failures) - mostListed; more > 0 {
		listed = append(listed, fmt.Sprintf("and %d more", more))
	}
	return "fanout: " + strings.Join(listed, "; ")
}

// Unwrap returns each failure's Err.
func (e *Error) Unwrap() []error {
	errs := make([]error, len(e.Failures))
	for i, f := range e.Failures {
		errs[i] = f.Err
	}
	return errs
}

// GRPCStatus gives status.Code the commonest code among the failures that have
// one. Of equally common codes, it takes one that does not invite a retry.
func (e *Error) GRPCStatus() *status.Status {
	var statuses []*status.Status
	counts := make(map[codes.Code]int)
	for _, f := range e.Failures {
		if s, ok := status.FromError(f.Err); ok && s != nil {
			statuses = append(statuses, s)
			counts[s.Code()]++
		}
	}
	if len(statuses) == 0 {
		return status.New(codes.Unknown, e.Error())
	}
	commonest := slices.MinFunc(statuses, func(a, b *status.Status) int {
		return cmp.Or(
			cmp.Compare(counts[b.Code()], counts[a.Code()]),
			cmp.Compare(slices.Index(invitingRetry, a.Code()), slices.Index(invitingRetry, b.Code())),
			cmp.Compare(a.Code(), b.Code()))
	}).Proto()
	commonest.Message = e.Error()
	return status.FromProto(commonest)
}

// invitingRetry ends with the code that invites one most.
var invitingRetry = []codes.Code{codes.DeadlineExceeded, codes.ResourceExhausted, codes.Aborted, codes.Unavailable}

func (f Failure) describe() string {
	where := "nothing sent"
	if f.Backend != "" {
		where = fmt.Sprintf("backend %q", f.Backend)
	}
	switch len(f.Items) {
	case 0:
		return fmt.Sprintf("%s: %v", where, f.Err)
	case 1:
		return fmt.Sprintf("%s, for item %d: %v", where, f.Items[0], f.Err)
	default:
		return fmt.Sprintf("%s, for %d items: %v", where, len(f.Items), f.Err)
	}
}

func nothingCalled(err error, items []int) error {
	return &Error{Failures: []Failure{{Items: items, Err: err}}}
}

// failuresOf describes jobs that have failed, with only the items that count.
func failuresOf(failed []*job, counts func(item int) bool) (failures []Failure) {
	for _, j := range failed {
		items := slices.DeleteFunc(slices.Clone(j.items), func(i int) bool { return !counts(i) })
		if len(items) > 0 {
			failures = append(failures, Failure{Backend: j.backend, Items: items, Err: j.err})
		}
	}
	return failures
}

// errorOf returns nil for no failures.
func errorOf(failures []Failure) error {
	if len(failures) == 0 {
		return nil
	}
	slices.SortFunc(failures, func(a, b Failure) int {
		return cmp.Or(strings.Compare(a.Backend, b.Backend), slices.Compare(a.Items, b.Items))
	})
	return &Error{Failures: failures}
}

func errIfEnded(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return contextError{err}
	}
	return nil
}

// A contextError is a context's error with the status that gRPC would give it.
type contextError struct{ error }

func (e contextError) Unwrap() error { return e.error }

func (e contextError) GRPCStatus() *status.Status { return status.FromContextError(e.error) }
