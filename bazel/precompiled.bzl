"""Precompiles a header with the flags of the configuration that uses it."""

def _precompiled_header_impl(ctx):
    # If the flags do not match, GCC quietly reads the header beside it instead.
    header = ctx.actions.declare_file(ctx.file.src.basename)
    ctx.actions.symlink(output = header, target_file = ctx.file.src)
    compiled = ctx.actions.declare_file(header.basename + ".gch")
    ctx.actions.run(
        inputs = [header],
        outputs = [compiled],
        executable = ctx.attr.compiler,
        arguments = ctx.attr.flags + ctx.fragments.cpp.copts +
                    ["-x", "c++-header", header.path, "-o", compiled.path],
        mnemonic = "CppPrecompile",
    )
    return [DefaultInfo(files = depset([header, compiled]))]

precompiled_header = rule(
    implementation = _precompiled_header_impl,
    attrs = {
        "compiler": attr.string(),
        "flags": attr.string_list(),
        "src": attr.label(allow_single_file = True),
    },
    fragments = ["cpp"],
)
