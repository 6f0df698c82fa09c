package testkit

import (
	"io"
	"os"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/grpc/grpclog"
)

// An ErrorLog holds what gRPC and the policy have logged as errors.
type ErrorLog struct {
	mu    sync.Mutex
	lines []string
}

// KeepErrors replaces gRPC's logger with one that also shows errors alone, and keeps
// them. It must run before any use of gRPC.
func KeepErrors() *ErrorLog {
	log := new(ErrorLog)
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.MultiWriter(os.Stderr, log)))
	return log
}

func (l *ErrorLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, string(line))
	return len(line), nil
}

// Of returns the errors that name a channel's target.
func (l *ErrorLog) Of(target string) (lines []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, line := range l.lines {
		if strings.Contains(line, strconv.Quote(target)) {
			lines = append(lines, line)
		}
	}
	return lines
}
