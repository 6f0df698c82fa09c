// Package counterpb is the code generated from counter.proto.
package counterpb

//go:generate sh ../generate.sh counter.proto
