#!/usr/bin/env bash
# Tells Bazel the commit, for --version.
commit=unknown
[[ ! -e .git ]] || commit=$(git describe --always --dirty --abbrev=12 --exclude='*' 2>/dev/null || echo unknown)
echo "STABLE_COMMIT $commit"
