"""Operations that are recorded and checked once, and then run with one command."""

from __future__ import annotations

import contextlib
from collections import abc
from typing import TYPE_CHECKING, Any, NoReturn

from acceld import _elements, _indexing, _wire, errors, timings
from acceld._handle import Handle
from acceld.arguments import ARGUMENTS
from acceld.arrays import Array
from acceld.queues import COPY, FILL, GEMM, LAUNCH, REPLAY, STRIDED_COPY, UPDATE, Queue, recording
from acceld.regions import Region
from acceld.sync import After, SyncPoint, listed

if TYPE_CHECKING:
    from acceld.devices import Device

# Fields of a GraphNode.
_NODE_FIELDS = {LAUNCH: 1, COPY: 2, FILL: 3, UPDATE: 4, STRIDED_COPY: 5, GEMM: 6}


class Node(SyncPoint):
    """What an operation returns while it is being recorded: its place in the graph."""

    __slots__ = ("_launch", "_recording")

    def __init__(self, device: Device, index: int, token: object, launch: Any) -> None:
        super().__init__(device, index)
        self._recording = token
        # The kernel, its arguments and its grid, or None.
        self._launch = launch

    def _point(self) -> NoReturn:
        raise errors.InvalidArgument(
            "a recorded operation does not run: wait for the graph's replay"
        )


class Graph:
    """From `Device.record`. It never changes, and keeps its arrays and kernels, even if freed."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._is_open = True
        self._token = object()
        self._nodes: list[bytes] = []
        self._operands: list[object] = []
        self._handle: Handle | None = None
        self._encoded_bytes = 0

    def replay(
        self,
        *,
        arrays: abc.Iterable[tuple[Array, Array]] = (),
        arguments: abc.Mapping[tuple[SyncPoint, int], Any] | None = None,
        queue: Queue | None = None,
        after: After = None,
        timed: bool = False,
        time_limit: float | None = None,
    ) -> SyncPoint:
        """Runs the nodes in order, as one operation. Patches hold for this replay only.

        `arrays=[(x, x2)]` puts `x2` wherever the graph has `x` or a view of it. Both must have
        one shape and type, and begin where their allocations do.
        `arguments={(node, 2): 0.5}` changes a launch's third argument.
        """
        queue = self.device if queue is None else queue
        pairs = list(arrays)
        patches = [self._array_patch(recorded, replacement) for recorded, replacement in pairs]
        patches += [
            self._argument_patch(*place, value) for place, value in (arguments or {}).items()
        ]
        body = self._identity(queue.device) + b"".join(patches)
        # The daemon limits how much of their graphs one batch's replays touch.
        implied_bytes = self._encoded_bytes // (1 if patches else 16)
        return queue._submit(
            REPLAY, body, after, (pairs, arguments), timed, time_limit, implied_bytes
        )

    def benchmark(
        self,
        *,
        warmup_runs: int | None = None,
        runs: int | None = None,
        flush_cache: bool = False,
        exclusive: bool = False,
        time_limit: float | None = None,
    ) -> timings.Timings:
        """`Kernel.benchmark` for its replay."""
        return timings.measure(
            self.device,
            timings.REPLAY,
            self._identity(self.device),
            time_limit,
            warmup_runs=warmup_runs,
            runs=runs,
            flush_cache=flush_cache,
            exclusive=exclusive,
        )

    def free(self) -> None:
        """Destroys it now. Replays already submitted are safe."""
        if self._handle is not None:
            self._handle.release()

    def _identity(self, device: Device) -> bytes:
        if self._handle is None:
            raise errors.InvalidArgument("the graph's recording has not been finished")
        return _wire.number(1, self._handle.id_in(device))

    def _array_patch(self, recorded: Array, replacement: Array) -> bytes:
        if fault := _fault_of_patch(recorded, replacement):
            raise errors.InvalidArgument(
                f"{replacement!r:.80} cannot replace {recorded!r:.80}: {fault}"
            )
        old, new = (array._buffer.id_in(self.device) for array in (recorded, replacement))
        return _wire.nested(2, _wire.number(1, old) + _wire.number(2, new))

    def _argument_patch(self, node: SyncPoint, position: int, value: Any) -> bytes:
        if not isinstance(node, Node) or node._recording is not self._token or node._launch is None:
            raise errors.InvalidArgument(f"{node!r} is not a launch in this graph")
        kernel, recorded, _ = node._launch
        if not 0 <= position < len(recorded):
            raise errors.InvalidArgument(
                f"the launch has no argument {position}; it has {len(recorded)}"
            )
        patched = [*recorded[:position], value, *recorded[position + 1 :]]
        argument = bytes(_wire.find(kernel._encoder.encode(patched)[position], ARGUMENTS))
        place = _wire.number(1, node._value) + _wire.number(2, position)
        return _wire.nested(3, place + _wire.nested(3, argument))

    def _add(self, kind: int, body: bytes, after: After, operands: object) -> Node:
        # Nodes run in order anyway, so waiting for an earlier one asks for nothing.
        foreign = (
            point
            for point in listed(after)
            if getattr(point, "_recording", None) is not self._token
        )
        if kind not in _NODE_FIELDS or any(foreign):
            raise errors.InvalidArgument(
                "a graph takes no barriers, replays, recoveries or waits; give waits to its replay"
            )
        self._nodes.append(_wire.nested(3, _wire.nested(_NODE_FIELDS[kind], body)))
        self._operands.append(operands)
        return Node(
            self.device, len(self._nodes) - 1, self._token, operands if kind == LAUNCH else None
        )


def _fault_of_patch(recorded: Any, replacement: Any) -> str | None:
    if not (isinstance(recorded, Region) and isinstance(replacement, Region)):
        return "both must be on the device"
    if not (recorded._is_contiguous() and replacement._is_contiguous()):
        return "a view with gaps or in another order must be copied to an array first"
    # The graph's operations were checked against the recorded array, so it sets the type.
    is_bytes = _elements.is_bytes(replacement)
    if recorded.dtype != replacement.dtype and not is_bytes:
        return (
            f"make it with the type {recorded.dtype}, or pass x.view(recorded.dtype) to "
            "reinterpret its bytes"
        )
    if recorded._offset or replacement._offset or recorded.nbytes != replacement.nbytes:
        return "they must have one size, and begin where their allocations do"
    if not (is_bytes or _indexing.regroups(recorded.shape, replacement.shape)):
        return "the shapes differ: transpose or reshape it"
    return None


@contextlib.contextmanager
def record(device: Device) -> abc.Iterator[Graph]:
    if (other := recording.get()) is not None and other._is_open:
        raise errors.InvalidArgument("another graph is being recorded")
    graph = Graph(device)
    try:
        recording.set(graph)
        yield graph
        graph._is_open = False  # Here too, since Ctrl-C can cut the next lines short.
    finally:
        graph._is_open = False
        recording.set(None)
    request = _wire.number(2, device._timeline.device) + b"".join(graph._nodes)
    graph._handle, _ = Handle.create(device, "graph", "CreateGraph", request)
    graph._encoded_bytes = len(request)
    graph._nodes.clear()
    graph._operands.clear()
