"""Turns `bazel aquery` JSON on standard input into compile_commands.json, for clang's tools."""

import json
import sys

GCC_ONLY = {"-fno-canonical-system-headers", "-Wno-free-nonheap-object"}


def main(root: str, env: str) -> None:
    toolchain = [
        "--target=x86_64-conda-linux-gnu",
        f"--sysroot={env}/x86_64-conda-linux-gnu/sysroot",
        f"--gcc-toolchain={env}",
    ]
    commands = {}
    for action in json.load(sys.stdin)["actions"]:
        arguments: list[str] = action["arguments"]
        source = arguments[arguments.index("-c") + 1]
        flags = [argument for argument in arguments[1:] if argument not in GCC_ONLY]
        commands[source] = {
            "directory": root,
            "file": source,
            "arguments": ["clang++", *toolchain, *flags],
        }
    json.dump(list(commands.values()), sys.stdout, indent=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
