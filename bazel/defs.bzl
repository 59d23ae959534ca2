"""Build macros: protobuf and gRPC code generation, merged sources, tests, embedded files and the bin/ folder."""

load("@edited//:sources.bzl", "EDITED")
load("@headers//:found.bzl", "FOUND")

def _protoc(name, srcs, imports, endings, flags, tools = []):
    outs = [src[:-len(".proto")] + ending for src in srcs for ending in endings]
    native.genrule(
        name = name,
        srcs = srcs + imports,
        outs = outs,
        cmd = "$(execpath @conda//:bin/protoc) -Iproto -I. {} {}".format(
            flags,
            # Public protos are named as users import them: acceld/v1/device.proto.
            " ".join([(native.package_name() + "/" + src).removeprefix("proto/") for src in srcs]),
        ),
        tools = ["@conda//:bin/protoc"] + tools,
    )
    return outs

def _out_dir():
    return "$(BINDIR)/proto" if native.package_name() == "proto" else "$(BINDIR)"

def cc_protos(name, srcs, imports = [], deps = [], **kwargs):
    """Compiles the messages of `srcs`.

    Args:
      name: the cc_library to make.
      srcs: the .proto files.
      imports: the .proto files that they import.
      deps: the libraries made from those.
      **kwargs: passed to cc_library.
    """
    outs = _protoc(name + "_gen", srcs, imports, [".pb.h", ".pb.cc"], "--cpp_out=" + _out_dir())
    _generated_library(name, outs, deps + ["@conda//:protobuf"], **kwargs)

def cc_grpc_service(name, src, imports = [], deps = [], **kwargs):
    """Compiles the gRPC stubs of `src`.

    Args:
      name: the cc_library to make.
      src: the .proto file.
      imports: the .proto files that it imports.
      deps: the library of its messages.
      **kwargs: passed to cc_library.
    """
    plugin = "@conda//:bin/grpc_cpp_plugin"
    flags = "--grpc_out={} --plugin=protoc-gen-grpc=$(execpath {})".format(_out_dir(), plugin)
    outs = _protoc(name + "_gen", [src], imports, [".grpc.pb.h", ".grpc.pb.cc"], flags, [plugin])
    _generated_library(name, outs, deps + ["@conda//:grpc++"], **kwargs)

def _generated_library(name, outs, deps, **kwargs):
    native.cc_library(
        name = name,
        srcs = [out for out in outs if out.endswith(".cc")],
        hdrs = [out for out in outs if out.endswith(".h")],
        includes = ["."] if native.package_name() == "proto" else [],
        tags = ["generated"],
        deps = deps,
        **kwargs
    )

def mergeable(name, srcs):
    """One file of all `srcs`, which parses their headers only once.

    They stay apart with --config=split, or once any has been edited, so that the next edit compiles
    only its own source.

    Args:
      name: of the target that they are for.
      srcs: its sources, whose private names must differ from file to file.

    Returns:
      The value for its `srcs`.
    """
    sources = [src for src in srcs if src.endswith(".cc")]
    if any([native.package_name() + "/" + source in EDITED for source in sources]):
        return srcs
    native.genrule(
        name = name + "_merge",
        srcs = sources,
        outs = [name + ".merged.cc"],
        cmd = "for f in $(SRCS); do echo \"#line 1 \\\"$$f\\\"\"; cat $$f; done >$@",
        tags = ["manual"],
    )
    return select({
        "//bazel:split": srcs,
        "//conditions:default": [name + ".merged.cc"] + [src for src in srcs if src not in sources],
    })

def needs_headers(folder):
    """The tags of a target that is left out of `//...` where that vendor's headers are missing."""
    return [] if folder in FOUND else ["manual"]

def acceld_test(name, srcs = None, deps = [], size = "small", **kwargs):
    """A GoogleTest program, by default from `name`.cc."""
    native.cc_test(
        name = name,
        srcs = srcs or [name + ".cc"],
        size = size,
        deps = deps + ["//bazel:tsan_shim", "//tests/support:matchers", "@conda//:gtest_main"],
        **kwargs
    )

def cc_embed(name, files, **kwargs):
    """Embeds text files in a header.

    Args:
      name: the cc_library to make, whose header is `name`.h.
      files: maps each file to the name of its string constant.
      **kwargs: passed to cc_library.
    """
    steps = ["echo '#pragma once'"]
    for file, constant in files.items():
        steps += [
            "printf 'inline constexpr char {}[] = R\"embedded('".format(constant),
            "cat $(location {})".format(file),
            "echo ')embedded\";'",
        ]
    native.genrule(
        name = name + "_gen",
        srcs = files.keys(),
        outs = [name + ".h"],
        cmd = "(" + "; ".join(steps) + ") > $@",
    )
    native.cc_library(name = name, hdrs = [name + ".h"], tags = ["generated"], **kwargs)

def installed_program(name, program, **kwargs):
    """Copies `program` to bin/`name`. Programs find each other as neighbours, as in an install."""
    native.genrule(
        name = name,
        srcs = [program],
        outs = ["bin/" + name],
        cmd = "cp $< $@",
        **kwargs
    )
