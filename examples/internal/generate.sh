#!/bin/sh
# Regenerates the Go code for the given proto file; "go generate" runs it in that file's
# directory. Needs protoc and its well-known types (Debian's protobuf-compiler and
# libprotobuf-dev). The plugins are built outside the module, so go.mod does not change.
set -eu

plugins=$(mktemp -d)
trap 'rm -rf "$plugins"' EXIT
GOBIN=$plugins go install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
GOBIN=$plugins go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2

PATH=$plugins:$PATH protoc \
	--go_out=. --go_opt=paths=source_relative \
	--go-grpc_out=. --go-grpc_opt=paths=source_relative \
	"$1"
