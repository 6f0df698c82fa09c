package dubbotest

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/internal/testkit"
)

// Service is the Java interface that the providers implement.
const Service = "grpchash.live.Locator"

// A Method of [Service] answers with its provider's address.
type Method string

const (
	// Get takes a StringValue, so any gRPC client can call it.
	Get Method = "get"
	// Find takes two Java strings.
	Find Method = "find"
)

// A Caller calls a method once with each list of arguments, and returns who answered.
type Caller func(method Method, calls [][]string) ([]string, error)

// Channel returns the Caller that uses conn.
func Channel(t *testing.T, conn *grpc.ClientConn) Caller {
	return func(method Method, calls [][]string) ([]string, error) {
		const callers = 16
		answers, failures := make([]string, len(calls)), make([]error, callers)
		var running sync.WaitGroup
		for caller := range callers {
			running.Go(func() {
				for i := caller; i < len(calls) && failures[caller] == nil; i += callers {
					answers[i], failures[caller] = call(t.Context(), conn, method, calls[i])
				}
			})
		}
		running.Wait()
		return answers, cmp.Or(failures...)
	}
}

func call(ctx context.Context, conn *grpc.ClientConn, method Method, arguments []string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, testkit.Patience)
	defer cancel()
	name := "/" + Service + "/" + string(method)
	if method == Get {
		var answer wrapperspb.StringValue
		err := conn.Invoke(consistenthash.WithArguments(ctx, JavaText(arguments[0])), name, wrapperspb.String(arguments[0]), &answer)
		return answer.GetValue(), err
	}
	// Triple wraps Java arguments in Hessian. The provider ignores them, so two empty strings will do.
	var wrapper []byte
	for i, values := range [][]string{{"hessian4"}, {"\x00", "\x00"}, {"java.lang.String", "java.lang.String"}} {
		for _, value := range values {
			wrapper = protowire.AppendString(protowire.AppendTag(wrapper, protowire.Number(i+1), protowire.BytesType), value)
		}
	}
	var request, answer emptypb.Empty
	request.ProtoReflect().SetUnknown(wrapper)
	err := conn.Invoke(consistenthash.WithArguments(ctx, arguments...), name, &request, &answer)
	return providerAddress.FindString(string(answer.ProtoReflect().GetUnknown())), err
}

var providerAddress = regexp.MustCompile(`127\.0\.0\.1:\d{5}`)

// JavaText returns what Java's toString gives for a StringValue, which is what
// Dubbo hashes. value has no quotes, backslashes or control characters.
func JavaText(value string) string {
	var text strings.Builder
	for _, b := range []byte(value) {
		if b < utf8.RuneSelf {
			text.WriteByte(b)
		} else {
			fmt.Fprintf(&text, `\%03o`, b)
		}
	}
	return `value: "` + text.String() + "\"\n"
}

// arguments returns the arguments of n calls. Three in five are not ASCII.
func arguments(n int) [][]string {
	words := []string{"user", "zoë", "用户", "cart", "🛒"}
	calls := make([][]string, n)
	for i := range calls {
		calls[i] = []string{fmt.Sprint(words[i%len(words)], "-", i), fmt.Sprint(i, "/", words[i/3%len(words)])}
	}
	return calls
}

// Await waits until a caller's calls reach the given providers and no other.
func (c Caller) Await(t *testing.T, who string, providers ...string) {
	t.Helper()
	want := slices.Sorted(slices.Values(providers))
	testkit.Eventually(t, fmt.Sprint(who, " reaching ", want), func() error {
		answers, err := c(Get, arguments(60))
		if reached := slices.Compact(slices.Sorted(slices.Values(answers))); err == nil && !slices.Equal(reached, want) {
			return fmt.Errorf("it reached %v", reached)
		}
		return err
	})
}

const keys = 2000

// Route calls method with each of 2,000 keys, and returns who answered.
func (c Caller) Route(t *testing.T, method Method) []string {
	t.Helper()
	answers, err := c(method, arguments(keys))
	testkit.Must(t, err)
	return answers
}

// Agree waits until both callers use the given providers. Then it fails if
// their [Caller.Route] differ for any key. It returns who answered.
func Agree(t *testing.T, java, golang Caller, method Method, providers ...string) []string {
	t.Helper()
	java.Await(t, "Java", providers...)
	golang.Await(t, "Go", providers...)
	calls, want, got := arguments(keys), java.Route(t, method), golang.Route(t, method)
	var differences []string
	for i := range calls {
		if got[i] != want[i] || !slices.Contains(providers, got[i]) {
			differences = append(differences, fmt.Sprintf("%q reached %q from Java and %q from Go", calls[i], want[i], got[i]))
		}
	}
	if len(differences) > 0 {
		t.Fatalf("%d of %d keys of %s disagree; the first: %s", len(differences), len(calls), method, differences[0])
	}
	t.Logf("%d keys of %s agree on %d provider(s)", len(calls), method, len(providers))
	return want
}
