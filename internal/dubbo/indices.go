// Package dubbo reads the text form of Dubbo's hash.arguments setting.
package dubbo

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// MaxIndices is how many argument indices may make up one key.
const MaxIndices = 64

var (
	errNotIndices     = errors.New(`want argument indices with commas between them, such as "0,2"`)
	errTooManyIndices = fmt.Errorf("want at most %d argument indices", MaxIndices)
)

// AppendIndices appends the indices in text, such as "0, 2", to dst. As in
// Dubbo, an index may be negative, commas may repeat or trail but not lead,
// and "," alone is no index at all. Callers treat empty text as unset.
func AppendIndices(dst []int, text string) ([]int, error) {
	start, leadingComma := len(dst), strings.HasPrefix(strings.TrimSpace(text), ",")
	for entry := range strings.SplitSeq(text, ",") {
		entry = strings.TrimSpace(entry)
		if entry == "" {
			continue
		}
		index, err := strconv.ParseInt(entry, 10, 32)
		if err != nil || leadingComma {
			return nil, errNotIndices
		}
		if len(dst)-start == MaxIndices {
			return nil, errTooManyIndices
		}
		dst = append(dst, int(index))
	}
	return dst, nil
}
