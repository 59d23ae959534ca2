"""Finds a kernel by any spelling of its name, by the same rules as the daemon."""

import re
from collections.abc import Callable, Sequence

from acceld.v1 import program_pb2

_ALIASES = {
    "true": "1",
    "false": "0",
    "half": "__half",
    "half2": "__half2",
    "nv_bfloat16": "__nv_bfloat16",
    "nv_bfloat162": "__nv_bfloat162",
    "int8_t": "signed char",
    "int16_t": "short",
    "int32_t": "int",
    "int64_t": "long",
    "ptrdiff_t": "long",
    "uint8_t": "unsigned char",
    "uint16_t": "unsigned short",
    "ushort": "unsigned short",
    "uint32_t": "unsigned",
    "uint": "unsigned",
    "uint64_t": "unsigned long",
    "ulong": "unsigned long",
    "size_t": "unsigned long",
}
_NUMBER = re.compile(r"(-?)(?:0[xX]([0-9a-fA-F]+)|(0[0-7]*)|([0-9]+))")


def _usual_words(run: re.Match[str]) -> str:
    """One spelling for a type or a value: "const int unsigned" for "unsigned const"."""
    # Of two `long`s one is left: compilers disagree on which of them an int64_t is.
    words = set()
    for written in run[0].split():
        word = written.removeprefix("::")
        word = _ALIASES.get(word.removeprefix("std::"), word)
        if number := _NUMBER.match(word):
            sign, hexadecimal, octal, decimal = number.groups()
            base = 16 if hexadecimal else 8 if octal else 10
            word = f"{sign}{int(hexadecimal or octal or decimal, base)}"
        words.update(word.split())
    if words & {"signed", "unsigned", "short", "long"} and "char" not in words:
        words.discard("signed")
        if "double" not in words:
            words.add("int")
    return " ".join(sorted(words))


def _usual_spelling(name: str) -> str:
    spelled = re.sub(r"[\w: -]+", _usual_words, name.replace("(anonymous namespace)::", ""))
    # A number needs no cast.
    return re.sub(r"\([^(]*\)(?=-?[0-9])", "", spelled)


def _without_spaces(name: str) -> str:
    return name.replace(" ", "")


def _template_of(name: str) -> str:
    return _usual_spelling(name.partition("<")[0])


def find(kernels: Sequence[program_pb2.Kernel], name: str) -> list[int]:
    """The indexes of those that fit `name` best."""
    rules: list[tuple[str, Callable[[str], str]]] = [
        (_without_spaces(name), _without_spaces),
        (_usual_spelling(name), _usual_spelling),
        (_usual_spelling(name), _template_of),
    ]
    for wanted, spell in rules:
        found = [
            index
            for index, kernel in enumerate(kernels)
            if spell(kernel.name) == wanted or name == (kernel.symbol or None)
        ]
        if found:
            return found
    return []
