#!/usr/bin/env bash
# Generates the Go package from the .proto files, and runs the example. It needs protoc, and
# Debian's golang-go, golang-google-grpc-dev, golang-github-golang-protobuf-1-5-dev, protoc-gen-go
# and protoc-gen-go-grpc.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
generated=$(mktemp -d)
trap 'rm -rf "$generated"' EXIT

mkdir "$generated/src"
protoc -I"$here/../../proto" --go_out="$generated/src" --go-grpc_out="$generated/src" \
  "$here"/../../proto/acceld/v1/*.proto
GO111MODULE=off CGO_ENABLED=0 GOPATH=$generated:/usr/share/gocode go run "$here/main.go"
