"""Running lazy arrays: once, or as a function that is traced once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from acceld import _tensor_graph, errors
from acceld._handle import Handle
from acceld.arrays import Array
from acceld.programs import Kernel
from acceld.queues import Queue
from acceld.regions import Region
from acceld.sync import After
from acceld.tensors import Tensor, tensor
from acceld.timings import Timings
from acceld.v1 import program_pb2, tensor_pb2

if TYPE_CHECKING:
    from acceld.devices import Device


class _ProgramHandle(Handle):
    """Keeps a program loaded, as the device's cache of recent ones may do too."""

    __slots__ = ("_loaded",)

    def __init__(self, device: Device, loaded: _tensor_graph.Loaded) -> None:
        super().__init__(device, "program", loaded.description.id, owned=False)
        self._loaded = loaded


class _Runner:
    """A loaded tensor program."""

    def __init__(
        self, device: Device, loaded: _tensor_graph.Loaded, outputs: Sequence[Tensor]
    ) -> None:
        self.device = device
        self.plan = loaded.description.tensor_plan
        self.kernel = Kernel(_ProgramHandle(device, loaded), 0, loaded.description.kernels[0])
        self._count = len(outputs)
        self._written = [(each.shape, each.dtype) for each in outputs]
        last = self.kernel.layout.bindings[-1]
        if last.type == program_pb2.Binding.TYPE_WORKSPACE:
            self._written.append(((last.min_bytes,), np.dtype(np.uint8)))

    def arguments(self, inputs: Sequence[Region]) -> list[Any]:
        written = [self.device.empty(*each, wait=False) for each in self._written]
        return [*map(_tensor_graph.bound, inputs), *written]

    def run(self, inputs: Sequence[Region], **options: Any) -> tuple[Array, ...]:
        arguments = self.arguments(inputs)
        self.kernel(*arguments, **options)
        return tuple(arguments[len(inputs) :][: self._count])


def _uploaded(device: Device, sources: Sequence[Any]) -> list[Region]:
    return [each if isinstance(each, Region) else device.array(each) for each in sources]


def evaluate(
    *tensors: Any,
    fuse: bool = True,
    tune: bool = True,
    device: Device | None = None,
    queue: Queue | None = None,
    after: After = None,
) -> tuple[Array, ...]:
    """Has the device compute lazy arrays, as one operation, into new arrays. It does not wait.

    Without `fuse` each operation is a kernel. Without `tune` launches keep their default shapes, so
    that sums round alike in every run. `device` is for tensors that have no array on one.
    """
    outputs = [tensor(each) for each in tensors]
    nodes = _tensor_graph.in_order(outputs)
    device = _tensor_graph.device_of(nodes, device)
    program, sources = _tensor_graph.encode(nodes, outputs, fuse, tune)
    runner = _Runner(device, device._recent_programs(program.SerializeToString()), outputs)
    return runner.run(_uploaded(device, sources), queue=queue, after=after)


class _Trace:
    """A function's program for one kind of arguments."""

    def __init__(
        self, function: Callable[..., Any], given: Sequence[Any], fuse: bool, tune: bool
    ) -> None:
        # Each is an object of its own, even if an array is given twice.
        views = {i: each[...] for i, each in enumerate(given) if isinstance(each, Region)}
        result = function(
            *(tensor(views[i]) if i in views else each for i, each in enumerate(given))
        )
        self.is_single = not isinstance(result, tuple | list)
        outputs = [tensor(each) for each in ([result] if self.is_single else result)]
        nodes = _tensor_graph.in_order(outputs)
        device = _tensor_graph.device_of(
            nodes, next((each.device for each in views.values()), None)
        )
        program, sources = _tensor_graph.encode(nodes, outputs, fuse, tune)
        loaded = _tensor_graph.load(device, program)
        self.runner = _Runner(device, loaded, outputs)
        places = {id(view): i for i, view in views.items()}
        # An argument's place, or an array that the function has from elsewhere.
        self._inputs = [places.get(id(each), each) for each in _uploaded(device, sources)]

    def inputs(self, given: Sequence[Any]) -> list[Region]:
        return [given[each] if isinstance(each, int) else each for each in self._inputs]


class TensorFunction:
    """What `jit` gives. A call returns arrays, without waiting, and takes `queue` and `after`."""

    def __init__(self, function: Callable[..., Any], fuse: bool, tune: bool) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._options = (fuse, tune)
        self._traces: dict[tuple[Any, ...], _Trace] = {}

    def __call__(self, *arguments: Any, queue: Queue | None = None, after: After = None) -> Any:
        # Inside another trace or expression it is just part of that.
        if any(isinstance(each, Tensor) for each in arguments):
            return self._function(*arguments)
        trace = self._trace(arguments)
        results = trace.runner.run(trace.inputs(arguments), queue=queue, after=after)
        return results[0] if trace.is_single else results

    def plan(self, *arguments: Any) -> tensor_pb2.TensorPlan:
        """Its numbers of `kernels`, `library_calls` and `compiled_kernels`, for such arguments."""
        plan: tensor_pb2.TensorPlan = self._trace(arguments).runner.plan
        return plan

    def benchmark(self, *arguments: Any, **options: Any) -> Timings:
        """As `Kernel.benchmark`, after a run that tunes it."""
        trace = self._trace(arguments)
        buffers = trace.runner.arguments(trace.inputs(arguments))
        trace.runner.device.synchronize(None)
        trace.runner.kernel(*buffers).wait(None)
        return trace.runner.kernel.benchmark(*buffers, **options)

    def _trace(self, arguments: Sequence[Any]) -> _Trace:
        key = tuple(map(_kind_of, arguments))
        if key not in self._traces:
            self._traces[key] = _Trace(self._function, arguments, *self._options)
        return self._traces[key]


def _kind_of(argument: Any) -> tuple[Any, ...]:
    if isinstance(argument, Region):
        layout = (argument.shape, argument.dtype, argument.strides, _tensor_graph.lead_of(argument))
        return (argument.device, *layout)
    if isinstance(argument, np.ndarray | list | dict | Tensor):
        raise errors.InvalidArgument(
            f"it cannot take a {type(argument).__name__}; give arrays on a device, and numbers"
        )
    return (type(argument), argument)


def jit(function: Callable[..., Any], *, fuse: bool = True, tune: bool = True) -> TensorFunction:
    """Makes a function of lazy arrays into one operation, which costs the host little.

    It is traced once for each set of its arrays' shapes and its other arguments' values. It may
    return one lazy array or a tuple, and use arrays from elsewhere, which it then keeps.
    """
    return TensorFunction(function, fuse, tune)
