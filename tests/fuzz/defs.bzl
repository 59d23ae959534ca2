"""One fuzzer, in its two forms."""

def fuzzer(name, deps, data = []):
    """Makes the seeded test `name`_test, and for `./dev fuzz` the program `name`_fuzzer.

    Args:
      name: its source is `name`.cc, which defines MakeTarget.
      deps: what it tests.
      data: the programs that it starts.
    """
    native.cc_library(name = name, srcs = [name + ".cc"], deps = deps + [":mutation"], alwayslink = True)
    native.cc_test(name = name + "_test", size = "medium", data = data, deps = [name, ":seeded"])
    native.cc_binary(name = name + "_fuzzer", tags = ["manual"], deps = [name, ":guided"])
