"""Runs clang-tidy on every C++ source, one cached action for each."""

_SCRIPT = """
lint_env=$1 report=$2 source=$3
shift 3
"$lint_env/bin/clang-tidy" --quiet --config-file=.clang-tidy "$source" -- "$@" >"$report" 2>&1 ||
    { cat "$report"; exit 1; }
"""

def _clang_tidy_impl(target, ctx):
    if CcInfo not in target or "generated" in ctx.rule.attr.tags:
        return []
    context = target[CcInfo].compilation_context
    env = ctx.attr._toolchain[cc_common.CcToolchainInfo].built_in_include_directories[0].removesuffix("/include")
    flags = ctx.actions.args()
    flags.add_all(["-std=c++20", "-DNDEBUG", "--target=x86_64-conda-linux-gnu", "--gcc-toolchain=" + env])
    flags.add("--sysroot=" + env + "/x86_64-conda-linux-gnu/sysroot")
    flags.add("-Wthread-safety")
    flags.add_all([env + "/include", env + "/targets/x86_64-linux/include"], before_each = "-isystem")
    flags.add_all(context.defines, format_each = "-D%s")
    flags.add_all(context.quote_includes, before_each = "-iquote")

    # Generated headers are not ours to tidy, but the client library's are.
    for folder in context.system_includes.to_list():
        flags.add("-isystem" if folder.startswith("bazel-out/") else "-iquote", folder)

    sources = ctx.rule.files.srcs
    inputs = depset(sources + [ctx.file._config], transitive = [context.headers])
    reports = []
    for source in sources:
        if source.extension != "cc":
            continue
        report = ctx.actions.declare_file("{}.tidy/{}.txt".format(target.label.name, source.short_path))
        ctx.actions.run_shell(
            inputs = inputs,
            outputs = [report],
            command = _SCRIPT,
            arguments = [ctx.attr.lint_env, report.path, source.path, flags],
            mnemonic = "ClangTidy",
            progress_message = "Tidying " + source.short_path,
        )
        reports.append(report)
    return [OutputGroupInfo(clang_tidy = depset(reports))]

clang_tidy = aspect(
    implementation = _clang_tidy_impl,
    attrs = {
        "lint_env": attr.string(),
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_toolchain": attr.label(default = "@conda//:cc"),
    },
)
