#!/usr/bin/env bash
# usage: bundle.sh OUT PROGRAM...
# Copies programs, and the libraries that they take from $ACCELD_ENV, into a relocatable folder.
# GPU drivers and the C compiler stay the host's own.
set -euo pipefail
env=${ACCELD_ENV:?set it to the build environment}
out=$1
shift
rm -rf "${out:?}/bin" "${out:?}/lib" "${out:?}/include"
mkdir -p "$out/bin" "$out/lib"

# usage: add SOURCE TARGET [ENVIRONMENT]
# shellcheck disable=SC2016 # $ORIGIN is for the dynamic loader.
add() {
  local source=$1 target=$2 prefix=${3:-$env}
  [[ -e $target ]] && return
  install -m755 "$source" "$target"
  "$env/bin/x86_64-conda-linux-gnu-strip" --strip-unneeded "$target"
  "$env/bin/patchelf" --force-rpath --set-rpath '$ORIGIN/../lib' "$target"
  local name path
  while read -r name path; do
    add "$path" "$out/lib/$name" "$prefix"
  done < <(ldd "$source" | awk -v prefix="$prefix/" 'index($3, prefix) == 1 { print $1, $3 }')
}

for program in "$@"; do
  folder=bin
  [[ $program != *.so ]] || folder=lib
  add "$program" "$out/$folder/${program##*/}"
done

# The daemon reads its version from the name, to tell whether the host's is newer.
libstdcxx=$(basename "$(readlink -f "$env/lib/libstdc++.so.6")")
mv "$out/lib/libstdc++.so.6" "$out/lib/$libstdcxx"
ln -s "$libstdcxx" "$out/lib/libstdc++.so.6"

# These are loaded at run time, so ldd does not list them.
add "$env/lib/libvulkan.so.1" "$out/lib/libvulkan.so.1"
add "${ACCELD_BLAS:?}/lib/libopenblas.so.0" "$out/lib/libopenblas.so.0" "$ACCELD_BLAS"
install -m755 "${ACCELD_HEADERS:?}"/slang/lib/* "$out/lib/"
for nvrtc in "$env"/lib/libnvrtc.so.?? "$env"/lib/libnvrtc-builtins.so.??.?; do
  install -m755 "$nvrtc" "$out/lib/"
done
# NVRTC is given the headers that lie beside its folder.
cp -rL "$env/targets/x86_64-linux/include" "$out/include"
