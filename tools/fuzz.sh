# shellcheck shell=bash
# Sourced by ./dev. Runs the coverage-guided fuzzers, under ASan and UBSan.

# usage: fuzz [SECONDS [NAME...]]
fuzz() {
  local seconds=${1:-600} names=("${@:2}") engine programs name folder
  ((${#names[@]})) || names=(commands replies ring config npy agent)
  engine=$(find "$(environment fuzz)" -name 'libclang_rt.fuzzer.a' -o -name 'libclang_rt.fuzzer-x86_64.a' | head -n 1)
  # The workers are ordinary builds: they start sooner, and are not what is tested.
  build_programs //:acceld-worker //tests/fuzz:scripted_worker
  local flags=(--config=fuzz "--linkopt=$engine")
  for name in "${names[@]}"; do
    build_programs "${flags[@]}" "//tests/fuzz:${name}_fuzzer"
  done
  programs=$(bazel info "${flags[@]}" bazel-bin)/tests/fuzz
  for name in "${names[@]}"; do
    folder=${state_dir:?}/fuzzing/$name
    mkdir -p "$folder/corpus"
    echo "dev: fuzzing $name for $seconds s, in $folder"
    # Leaks are looked for once, at the end: between inputs that races with threads which are ending.
    (cd "${root:?}/bazel-bin" && "$programs/${name}_fuzzer" -max_total_time="$seconds" -timeout=60 \
      -max_len=4096 -detect_leaks=0 -print_final_stats=1 -artifact_prefix="$folder/" "$folder/corpus") \
      >"$folder/log" 2>&1 || {
      tail -n 60 "$folder/log"
      die "$name has a finding"
    }
    grep DONE "$folder/log"
  done
}
