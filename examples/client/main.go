// Client reads keys from the example cache through the consistent_hash policy,
// logs which servers answered, and serves /metrics and /ringz/.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	_ "google.golang.org/grpc/health" // makes healthCheckConfig work

	"github.com/grpchash/grpchash/balancer/consistenthash"
	"github.com/grpchash/grpchash/balancer/metrics"
	"github.com/grpchash/grpchash/balancer/ringz"
	"github.com/grpchash/grpchash/examples/internal/cache/cachepb"
	_ "github.com/grpchash/grpchash/resolver/dnspoll" // each resolver registers its scheme
	_ "github.com/grpchash/grpchash/resolver/file"
	_ "github.com/grpchash/grpchash/resolver/static"
	"github.com/grpchash/grpchash/resolver/zookeeper"
)

type options struct {
	target, config, http string
	load                 load
}

func main() {
	var o options
	flag.StringVar(&o.target, "target", "static:///127.0.0.1:50051,127.0.0.1:50052,127.0.0.1:50053",
		"where to find the servers: a static:, file:, dnspoll: or zookeeper: `target`")
	flag.StringVar(&o.config, "config", "{}", "the policy's config, as `JSON`")
	flag.StringVar(&o.http, "http", "127.0.0.1:8080", "`address` to serve /metrics and /ringz/ on")
	flag.IntVar(&o.load.keys, "keys", 1000, "number of distinct keys, read in turn")
	flag.IntVar(&o.load.reads, "reads", 0, "stop after this many reads (default: run until interrupted)")
	flag.DurationVar(&o.load.interval, "interval", 5*time.Millisecond, "time from one read to the next")
	flag.DurationVar(&o.load.timeout, "timeout", 2*time.Second, "deadline of each read")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "client: unexpected argument %q; see -help\n", flag.Arg(0))
		os.Exit(2)
	}

	ctx, restoreSignals := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restoreSignals) // so that a second signal ends the process at once
	if err := run(ctx, o); err != nil {
		fmt.Fprintln(os.Stderr, "client:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	if l := o.load; l.keys <= 0 || l.interval <= 0 || l.timeout <= 0 || l.reads < 0 {
		return errors.New("-keys, -interval and -timeout must be positive, and -reads cannot be negative")
	}
	if err := json.Unmarshal([]byte(o.config), new(json.RawMessage)); err != nil {
		return fmt.Errorf("-config is not JSON: %w", err)
	}
	conn, err := dial(o.target, o.config)
	if err != nil {
		return err
	}
	defer conn.Close()

	listener, err := net.Listen("tcp", o.http)
	if err != nil {
		return fmt.Errorf("%w; choose another address with -http", err)
	}
	web := &http.Server{Handler: debugPages(), ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = web.Serve(listener) }()
	defer web.Close()
	site := "http://" + listener.Addr().String()
	slog.Info("serving", "metrics", site+"/metrics", "ringz", site+"/ringz/")

	return o.load.send(ctx, cachepb.NewCacheClient(conn))
}

// serviceConfig selects the policy, and has it pass over a server that reports
// NOT_SERVING. A read that a dying server cuts short is safe to try again.
const serviceConfig = `{
	"loadBalancingConfig": [{"consistent_hash": %s}],
	"healthCheckConfig": {"serviceName": ""},
	"methodConfig": [{
		"name": [{"service": "grpchash.examples.cache.Cache"}],
		"retryPolicy": {
			"maxAttempts": 3, "retryableStatusCodes": ["UNAVAILABLE"],
			"initialBackoff": "0.02s", "maxBackoff": "0.1s", "backoffMultiplier": 2
		}
	}]
}`

func dial(target, policyConfig string) (*grpc.ClientConn, error) {
	options := []grpc.DialOption{
		grpc.WithDefaultServiceConfig(fmt.Sprintf(serviceConfig, policyConfig)),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
	}
	// Needed only for a config with "fields" or "retryElsewhere".
	options = append(options, consistenthash.DialOptions()...)
	// Needed only for a zookeeper: target with a group or a version.
	options = append(options, zookeeper.DialOptions()...)
	return grpc.NewClient(target, options...)
}

func debugPages() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector())

	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("/ringz/", ringz.Handler())
	mux.Handle("/{$}", http.RedirectHandler("/ringz/", http.StatusFound))
	return mux
}
