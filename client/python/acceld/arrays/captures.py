"""What a function takes from elsewhere than its arguments, so that a trace is never stale.

That is its closure, the globals that it names, and the attributes of those and of objects such as
`self`, as far as the function and those that it calls have the names in their code.
"""

from __future__ import annotations

import collections
import dis
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from acceld import errors
from acceld.arrays import numbers
from acceld.arrays.views import View

_MISSING = object()
_LIBRARIES = sys.stdlib_module_names | {"acceld", "numpy"}
_PLAIN_OBJECTS = ("SimpleNamespace", "Namespace")
_VALUES = (bool, int, float, complex, str, bytes, type(None), np.generic)


class _Watch(NamedTuple):
    read: Callable[[], Any]
    value: Any
    # Of the variable, attribute or key, if it is one.
    name: Any = None


def _same(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and all(x is y or _same(x, y) for x, y in zip(a, b, strict=True))
    return isinstance(a, _VALUES) and bool(numbers.identity_of(a) == numbers.identity_of(b))


def _is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


class Captures:
    """It is made before a trace, and told when that has ended."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._watches: list[_Watch] = []
        self._codes: list[types.CodeType] = []
        self._names = {"__call__", "__getattr__", "__getitem__"}
        self._unvisited = list(roots)
        # Each object, with the names that have been looked up in it.
        objects: list[tuple[Any, set[str]]] = []
        seen: dict[int, Any] = {}
        while self._unvisited:
            while self._unvisited:
                value = self._unvisited.pop()
                if not isinstance(value, (*_VALUES, View)) and id(value) not in seen:
                    seen[id(value)] = value
                    if not self._visit(value):
                        objects.append((value, set()))
            for value, known in objects:
                self._visit_attributes(value, self._names - known)
                known |= self._names

    def are_unchanged(self) -> bool:
        for read, value, _ in self._watches:
            if (present := read()) is not value and not _same(present, value):
                return False
        return True

    def note_traced(self) -> None:
        """What the function itself changes, such as a log or a counter, is no input of it.

        A number that it both changes and uses stays watched, so that each call is traced anew.
        """
        kept = []
        for watch in self._watches:
            present = watch.read()
            if present is watch.value or _same(present, watch.value):
                kept.append(watch)
            elif isinstance(watch.value, View) and isinstance(present, View):
                raise errors.InvalidType(
                    f"a jitted function cannot bind {watch.name!r} to another array, since its "
                    "Python code runs only while it is traced: update it with `x[...] = y`, or "
                    "return it"
                )
            elif isinstance(watch.value, int | float | np.number) and self._is_used(watch.name):
                kept.append(watch)
        self._watches, self._codes = kept, []

    def _is_used(self, name: Any) -> bool:
        """Whether the code reads it more often than one `+=` would."""
        steps = (step for code in self._codes for step in dis.get_instructions(code))
        return sum(
            step.opname.startswith("LOAD") and step.argval == name for step in steps
        ) > 1 and (isinstance(name, str))

    def _watch(self, read: Callable[[], Any], name: Any = None) -> None:
        value = read()
        self._watches.append(_Watch(read, value, name))
        self._unvisited.append(value)

    def _watch_keys(self, mapping: Any, keys: Iterable[Any]) -> None:
        for key in keys:
            self._watch(functools.partial(mapping.get, key, _MISSING), key)

    def _visit(self, value: Any) -> bool:
        """False if it is an object whose attributes matter."""
        if isinstance(value, tuple | frozenset):
            self._unvisited += [*value, type(value)]
        elif isinstance(value, list | set | collections.deque | bytearray):
            self._watch(functools.partial(tuple, value))
        elif isinstance(value, dict):
            self._watch(value.__len__)
            self._watch_keys(value, list(value))
        elif isinstance(value, np.ndarray):
            self._watch(value.tobytes)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            self._unvisited += [value.__func__, value.__self__]
        elif isinstance(value, functools.partial):
            self._unvisited += [value.func, value.args, value.keywords]
        elif isinstance(value, property):
            self._unvisited.append(value.fget)
        elif (wrapped := inspect.getattr_static(value, "__wrapped__", None)) is not None:
            is_descriptor = isinstance(value, staticmethod | classmethod)
            self._unvisited += [value.__func__] if is_descriptor else [wrapped]
            self._unvisited += getattr(value, "__dict__", {}).get("_instance", ())
        else:
            return False
        return True

    def _visit_function(self, function: types.FunctionType) -> None:
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            self._watch(functools.partial(_contents, cell), name)
        if _is_library(function.__globals__.get("__name__")):
            return
        self._unvisited += [function.__defaults__, function.__kwdefaults__]
        for code in _codes(function.__code__):
            self._codes.append(code)
            self._names.update(code.co_names, (c for c in code.co_consts if isinstance(c, str)))
            steps = dis.get_instructions(code)
            named = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
            self._watch_keys(function.__globals__, named & function.__globals__.keys())

    def _visit_attributes(self, value: Any, names: set[str]) -> None:
        if isinstance(value, types.ModuleType):
            if not _is_library(value.__name__):
                self._watch_keys(vars(value), names & vars(value).keys())
            return
        kind = value if isinstance(value, type) else type(value)
        if _is_library(kind.__module__) and kind.__name__ not in _PLAIN_OBJECTS:
            return
        known = set()
        for base in kind.__mro__:
            for name in () if _is_library(base.__module__) else names & vars(base).keys():
                known.add(name)
                if isinstance(vars(base)[name], types.MemberDescriptorType) and value is not kind:
                    self._watch(functools.partial(getattr, value, name, _MISSING), name)
                else:
                    self._watch_keys(vars(base), [name])
        if value is not kind and hasattr(value, "__dict__"):
            self._watch_keys(vars(value), known | (names & vars(value).keys()))
