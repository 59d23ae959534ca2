"""The sizes, strides and integers of a graph's run, as a function of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

# A tensor's type and rank, where its numbers begin, and an index: see Graph::Shape.
Shape = tuple[torch.dtype, int, int, int]


class UnknownSizeError(Exception):
    """No input has that size by itself."""


def expression_of(number: int | torch.SymInt) -> sympy.Expr:
    return number.node.expr if isinstance(number, torch.SymInt) else sympy.Integer(number)


class Numbers:
    def __init__(self, examples: Sequence[Any], first: Sequence[sympy.Expr]) -> None:
        """`examples` are those of the graph's inputs."""
        self._expressions = list(first)
        # Python's code for each symbol, from the list of inputs.
        self._sources: dict[sympy.Expr, str] = {}
        for index, example in enumerate(examples):
            if isinstance(example, torch.SymInt):
                self._sources[expression_of(example)] = f"inputs[{index}]"
        for index, example in enumerate(examples):
            if isinstance(example, torch.Tensor):
                self._note_tensor(f"inputs[{index}]", example)

    def add(self, example: torch.Tensor, base: int = 0, offset: int | torch.SymInt = 0) -> Shape:
        first = len(self._expressions)
        self._expressions += map(expression_of, (*example.shape, *example.stride(), offset))
        return example.dtype, example.ndim, first, base

    def add_number(self, number: int | torch.SymInt) -> int:
        self._expressions.append(expression_of(number))
        return len(self._expressions) - 1

    def function(self) -> Callable[[Sequence[Any]], list[int]]:
        symbols = {symbol for each in self._expressions for symbol in each.free_symbols}
        if not symbols:
            fixed = [int(each) for each in self._expressions]
            return lambda inputs: fixed
        if not symbols <= self._sources.keys():
            raise UnknownSizeError
        printer = PythonPrinter()
        lines = [
            "import math, torch",
            "def numbers(inputs):",
            *(f"    {symbol} = {self._sources[symbol]}" for symbol in symbols),
            f"    return [{', '.join(map(printer.doprint, self._expressions))}]",
        ]
        names: dict[str, Any] = {}
        exec("\n".join(lines), names)
        function: Callable[[Sequence[Any]], list[int]] = names["numbers"]
        return function

    def _note_tensor(self, name: str, example: torch.Tensor) -> None:
        known = [(example.storage_offset(), f"{name}.storage_offset()")]
        for axis in range(example.ndim):
            known.append((example.shape[axis], f"{name}.size({axis})"))
            known.append((example.stride(axis), f"{name}.stride({axis})"))
        for number, source in known:
            self._sources.setdefault(expression_of(number), source)
