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

# usage: lint LINT_ENV [--fix]. With --fix it only reformats, and generates docs/reference.md.
lint() {
  local lint_env=$1 status=0 cpp bzl scripts
  cd "${root:?}" || exit 1
  export PATH=$lint_env/bin:$PATH
  mapfile -t cpp < <(sources '*.cc' '*.h' '*.c' '*.cu' '*.proto')
  mapfile -t bzl < <(sources '*.bzl' '*.bazel' WORKSPACE ':!bazel/no_java')
  mapfile -t scripts < <(sources '*.sh' dev .ci/run)
  if [[ ${2:-} == --fix ]]; then
    clang-format -i "${cpp[@]}" && buildifier "${bzl[@]}" && ruff check -q --fix-only && ruff format -q &&
      api_reference >docs/reference.md
    return
  fi
  clang-format --dry-run --Werror "${cpp[@]}" || status=1
  # Native rules need no load(), and their modules cannot be fetched offline.
  buildifier -mode=check -lint=warn \
    -warnings=-native-cc-library,-native-cc-binary,-native-cc-test,-native-cc-info,-native-cc-common \
    "${bzl[@]}" || status=1
  shellcheck --external-sources "${scripts[@]}" || status=1
  if command -v gofmt >/dev/null; then
    ! gofmt -d examples/go | grep . || status=1
  fi
  ruff check -q || status=1
  ruff format -q --diff || status=1
  mypy --no-error-summary --python-executable "${test_env:?}/bin/python" || status=1
  api_reference | diff docs/reference.md - || status=1
  # As Bazel actions, so that only what a change touches is checked again.
  bazel build --keep_going --show_result=0 --aspects=//bazel:tidy.bzl%clang_tidy \
    --aspects_parameters="lint_env=$lint_env" --output_groups=clang_tidy //... || status=1
  return "$status"
}
