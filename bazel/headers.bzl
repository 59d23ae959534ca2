"""Exposes the headers of tools/env/headers.yml, and says which of the optional ones there are."""

def _headers_impl(ctx):
    folder = ctx.getenv("ACCELD_HEADERS")
    if not folder:
        fail("ACCELD_HEADERS must name the headers' environment: run Bazel as `./dev bazel ...`")
    ctx.symlink(folder + "/include", "include")
    found = [name for name in ["hip", "level_zero"] if ctx.path(folder + "/include/" + name).exists]
    ctx.file("found.bzl", "FOUND = {}\n".format(found))
    ctx.file("BUILD.bazel", """
cc_library(
    name = "headers",
    textual_hdrs = glob(["include/**"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
""")

vendor_headers = repository_rule(implementation = _headers_impl, local = True)
