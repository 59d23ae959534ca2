load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")
load("@//bazel:precompiled.bzl", "precompiled_header")

package(default_visibility = ["//visibility:public"])

ENV = "%{env}"
CUDA = ENV + "/targets/x86_64-linux"
TARGET = "%{target}"
TOOLS = "%{tools}"
TRIPLE = ("x86_64" if TARGET == ENV else "aarch64") + "-conda-linux-gnu"
TOOL = TOOLS + "/bin/" + TRIPLE + "-"
# On Arm, char would be unsigned.
CROSS_FLAGS = [] if TARGET == ENV else ["-isystem", TARGET + "/include", "-fsigned-char", "-Wno-psabi"]
FLAGS = CROSS_FLAGS + ["-isystem", ENV + "/include", "-isystem", CUDA + "/include",
         "-DCONDA_ENV_HASH=%{hash}", "-DNDEBUG", "-fstack-protector-strong", "-Wall", "-Wextra",
         "-Wno-missing-field-initializers", "-Wno-free-nonheap-object"]
OPT_FLAGS = ["-O2", "-ffunction-sections", "-fdata-sections"]

exports_files(glob(["bin/*"]))

filegroup(name = "none")
precompiled_header(
    name = "precompiled",
    src = "@//bazel:precompiled.h",
    compiler = TOOL + "gcc",
    flags = FLAGS + OPT_FLAGS + ["-std=c++20", "-fPIC", "-U_FORTIFY_SOURCE"],
)

cc_toolchain_config(
    name = "config",
    abi_libc_version = "2.28",
    abi_version = "gcc",
    compile_flags = FLAGS,
    compiler = "gcc",
    cpu = "k8",
    # Not ENV itself: Bazel's execution root is in there, and it does not watch built-in headers.
    cxx_builtin_include_directories = [ENV + "/include", TARGET + "/include", TOOLS + "/lib/gcc", TOOLS + "/" + TRIPLE, CUDA],
    cxx_flags = ["-std=c++20", "-include", "external/conda/precompiled.h"],
    dbg_compile_flags = ["-g"],
    host_system_name = "local",
    link_flags = ["-L" + TARGET + "/lib", "-L" + CUDA + "/lib", "-Wl,-rpath," + TARGET + "/lib",
                  "-Wl,--as-needed", "-Wl,-z,relro,-z,now", "-pthread"],
    link_libs = ["-lstdc++", "-lm", "-ldl"],
    opt_compile_flags = OPT_FLAGS,
    opt_link_flags = ["-Wl,--gc-sections"],
    target_libc = "glibc",
    target_system_name = "local",
    tool_paths = {t: TOOL + t for t in ["ar", "cpp", "gcc", "gcov", "ld", "nm", "objcopy", "objdump", "strip"]} | {t: "/bin/false" for t in ["dwp", "llvm-cov", "llvm-profdata"]},
    toolchain_identifier = "conda-gcc",
)

cc_toolchain(
    name = "cc",
    all_files = ":none",
    compiler_files = ":none",
    dwp_files = ":none",
    linker_files = ":none",
    objcopy_files = ":none",
    strip_files = ":none",
    toolchain_config = ":config",
)

toolchain(name = "toolchain", toolchain = ":cc", toolchain_type = "@bazel_tools//tools/cpp:toolchain_type")

# Every target depends on this, and gets the header that GCC is told to include.
cc_library(name = "absl", textual_hdrs = [":precompiled"], linkopts = %{absl})
cc_library(name = "crypto", linkopts = ["-lcrypto"])
cc_library(name = "grpc++", linkopts = ["-lgrpc++", "-lgrpc", "-lgpr"], deps = [":protobuf"])
cc_library(name = "grpc++_reflection", linkopts = ["-lgrpc++_reflection"], deps = [":grpc++"])
cc_library(name = "gtest", linkopts = ["-lgmock", "-lgtest"])
cc_library(name = "gtest_main", linkopts = ["-lgmock_main"], deps = [":gtest"])
cc_library(name = "png", linkopts = ["-lpng"])
cc_library(name = "prometheus", linkopts = ["-lprometheus-cpp-core"])
cc_library(name = "protobuf", linkopts = ["-lprotobuf"], deps = [":absl"])
cc_library(name = "seccomp", linkopts = ["-lseccomp"])
cc_library(name = "shaderc", linkopts = ["-lshaderc"])
cc_library(name = "spirv_tools", linkopts = ["-lSPIRV-Tools-opt", "-lSPIRV-Tools"])
cc_library(name = "ssl", linkopts = ["-lssl"], deps = [":crypto"])
cc_library(name = "utf8", linkopts = ["-lutf8_validity"])
cc_library(name = "yaml", linkopts = ["-lyaml-cpp"])

# Header-only, or loaded at run time.
cc_library(name = "cli11")
cc_library(name = "cuda_headers")
cc_library(name = "httplib")
cc_library(name = "vulkan_headers", deps = [":absl"])
