#!/usr/bin/env bash
# From opening a session to reading a result, with grpcurl and jq. It doubles 1, 2 and 3 on the CPU.
set -euo pipefail
here=$(dirname "$0")
token=

# usage: call METHOD JSON. The daemon serves reflection, so grpcurl needs no .proto files.
call() {
  grpcurl -plaintext -H "acceld-session: $token" -d "$2" \
    "${ACCELD_ADDRESS:-127.0.0.1:7420}" "acceld.v1.Acceld/$1"
}

# Every later call carries the session's token. The lease says how long it lasts without one.
token=$(call CreateSession '{"lease": "60s"}' | jq -r .token)
trap 'call CloseSession {} >/dev/null' EXIT

opened=$(call OpenDevice '{"selector": {"name": "cpu"}}')
device=$(jq .id <<<"$opened")
queue=$(jq .queue <<<"$opened")

# JSON has bytes in base64.
program=$(call LoadProgram '{"device": '"$device"', "source": {"format": "KERNEL_FORMAT_C",
  "code": "'"$(base64 <"$here/../kernels/scale.c" | tr -d '\n')"'"}}' | jq .id)

x=$(call AllocateBuffer '{"device": '"$device"', "size": 12}' | jq .id)
call WriteBuffer '{"range": {"buffer": '"$x"'}, "data": "AACAPwAAAEAAAEBA"}' >/dev/null

point=$(call Submit '{"queue": '"$queue"', "launch": {"program": '"$program"',
  "grid": {"x": 1}, "block": {"x": 3},
  "arguments": [{"buffer": {"buffer": '"$x"'}}, {"buffer": {"buffer": '"$x"'}}, {"u32": 3}]}}')
call Wait '{"points": ['"$point"']}' >/dev/null

call ReadBuffer '{"range": {"buffer": '"$x"'}}' | jq -r .data | base64 -d | od -An -tf4
