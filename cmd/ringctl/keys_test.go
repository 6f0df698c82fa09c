package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func numberedKeys(r io.Reader) (keys []string, err error) {
	err = readKeys(r, func(key string, line int) error {
		keys = append(keys, fmt.Sprintf("%d:%s", line, key))
		return nil
	})
	return keys, err
}

func TestReadKeys(t *testing.T) {
	clean := []string{"1:a", "2:é"}
	for name, c := range map[string]struct {
		input string
		want  []string
	}{
		"LF":                     {"a\né\n", clean},
		"CRLF":                   {"a\r\né\r\n", clean},
		"CR":                     {"a\ré\r", clean},
		"no final newline":       {"a\r\né", clean},
		"UTF-8 mark":             {"\xef\xbb\xbfa\né\n", clean},
		"UTF-16LE":               {"\xff\xfea\x00\r\x00\n\x00\xe9\x00", clean},
		"UTF-16BE":               {"\xfe\xff\x00a\x00\n\x00\xe9\x00\n", clean},
		"empty lines":            {"\n\r\na\r\n\n\r\nb\n\n", []string{"3:a", "6:b"}},
		"spaces":                 {" a\na \n \n\tb\n", []string{"1: a", "2:a ", "3: ", "4:\tb"}},
		"not UTF-8":              {"\xe9t\xe9\n\xff\n", []string{"1:\xe9t\xe9", "2:\xff"}},
		"not UTF-8 after a mark": {"\xef\xbb\xbf\xff\n", []string{"1:\xff"}},
		"nothing":                {"", nil},
		"only a mark":            {"\xef\xbb\xbf", nil},
	} {
		for _, r := range []io.Reader{strings.NewReader(c.input), iotest.OneByteReader(strings.NewReader(c.input))} {
			if got, err := numberedKeys(r); err != nil || !slices.Equal(got, c.want) {
				t.Errorf("%s, from a %T: got %q, %v; want %q", name, r, got, err, c.want)
			}
		}
	}
}

func TestKeyLengthLimit(t *testing.T) {
	longest := strings.Repeat("k", maxKeyLength)
	for _, end := range []string{"\n", "\r\n", ""} {
		if keys, err := numberedKeys(strings.NewReader("a\r\n" + longest + end)); err != nil || len(keys) != 2 {
			t.Errorf("the longest key, then %q: %d keys, %v", end, len(keys), err)
		}
		r := ringctl("a\r\n"+longest+"k"+end, "owner", threeBackends)
		if r.status != statusFailed || len(columns(r.stdout)) != 1 {
			t.Errorf("a longer key, then %q: status %d after %d lines", end, r.status, len(columns(r.stdout)))
		}
		wantText(t, r.stderr, "the key on line 2 is over the limit of 1 MiB")
	}
}

func TestFailedReadGivesNoPartialKey(t *testing.T) {
	failure := errors.New("disk fault")
	keys, err := numberedKeys(io.MultiReader(strings.NewReader("whole\npar"), iotest.ErrReader(failure)))
	if !errors.Is(err, failure) || !slices.Equal(keys, []string{"1:whole"}) {
		t.Errorf("got %q, %v", keys, err)
	}
}
