#!/usr/bin/env bash
# usage: metal.sh FILE. Links acceld-metal for Apple's processors, with Zig and without Apple's SDK.
set -euo pipefail
root=$(dirname "$(dirname "$(readlink -f "$0")")")
# Zig builds its C++ library at the first use, which takes a minute or two.
export ZIG_GLOBAL_CACHE_DIR=${ACCELD_AGENT_TOOLS:?}/zig-cache
export ZIG_LOCAL_CACHE_DIR=$ZIG_GLOBAL_CACHE_DIR
# Only libcurl's headers, since the others beside them are for Linux.
headers=$ACCELD_AGENT_TOOLS/curl-headers
mkdir -p "$headers" "$(dirname "$1")"
ln -sfT "${ACCELD_ENV:?}/include/curl" "$headers/curl"
"$ACCELD_AGENT_TOOLS/ziglang/zig" c++ -target aarch64-macos.13.0 -std=c++20 -Os -s -Wall -Werror \
  -I "$root" -isystem "$headers" "$root"/backends/metal/agent/*.cc -o "$1"
