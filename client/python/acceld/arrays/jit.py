"""Functions that are traced once, and then cost the host one operation for each call."""

from __future__ import annotations

import functools
import inspect
import itertools
import weakref
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from acceld import _default_device, _wire, errors, timings
from acceld._data import _host
from acceld.arrays import containers, evaluation, nodes, numbers, programs, scopes
from acceld.arrays.array import Array, tensor
from acceld.arrays.tracing import Call, NeedsViewsError, Traced, Variables
from acceld.sync import listed
from acceld.timings import Timings
from acceld.v1 import tensor_pb2

if TYPE_CHECKING:
    from acceld.devices import Device

MAX_TRACES = 64
_BENCHMARK_OPTIONS = ("warmup_runs", "runs", "flush_cache", "exclusive", "time_limit")

_COMMON_LEAVES = {Array, int, float}

_uses = itertools.count()


class TensorFunction:
    """What `jit` gives. A call does not wait.

    It also takes `queue` and `after`, unless the function has parameters of those names.
    """

    def __init__(self, function: Callable[..., Any], fuse: bool, tune: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._options = (fuse, tune)
        # The object whose method it is, if any.
        self._instance: tuple[Any, ...] = ()
        self._traces: dict[Hashable, tuple[Traced, ...]] = {}
        try:
            self._parameters = set(inspect.signature(function).parameters)
        except ValueError:
            self._parameters = set()

    def __get__(self, instance: Any, owner: type | None = None) -> TensorFunction:
        if instance is None:
            return self
        bound = object.__new__(TensorFunction)
        vars(bound).update(vars(self), _instance=(instance,))
        return bound

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        options = self._own_options(keywords, ("queue", "after")) if keywords else {}
        queue, after = options.get("queue"), options.get("after")
        arguments = self._instance + arguments
        # Inside another trace it is just part of that.
        if scopes.is_tracing():
            return self._function(*arguments, **keywords)
        call, key = _describe(arguments, keywords)
        if key is not None:
            traced, values = self._traced(call, key)
            if not traced.has_aliases(call):
                return traced.run(call, values, queue, None if after is None else listed(after))
        if queue is not None or after is not None:
            raise errors.InvalidArgument(
                "with `queue` or `after`, an argument must be on a device, and those that the "
                "function updates must not overlap its other arrays"
            )
        given = (tensor(each) if isinstance(each, np.ndarray) else each for each in call.leaves)
        arguments, keywords = containers.rebuild(call.structure, given)
        return self._function(*arguments, **keywords)

    def plan(self, /, *arguments: Any, **keywords: Any) -> tensor_pb2.TensorPlan:
        """Its numbers of `kernels`, `library_calls` and `compiled_kernels`, for such arguments."""
        plan: tensor_pb2.TensorPlan = self._program(arguments, keywords)[
            0
        ].loaded.description.tensor_plan
        return plan

    def benchmark(self, /, *arguments: Any, **keywords: Any) -> Timings:
        """As `Kernel.benchmark`, after a run that tunes it. It updates no array."""
        options = self._own_options(keywords, _BENCHMARK_OPTIONS)
        program, traced, call, values = self._program(arguments, keywords)
        inputs = traced.inputs(call, values)
        body, written = program.prepare(inputs, traced.targets(call))
        program.device.synchronize(None)
        effects = (inputs, (), written, ())
        program.device._submit(_wire.LAUNCH, body, None, None, effects, is_automatic=True).wait(
            None
        )
        time_limit = options.pop("time_limit", None)
        return timings.measure(program.device, _wire.LAUNCH, body, time_limit, **options)

    def _own_options(self, keywords: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
        return {
            name: keywords.pop(name)
            for name in names
            if name in keywords and name not in self._parameters
        }

    def _program(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[programs.Program, Traced, Call, list[Any]]:
        call, key = _describe(self._instance + arguments, keywords)
        if key is None:
            raise errors.InvalidArgument("no argument is on a device")
        traced, values = self._traced(call, key)
        if traced.program is None:
            raise errors.InvalidArgument("the function computes no array")
        return traced.program, traced, call, values

    def _traced(self, call: Call, key: Hashable) -> tuple[Traced, list[Any]]:
        for traced in self._traces.get(key, ()):
            if (values := traced.values_for(call)) is not None:
                if traced.is_current():
                    traced.last_use = next(_uses)
                    return traced, values
                self._forget(key, traced)
        trace = functools.partial(Traced, self._function, call, *self._options)
        try:
            traced = trace(Variables.ALSO_AS_INDICES)
        except NeedsViewsError:
            traced = trace(Variables.IN_ARITHMETIC)
        except TypeError as error:
            # Some code takes only the built-in numbers themselves.
            if isinstance(error, errors.Error) or not call.numbers:
                raise
            traced = trace(Variables.NOWHERE)
        self._keep(key, traced, call)
        return traced, traced._calculation.values

    def _keep(self, key: Hashable, traced: Traced, call: Call) -> None:
        # Objects are known by their ids, so their traces must not outlive them.
        for at, leaf in enumerate(call.leaves):
            if at not in call.places and at not in call.numbers and not _is_value(leaf):
                try:
                    traced.guards.append(
                        weakref.ref(leaf, functools.partial(self._traces.pop, key))
                    )
                except TypeError:
                    traced.guards.append(leaf)
        traced.last_use = next(_uses)
        self._traces[key] = (traced, *self._traces.get(key, ()))
        kept = [(known, each) for known, alike in self._traces.copy().items() for each in alike]
        for known, each in sorted(kept, key=lambda pair: -pair[1].last_use)[MAX_TRACES:]:
            self._forget(known, each)

    def _forget(self, key: Hashable, traced: Traced) -> None:
        if rest := tuple(each for each in self._traces.get(key, ()) if each is not traced):
            self._traces[key] = rest
        else:
            self._traces.pop(key, None)


def _is_value(leaf: Any) -> bool:
    """Whether it is compared by its contents, and not by its identity."""
    kind: Any = type(leaf)
    if leaf is None or (kind.__hash__ is not None and kind.__eq__ is not object.__eq__):
        try:
            hash(leaf)
        except TypeError:
            return False
        return True
    return False


@functools.lru_cache(maxsize=256)
def _flat_structure(count: int) -> Hashable:
    return containers.flatten(((None,) * count, {}), [])


def _describe(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Call, Hashable]:
    """The call, and what its trace must have been made for. That is None if it has no device."""
    leaves: list[Any] = []
    if keywords or not _COMMON_LEAVES.issuperset(map(type, arguments)):
        structure = containers.flatten((arguments, keywords), leaves)
    else:
        leaves += arguments
        structure = _flat_structure(len(arguments))
    device: Device | None = None
    for leaf in leaves:
        if type(leaf) is Array and (own := leaf._own_device()) is not device:
            device = nodes.one_device(device, own)
    if device is None and any(isinstance(each, Array | np.ndarray) for each in leaves):
        try:
            device = _default_device.default_device()
        except errors.InvalidArgument:
            return Call(structure, leaves, {}, {}, None), None
    call = Call(structure, leaves, {}, {}, device)
    kinds: list[Any] = [structure, device]
    for at, leaf in enumerate(leaves):
        if type(leaf) is Array or isinstance(leaf, np.ndarray):
            assert device is not None
            if isinstance(leaf, np.ndarray):
                place = evaluation.upload(_host.to_numpy(leaf), device)
            else:
                place = leaf._place or leaf._placed(device)
            call.places[at] = place
            shape, dtype, _, strides = place.layout
            kinds.append((shape, dtype, strides, place.start and programs.lead_of(place)))
        elif numbers.is_variable(leaf):
            call.numbers[at] = leaf
            kinds.append(type(leaf))
        else:
            kinds.append(numbers.identity_of(leaf) if _is_value(leaf) else id(leaf))
    return call, tuple(kinds)


@overload
def jit(
    function: Callable[..., Any], *, fuse: bool = True, tune: bool = True
) -> TensorFunction: ...
@overload
def jit(
    *, fuse: bool = True, tune: bool = True
) -> Callable[[Callable[..., Any]], TensorFunction]: ...
def jit(function: Callable[..., Any] | None = None, *, fuse: bool = True, tune: bool = True) -> Any:
    """Makes a function or a method of arrays into one operation, which costs the host little.

    Its arguments and results may be nested in tuples, lists, dictionaries and dataclasses. It is
    traced once for each set of shapes and types. A number may change from call to call, unless the
    function uses it as a size or an axis. It may update arrays in place, but it cannot
    read their values.
    """
    if function is None:
        return functools.partial(jit, fuse=fuse, tune=tune)
    return TensorFunction(function, fuse, tune)
