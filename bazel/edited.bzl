"""Tells the build which sources have been edited in this checkout. `./dev` keeps the list."""

def _edited_sources_impl(ctx):
    paths = [path for path in ctx.getenv("ACCELD_EDITED", "").splitlines() if path]
    ctx.file("sources.bzl", "EDITED = {}\n".format(paths))
    ctx.file("BUILD.bazel", "")

edited_sources = repository_rule(implementation = _edited_sources_impl, local = True)
