# shellcheck shell=bash
# Sourced by ./dev. Runs every linter over the files that git knows or would add.

sources() {
  git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
    [[ ! -e $file ]] || echo "$file"
  done
}

api_reference() {
  PATH=$ACCELD_ENV/bin:$PATH "${test_env:?}/bin/python" tools/api_reference.py proto
}

# Precompiles the header on standard input for clang's tools in the environment $1, which halves
# their time. Prints the path, without an ending, of the result and of the flags that go with it.
# Further arguments are flags for this step alone.
prelude() {
  local flags=(-std=c++20 -DNDEBUG -Wthread-safety --target=x86_64-conda-linux-gnu
    "--gcc-toolchain=$ACCELD_ENV" "--sysroot=$ACCELD_ENV/x86_64-conda-linux-gnu/sysroot"
    -isystem "$ACCELD_ENV/include" -isystem "$ACCELD_ENV/targets/x86_64-linux/include") text path
  text=$(cat)
  path=$1/prelude-$(sha256sum <<<"${flags[*]} $text" | cut -c1-10)
  if [[ ! -e $path.pch ]]; then
    printf '"%s"\n' "${flags[@]}" >"$path.flags"
    echo "$text" >"$path.h"
    clang-22 -x c++-header "${flags[@]}" "${@:2}" -fpch-instantiate-templates \
      -Xclang -fno-pch-timestamp "$path.h" -o "$path.pch"
  fi
  echo "$path"
}

# The check of #includes parses every file by itself, so its prelude also has the API's messages.
includes_prelude() {
  bazel build --noshow_progress --show_result=0 //proto:messages >&2
  local generated
  generated=$(readlink -f bazel-bin/proto)
  {
    cat bazel/precompiled.h
    printf '#include <%s>\n' grpcpp/grpcpp.h gmock/gmock.h acceld/v1/session.pb.h
    echo "// $generated $(cat proto/acceld/v1/*.proto | sha256sum)"
  } | prelude "$1" -isystem "$generated"
}

# usage: check_cpp LINT_ENV CHECKS. They are Bazel actions, so that only what a change touches is
# checked again.
check_cpp() {
  local tidy includes=unused
  tidy=$(prelude "$1" <bazel/precompiled.h)
  [[ $2 != includes ]] || includes=$(includes_prelude "$1")
  bazel build --config=split --keep_going --show_result=0 --aspects=//bazel:lint.bzl%lint \
    --aspects_parameters="lint_env=$1" --aspects_parameters="tidy_prelude=$tidy" \
    --aspects_parameters="includes_prelude=$includes" --output_groups="$2" //...
}

# Bazel does not build these. As in their own build, each library is one file.
check_torch_package() {
  local csrc=${root:?}/client/torch/acceld_torch/csrc folder part jobs=() job status=0
  local torch=${test_env:?}/lib/python3.12/site-packages/torch/include
  folder=$(mktemp -d)
  for part in client worker; do
    # cuda.cc needs the headers of a PyTorch with CUDA.
    find "$csrc/$part" -name '*.cc' ! -name cuda.cc -printf '#include "%p"  // NOLINT\n' |
      sort >"$folder/$part.cc"
    clang-tidy --quiet "--config-file=$root/.clang-tidy" --header-filter=/csrc/ \
      "$folder/$part.cc" -- \
      -std=c++20 -DNDEBUG -DAT_PER_OPERATOR_HEADERS --target=x86_64-conda-linux-gnu \
      "--gcc-toolchain=$ACCELD_ENV" "--sysroot=$ACCELD_ENV/x86_64-conda-linux-gnu/sysroot" \
      "-I$csrc" "-isystem$test_env/include"{,/python3.12,/torch/csrc/api/include} "-isystem$torch" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job" || status=1; done
  rm -r "$folder"
  return "$status"
}

# usage: lint LINT_ENV [--fix | --includes]. With --fix it only mends #includes, reformats, and
# generates docs/reference.md. The check of #includes takes longer than all the others together.
lint() {
  local lint_env=$1 status=0 cpp bzl scripts typescript
  cd "${root:?}" || exit 1
  export PATH=$lint_env/bin:$PATH
  mapfile -t cpp < <(sources '*.cc' '*.h' '*.c' '*.cu' '*.proto')
  mapfile -t bzl < <(sources '*.bzl' '*.bazel' WORKSPACE ':!bazel/no_java')
  mapfile -t scripts < <(sources '*.sh' dev .ci/run 'deploy/debian/p*')
  mapfile -t typescript < <(sources '*.ts')
  if [[ ${2:-} == --fix ]]; then
    { check_cpp "$lint_env" includes 2>&1 || true; } | "$lint_env/bin/python" tools/includes.py fix
    clang-format -i "${cpp[@]}" && buildifier "${bzl[@]}" && ruff check -q --fix-only && ruff format -q &&
      "${ACCELD_AGENT_TOOLS:?}/bin/biome" check --write "${typescript[@]}" &&
      api_reference >docs/reference.md
    return
  fi
  if [[ ${2:-} == --includes ]]; then
    check_cpp "$lint_env" includes
    return
  fi
  clang-format --dry-run --Werror "${cpp[@]}" || status=1
  # Native rules need no load(), and their modules cannot be fetched offline.
  buildifier -mode=check -lint=warn \
    -warnings=-native-cc-library,-native-cc-binary,-native-cc-test,-native-cc-info,-native-cc-common,-native-sh-test \
    "${bzl[@]}" || status=1
  shellcheck --external-sources "${scripts[@]}" || status=1
  if command -v gofmt >/dev/null; then
    ! gofmt -d examples/go | grep . || status=1
  fi
  "${ACCELD_AGENT_TOOLS:?}/bin/biome" ci --error-on-warnings "${typescript[@]}" || status=1
  CONDA_PREFIX=$ACCELD_AGENT_TOOLS PATH=$ACCELD_AGENT_TOOLS/bin:$PATH tsc --project . || status=1
  ruff check -q || status=1
  ruff format -q --diff || status=1
  mypy --no-error-summary --python-executable "${test_env:?}/bin/python" || status=1
  api_reference | diff docs/reference.md - || status=1
  check_torch_package || status=1
  check_cpp "$lint_env" tidy || status=1
  return "$status"
}
