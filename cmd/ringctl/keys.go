package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// standardInput is the argument that names it.
	standardInput = "-"
	maxKeyLength  = 1 << 20
)

// eachKey is readKeys with one warning of keys that look like a mistake, such
// as padding or the wrong encoding.
func (c *console) eachKey(r io.Reader, use func(key string) error) error {
	warned := false
	return readKeys(r, func(key string, line int) error {
		if !warned && misleading(key) {
			warned = true
			c.warn(fmt.Sprintf("%s on line %d", misleadingKeyWarning(key), line))
		}
		return use(key)
	})
}

func misleadingKeyWarning(first string) string {
	return fmt.Sprintf("keys with outer spaces, hidden characters or bytes that are not UTF-8 "+
		"are hashed as they are; the first is %+.40q", first)
}

// readKeys calls use with each line of r that is not empty, as soon as the
// line has ended. Lines end in LF, CRLF or CR. Spaces are part of a key.
func readKeys(r io.Reader, use func(key string, line int) error) error {
	text, err := decodeKeys(r)
	if err != nil {
		return err
	}
	scanner := bufio.NewScanner(text)
	scanner.Buffer(make([]byte, 64<<10), maxKeyLength+1)
	scanner.Split(lineSplitter())
	line := 1
	for ; scanner.Scan(); line++ {
		// After a failed read, the scanner hands over part of a line.
		if scanner.Err() != nil {
			break
		}
		if key := scanner.Text(); key != "" {
			if err := use(key, line); err != nil {
				return err
			}
		}
	}
	if errors.Is(scanner.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("the key on line %d is over the limit of %d MiB", line, maxKeyLength>>20)
	}
	return scanner.Err()
}

// decodeKeys obeys a byte-order mark. With none, bytes stay as they are.
func decodeKeys(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(r, 64<<10)
	first, err := buffered.Peek(1)
	switch {
	case errors.Is(err, io.EOF):
		return bytes.NewReader(nil), nil // A terminal would wait again on a second read.
	case err != nil:
		return nil, err
	case first[0] < utf8.RuneSelf:
		return buffered, nil // BOMOverride waits for three bytes, and a typed line may have two.
	}
	return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop)), nil
}

// lineSplitter differs from bufio.ScanLines in that a CR alone ends a line.
func lineSplitter() bufio.SplitFunc {
	afterCR := false
	return func(data []byte, atEOF bool) (int, []byte, error) {
		start := 0
		if afterCR && bytes.HasPrefix(data, []byte("\n")) {
			start = 1
		}
		if n := bytes.IndexAny(data[start:], "\r\n"); n >= 0 {
			afterCR = data[start+n] == '\r'
			return start + n + 1, data[start : start+n], nil
		}
		if atEOF && len(data) > start {
			return len(data), data[start:], nil
		}
		afterCR = afterCR && len(data) == 0
		return start, nil, nil
	}
}
