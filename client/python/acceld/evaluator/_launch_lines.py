"""The lines with which a kernel chooses its own launches. They are untrusted, so none is run."""

from __future__ import annotations

import ast
import dataclasses
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from acceld import errors
from acceld.evaluator.problems import Launch

_COMMENT = re.compile(rb"^[ \t]*(?://|/\*)[ \t]*acceld-launch:(.*)", re.MULTILINE)
_MAX_LINES, _MAX_LENGTH = 64, 500
_FIELDS = [field.name for field in dataclasses.fields(Launch)]
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"ceil": math.ceil, "min": min, "max": max}


def lines_in(source: bytes) -> list[str]:
    found = _COMMENT.findall(source.removeprefix(b"\xef\xbb\xbf"))
    return [line.decode(errors="replace").partition("*/")[0] for line in found]


class LaunchLine:
    """Such as `kernel="sgemm<32>", grid=(ceil(n / 32), ceil(m / 32)), block=1024`."""

    def __init__(self, text: str) -> None:
        self._text = text.strip()
        if len(self._text) > _MAX_LENGTH:
            raise self._refusal(f"it has more than {_MAX_LENGTH} characters")
        try:
            call = ast.parse(f"_({self._text})", mode="eval").body
        except (SyntaxError, ValueError):
            call = None
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)) or call.args:
            raise self._refusal("write NAME=VALUE pairs with commas between them")
        self._fields = {str(keyword.arg): keyword.value for keyword in call.keywords}
        if unknown := set(self._fields) - set(_FIELDS):
            raise self._refusal(f"it has {min(unknown)}; the names are {', '.join(_FIELDS)}")

    def apply(self, default: Launch, names: Mapping[str, Any]) -> Launch:
        """`default`, with the fields that it sets."""
        fields = {name: self._value(node, names) for name, node in self._fields.items()}
        if not isinstance(fields.get("kernel", ""), str):
            raise self._refusal("the kernel is a name in quotes")
        if "arguments" in fields:
            given = fields["arguments"]
            fields["arguments"] = lambda: given if isinstance(given, tuple) else (given,)
        return dataclasses.replace(default, **fields)

    def _value(self, node: ast.expr, names: Mapping[str, Any]) -> Any:
        match node:
            case ast.Constant(value=int() | float() | str() as value):
                return value
            case ast.Name(id=name) if name in names:
                return names[name]
            case ast.Name(id=name):
                raise self._refusal(f"there is no {name}; the names are {', '.join(names)}")
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return tuple(self._value(item, names) for item in items)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._compute(operator.neg, [operand], names)
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
                return self._compute(_OPERATORS[type(sign)], [left, right], names)
            case ast.Call(func=ast.Name(id=name), args=operands, keywords=[]) if name in _FUNCTIONS:
                return self._compute(_FUNCTIONS[name], operands, names)
        raise self._refusal("it may use names, numbers, + - * / // %, ceil, min and max")

    def _compute(
        self, function: Callable[..., Any], operands: list[ast.expr], names: Mapping[str, Any]
    ) -> Any:
        values = [self._value(operand, names) for operand in operands]
        numbers = [each.item() if isinstance(each, np.generic) else each for each in values]
        if not all(isinstance(each, int | float) for each in numbers):
            raise self._refusal("it computes with something that is not a number")
        try:
            return function(*numbers)
        except (ArithmeticError, TypeError, ValueError) as fault:
            raise self._refusal(str(fault)) from None

    def _refusal(self, reason: str) -> errors.InvalidArgument:
        return errors.InvalidArgument(f"the launch line {self._text[:_MAX_LENGTH]!r}: {reason}")


def parse(lines: list[str]) -> list[LaunchLine]:
    if len(lines) > _MAX_LINES:
        raise errors.InvalidArgument(f"it has {len(lines)} launch lines; the limit is {_MAX_LINES}")
    return [LaunchLine(line) for line in lines]
