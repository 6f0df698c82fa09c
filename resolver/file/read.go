package file

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"
)

const (
	maxFileSize  = 4 << 20
	pollInterval = 250 * time.Millisecond
	// settleTime is how long new content must stay the same to count as whole.
	settleTime = time.Second
	// restlessTime is how long a file may go on changing before that is reported.
	restlessTime = 30 * time.Second
)

// read returns the file's content and when it was last modified. It opens the
// path afresh, which is what follows renames and symlink swaps.
func read(path string) (content []byte, modified time.Time, err error) {
	// Without O_NONBLOCK, opening a FIFO waits for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, time.Time{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, time.Time{}, err
	}
	if !info.Mode().IsRegular() {
		return nil, time.Time{}, fmt.Errorf("%q is not a regular file", path)
	}
	if info.Size() > maxFileSize {
		return nil, time.Time{}, fmt.Errorf("%q is over the limit of %d MiB", path, maxFileSize>>20)
	}
	// If the size changes meanwhile, the next read differs, and settle sees that.
	content = make([]byte, info.Size())
	n, err := f.ReadAt(content, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, time.Time{}, err
	}
	// The time must cover a write that began during the read.
	if info, err = f.Stat(); err != nil {
		return nil, time.Time{}, err
	}
	return content[:n], info.ModTime(), nil
}

// quietTime returns how long content must still stay the same. Calls wait on
// the first read and no list is at stake, so there the wait is short, and the
// file's age counts towards it.
func quietTime(first bool, modified time.Time) time.Duration {
	if first {
		return pollInterval - min(max(time.Since(modified), 0), pollInterval)
	}
	return settleTime
}

// settle returns content if the file still holds it after quiet. Otherwise it
// returns the next content that stays the same for settleTime.
func settle(ctx context.Context, path string, content []byte, quiet time.Duration) ([]byte, error) {
	for started := time.Now(); quiet > 0; {
		pause := min(pollInterval, quiet)
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause):
			quiet -= pause
		}
		latest, _, err := read(path)
		if err != nil {
			return nil, err
		}
		if !bytes.Equal(latest, content) {
			if time.Since(started) > restlessTime {
				return nil, fmt.Errorf("%q keeps changing; it is used once it has stayed the same for %v", path, settleTime)
			}
			content, quiet = latest, settleTime
		}
	}
	return content, nil
}
