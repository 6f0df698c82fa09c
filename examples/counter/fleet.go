package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"

	"github.com/grpchash/grpchash/examples/internal/counterpb"
)

// A fleet does an operator's work. It runs the storage, lists servers in a file, and starts them as processes.
type fleet struct {
	folder, target string
	addresses      []string
	processes      map[string]process // by address

	storage        *storage
	storageServer  *grpc.Server
	storageAddress string
}

type process struct {
	*exec.Cmd
	input io.Closer
}

func newFleet(size int) (*fleet, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	f := &fleet{processes: make(map[string]process), storage: newStorage()}
	f.storageServer, f.storageAddress = grpc.NewServer(), listener.Addr().String()
	counterpb.RegisterStorageServer(f.storageServer, f.storage)
	go func() { _ = f.storageServer.Serve(listener) }() // If it fails, so do the calls.

	if f.folder, err = os.MkdirTemp("", "counter"); err == nil {
		path := "/" + strings.TrimPrefix(filepath.ToSlash(f.folder), "/") + "/servers"
		f.target = (&url.URL{Scheme: "file", Path: path}).String()
		err = f.grow(size)
	}
	if err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

// grow lists more servers, and then starts them.
func (f *fleet) grow(more int) error {
	added, err := freeAddresses(more)
	if err != nil {
		return err
	}
	f.addresses = append(f.addresses, added...)
	draft := filepath.Join(f.folder, "draft")
	if err := os.WriteFile(draft, []byte(strings.Join(f.addresses, "\n")+"\n"), 0o600); err != nil {
		return err
	}
	err = os.Rename(draft, filepath.Join(f.folder, "servers"))
	for _, address := range added {
		err = errors.Join(err, f.start(address))
	}
	return err
}

func freeAddresses(n int) (addresses []string, err error) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close() // Not sooner, or the next could get the same port.
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}

func (f *fleet) start(address string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self, "-serve", address, "-fleet", f.target, "-storage", f.storageAddress)
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	f.processes[address] = process{cmd, input}
	return nil
}

func (f *fleet) restart(address string) error {
	p := f.processes[address]
	delete(f.processes, address)
	if err := errors.Join(p.input.Close(), p.Wait()); err != nil {
		return fmt.Errorf("stopping %s: %w", address, err)
	}
	return f.start(address)
}

func (f *fleet) kill(address string) {
	p := f.processes[address]
	delete(f.processes, address)
	_ = p.Process.Kill() // It fails only if the process has ended already.
	_ = p.Wait()
}

// freeze does nothing on a system that cannot stop a process.
func (f *fleet) freeze(ctx context.Context, address string, length time.Duration) error {
	if stopSignal == nil {
		return nil
	}
	p := f.processes[address].Process
	if err := p.Signal(stopSignal); err != nil {
		return err
	}
	return errors.Join(sleep(ctx, length), p.Signal(continueSignal))
}

func (f *fleet) close() {
	for address := range f.processes {
		f.kill(address)
	}
	f.storageServer.Stop()
	_ = os.RemoveAll(f.folder)
}
