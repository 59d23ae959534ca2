"""Exposes the vendors' headers that ./dev installs, and says which of the optional ones there are."""

def _headers_impl(ctx):
    folder = ctx.getenv("ACCELD_HEADERS")
    if not folder:
        fail("ACCELD_HEADERS must name the headers' environment: run Bazel as `./dev bazel ...`")
    ctx.symlink(folder + "/include", "include")
    ctx.symlink(folder + "/bin/esbuild", "esbuild")
    found = [name for name in ["hip", "level_zero"] if ctx.path(folder + "/include/" + name).exists]
    found += ["direct3d"] if ctx.getenv("ACCELD_DIRECT3D") else []
    ctx.file("found.bzl", "FOUND = {}\n".format(found))
    ctx.file("BUILD.bazel", """
exports_files(["esbuild"])

cc_library(
    name = "headers",
    textual_hdrs = glob(["include/**"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
""")

vendor_headers = repository_rule(implementation = _headers_impl, local = True)

def _direct3d_impl(ctx):
    folder = ctx.getenv("ACCELD_DIRECT3D")
    if folder:
        ctx.symlink(folder + "/include", "include")

    # Each has its own version of Windows' headers.
    ctx.file("BUILD.bazel", """
[cc_library(
    name = name,
    textual_hdrs = glob(["include/**"], allow_empty = True),
    includes = folders,
    visibility = ["//visibility:public"],
) for name, folders in {
    "directx": ["include", "include/wsl/stubs"],
    "dxvk": ["include/dxvk"],
    "vkd3d": ["include/vkd3d"],
}.items()]
""")

direct3d_headers = repository_rule(implementation = _direct3d_impl, local = True)
