"""Runs clang-tidy on every C++ source, one cached action for each target."""

# Most of the time goes to headers, so a target's sources are checked as one file. Only if that has
# findings are they checked one by one, which gives the findings their own files and lines.
_SCRIPT = """
lint_env=$1 report=$2 sources=$3
shift 3
tidy() {
    "$lint_env/bin/clang-tidy" --quiet --config-file=.clang-tidy "$@" >"$report" 2>&1
}
cat $sources >"$report.cc"
tidy "$report.cc" -- "$@" || tidy $sources -- "$@" || { cat "$report"; exit 1; }
"""

def _clang_tidy_impl(target, ctx):
    if CcInfo not in target or "generated" in ctx.rule.attr.tags:
        return []
    context = target[CcInfo].compilation_context
    flags = ctx.actions.args()
    flags.add_all(["@" + ctx.attr.prelude + ".flags", "-include-pch", ctx.attr.prelude + ".pch"])
    flags.add_all(context.defines, format_each = "-D%s")
    flags.add_all(context.quote_includes, before_each = "-iquote")

    # Generated and vendors' headers are not ours to tidy, but the client library's are.
    for folder in context.system_includes.to_list():
        flags.add("-isystem" if folder.startswith(("bazel-out/", "external/")) else "-iquote", folder)

    sources = [source.path for source in ctx.rule.files.srcs if source.extension == "cc"]
    if not sources:
        return []
    report = ctx.actions.declare_file(target.label.name + ".tidy.txt")
    ctx.actions.run_shell(
        inputs = depset(ctx.rule.files.srcs + [ctx.file._config], transitive = [context.headers]),
        outputs = [report],
        command = _SCRIPT,
        arguments = [ctx.attr.lint_env, report.path, " ".join(sources), flags],
        mnemonic = "ClangTidy",
        progress_message = "Tidying %{label}",
    )
    return [OutputGroupInfo(clang_tidy = depset([report]))]

clang_tidy = aspect(
    implementation = _clang_tidy_impl,
    attrs = {
        "lint_env": attr.string(),
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        # What tools/lint.sh has made.
        "prelude": attr.string(),
    },
)
