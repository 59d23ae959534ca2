"""Nested tuples, lists, dictionaries and dataclasses, as a structure and its leaves."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Hashable, Iterator
from typing import Any

from acceld.arrays import numbers

_DICTIONARIES = (dict, collections.OrderedDict)


def flatten(value: Any, leaves: list[Any]) -> Hashable:
    """Appends its leaves, and returns its structure, which is None for a leaf."""
    kind = type(value)
    labels: Any = None
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        children = value
    elif kind in _DICTIONARIES:
        labels, children = tuple([(key, numbers.identity_of(key)) for key in value]), value.values()
    elif hasattr(kind, "__dataclass_fields__"):
        names = (
            *(each.name for each in dataclasses.fields(value)),
            *getattr(value, "__dict__", ()),
        )
        labels = tuple(name for name in dict.fromkeys(names) if hasattr(value, name))
        children = [getattr(value, name) for name in labels]
    else:
        leaves.append(value)
        return None
    return kind, labels, tuple([flatten(each, leaves) for each in children])


def rebuild(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, labels, parts = structure
    children = [rebuild(each, leaves) for each in parts]
    if labels is None:
        return kind(children) if kind is tuple or kind is list else kind._make(children)
    if kind in _DICTIONARIES:
        return kind(zip((key for key, _ in labels), children, strict=True))
    instance = object.__new__(kind)
    for name, child in zip(labels, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance
