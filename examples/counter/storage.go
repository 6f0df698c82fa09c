package main

import (
	"context"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/grpchash/grpchash/examples/internal/counterpb"
)

// A storage stands for the fleet's database. It outlives the servers, and counts its reads.
type storage struct {
	counterpb.UnimplementedStorageServer
	reads atomic.Int64

	mu   sync.Mutex
	rows map[string]*counterpb.Row // A row does not change once it is stored.
}

func newStorage() *storage { return &storage{rows: make(map[string]*counterpb.Row)} }

func (s *storage) row(user string) *counterpb.Row {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &counterpb.Row{User: user, Count: s.rows[user].GetCount(), Version: s.rows[user].GetVersion()}
}

func (s *storage) Load(_ context.Context, user *counterpb.User) (*counterpb.Row, error) {
	s.reads.Add(1)
	return s.row(user.GetName()), nil
}

func (s *storage) Save(_ context.Context, row *counterpb.Row) (*counterpb.Row, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stored := s.rows[row.GetUser()].GetVersion(); row.GetVersion() != stored {
		return nil, status.Errorf(codes.Aborted, "the row has version %d, not %d", stored, row.GetVersion())
	}
	saved := &counterpb.Row{User: row.GetUser(), Count: row.GetCount(), Version: row.GetVersion() + 1}
	s.rows[row.GetUser()] = saved
	return saved, nil
}
