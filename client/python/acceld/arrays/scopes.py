"""The trace or the recording that a thread's operations go into, instead of running."""

from __future__ import annotations

import contextvars
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from acceld import errors

_Result = TypeVar("_Result")


class Scope:
    """A `Graph`, or the trace of a jitted function."""

    _is_trace = False
    # A task that was started in a scope still has it in its context afterwards.
    _is_open = True

    def __init__(self, device: Any) -> None:
        self.device = device
        # The nodes that arrays have been given in it.
        self._expressions: dict[int, weakref.ref[Any]] = {}

    def _add(self, kind: int, body: bytes, after: Any, operands: object, effects: Any) -> Any:
        """Records an operation, and returns what stands for its sync point."""
        raise NotImplementedError


class Trace(Scope):
    _is_trace = True

    def __init__(self, device: Any, has_variable_indices: bool) -> None:
        super().__init__(device)
        # If so, `x[i]` for a traced number is a copy, where NumPy's is a view. These are the
        # storage of each such copy and of its `x`. An update of either makes the trace wrong.
        self.has_variable_indices = has_variable_indices
        self.false_views: list[tuple[weakref.ref[Any], Any]] = []
        self.needs_views = False
        # Whether it has used an operator such as += on an array without axes.
        self.updates_scalars = False
        # For each buffer from elsewhere that the function has updated, a node of all its contents.
        self.updated: dict[Any, Any] = {}
        # The storage of arrays from elsewhere that have no device, with the node that was used.
        self.inlined: dict[Any, Any] = {}


current: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("scope", default=None)


def of(device: Any) -> Scope | None:
    """Where operations on that device go now. A recording takes only those of its own device."""
    scope = current.get()
    if scope is not None and scope._is_open and (scope._is_trace or scope.device is device):
        return scope
    return None


def trace() -> Trace | None:
    scope = current.get()
    return scope if isinstance(scope, Trace) and scope._is_open else None


def is_tracing() -> bool:
    return current.get() is not None and trace() is not None


def within(scope: Scope | None, function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Calls it in that scope. No exception can leave this thread there."""
    if scope is current.get():
        return function(*arguments)
    context = contextvars.copy_context()
    context.run(current.set, scope)
    return context.run(function, *arguments)


def refuse_while_tracing(action: str) -> None:
    if is_tracing():
        raise errors.InvalidType(
            f"a jitted function cannot {action}, since its Python code runs only while it is "
            "traced: use array operations such as acceld.where, or do this outside the function"
        )
