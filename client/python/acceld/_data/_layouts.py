"""The shape and type of a saved or shared array, as the API's message."""

from __future__ import annotations

import ast
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from acceld import errors
from acceld._data import _host
from acceld._data._dtypes import is_extended
from acceld.v1 import saved_pb2


def encode(shape: tuple[int, ...], dtype: np.dtype[Any]) -> saved_pb2.ArrayLayout:
    try:
        descr = np.lib.format.dtype_to_descr(dtype)
    except ValueError as fault:
        raise errors.InvalidArgument(f"cannot record the type {dtype}: {fault}") from None
    opaque = repr(_respelled(descr, dtype, lambda each: f"|V{each.itemsize}"))
    named = repr(_respelled(descr, dtype, lambda each: each.name))
    if _parse(named) != dtype:
        raise errors.InvalidArgument(
            f"cannot record the type {dtype}: pass x.view(np.uint8) to keep only its bytes"
        )
    return saved_pb2.ArrayLayout(
        element=opaque, extended_element="" if named == opaque else named, shape=shape
    )


def decode(layout: saved_pb2.ArrayLayout, size: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and type of `size` bytes. Without a layout they are just that."""
    if not layout.element:
        return (size,), np.dtype(np.uint8)
    if layout.extended_element:
        try:
            importlib.import_module("ml_dtypes")  # This teaches NumPy the names of its types.
        except ImportError:
            raise errors.Unsupported(
                f"the array holds {layout.extended_element:.80}, which NumPy lacks: "
                "install the ml_dtypes package to open it"
            ) from None
    dtype = _parse(layout.extended_element or layout.element)
    if math.prod(layout.shape) * dtype.itemsize != size:
        raise errors.InvalidArgument(f"{size} bytes are not {tuple(layout.shape)} of {dtype}")
    return tuple(layout.shape), dtype


def _parse(text: str) -> np.dtype[Any]:
    try:
        return _host.checked_dtype(np.lib.format.descr_to_dtype(ast.literal_eval(text)))
    except (SyntaxError, TypeError, ValueError, IndexError, RecursionError):
        raise errors.InvalidArgument(
            f"{text:.80} is not a type of element that NumPy or ml_dtypes has here"
        ) from None


def _respelled(descr: Any, dtype: np.dtype[Any], spell: Callable[[np.dtype[Any]], str]) -> Any:
    """`descr` with another text for each type of ml_dtypes, which NumPy writes ambiguously."""
    if isinstance(descr, str):
        return spell(dtype) if is_extended(dtype) else descr
    fields = []
    for label, inner, *shape in descr:
        # A label may have a title before the name. Padding has no name.
        name = label[1] if isinstance(label, tuple) else label
        fields.append(
            (label, _respelled(inner, dtype[name].base, spell) if name else inner, *shape)
        )
    return fields
