"""Operations that are recorded and checked once, and then run with one command."""

from __future__ import annotations

import contextlib
import operator
from collections import abc
from typing import TYPE_CHECKING, Any, NoReturn

from acceld import _wire, errors, timings
from acceld._data import _elements, _shapes
from acceld._session import _usage
from acceld._session._handle import Handle
from acceld._session._usage import Check, Effects, Span, Usage
from acceld.arrays import checks, evaluation, hazards, scopes, views
from acceld.arrays.array import Array
from acceld.arrays.places import Place
from acceld.images import Image
from acceld.queues import Queue
from acceld.sync import After, SyncPoint, listed

if TYPE_CHECKING:
    from acceld.devices import Device


class Node(SyncPoint):
    """What an operation returns while it is being recorded: its place in the graph."""

    __slots__ = ("_launch", "_recording")

    def __init__(self, device: Device, index: int, token: object, launch: Any) -> None:
        super().__init__(device, index)
        self._recording = token
        # The kernel, its arguments and its effects, or None.
        self._launch = launch

    def _point(self) -> NoReturn:
        raise errors.InvalidArgument(
            "a recorded operation does not run: wait for the graph's replay"
        )


class Graph(scopes.Scope):
    """From `Device.record`. It never changes, and keeps its arrays and kernels, even if freed."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._token = object()
        self._nodes: list[tuple[int, bytes]] = []
        self._operands: list[object] = []
        self._handle: Handle | None = None
        self._encoded_bytes = 0
        # As in `Effects`, for a whole replay. They do not keep the buffers.
        self._reads: list[Span] = []
        self._writes: list[Span] = []
        self._replaced: list[Span] = []
        self._checks: list[Check] = []
        self._noted: set[tuple[int, Usage, int, int]] = set()

    def replay(
        self,
        *,
        arrays: abc.Iterable[tuple[Array | Image, Array | Image]] = (),
        arguments: abc.Mapping[tuple[SyncPoint, int], Any] | None = None,
        queue: Queue | None = None,
        after: After = None,
        timed: bool = False,
        time_limit: float | None = None,
    ) -> SyncPoint:
        """Runs the nodes in order, as one operation. Patches hold for this replay only.

        `arrays=[(x, x2)]` puts `x2` wherever the graph has `x` or a view of it. Both must have
        one shape and type, and begin where their allocations do. So it is for images.
        `arguments={(node, 2): 0.5}` changes a launch's third argument.
        """
        queue = self.device if queue is None else queue
        pairs = [self._array_patch(recorded, replacement) for recorded, replacement in arrays]
        patches = [_wire.buffer_patch(old.buffer.id, new.buffer.id) for old, new in pairs]
        spans = [self._reads, self._writes, self._replaced]
        if pairs or arguments:
            swapped = {old.usage: new.usage for old, new in pairs}
            spans = [
                [Span(swapped[x.usage], x.start, x.end) if x.usage in swapped else x for x in each]
                for each in spans
            ]
            for place, value in (arguments or {}).items():
                patches.append(self._argument_patch(*place, value, spans[0], spans[1]))
        body = self._identity(queue.device) + b"".join(patches)
        # The daemon limits how much of their graphs one batch's replays touch.
        implied_bytes = self._encoded_bytes // (1 if patches else 16)
        effects = (spans[0], spans[1], spans[2], ())
        point = queue._submit(
            _wire.REPLAY, body, after, (pairs, effects), effects, timed, time_limit, implied_bytes
        )
        if self._checks:
            # The next replay overwrites the graph's own.
            checks.mark([*spans[1], *spans[2]], checks.join(queue, self._checks))
        return point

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
        hazards.before_benchmark(self.device, (self._reads, self._writes, self._replaced, ()))
        return timings.measure(
            self.device,
            _wire.REPLAY,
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
        return _wire.target_id(self._handle.id_in(device))

    def _array_patch(
        self, recorded: Array | Image, replacement: Array | Image
    ) -> tuple[Place, Place]:
        if isinstance(recorded, Image) and isinstance(replacement, Image):
            if recorded._description() != replacement._description():
                raise errors.InvalidArgument(
                    f"{replacement!r} cannot replace {recorded!r}: they must be alike"
                )
            return recorded._encode(self.device)[1], replacement._encode(self.device)[1]
        if isinstance(recorded, Array) and isinstance(replacement, Array):
            old, new = (each._placed(self.device, True) for each in (recorded, replacement))
            if (fault := _fault_of_patch(old, new)) is None:
                old.buffer.id_in(self.device)
                new.buffer.id_in(self.device)
                return old, new
        else:
            fault = "both must be on the device"
        raise errors.InvalidArgument(
            f"{views.describe(replacement)} cannot replace {views.describe(recorded)}: {fault}"
        )

    def _argument_patch(
        self, node: SyncPoint, position: int, value: Any, reads: list[Span], writes: list[Span]
    ) -> bytes:
        if not isinstance(node, Node) or node._recording is not self._token or node._launch is None:
            raise errors.InvalidArgument(f"{node!r} is not a launch in this graph")
        kernel, recorded, _ = node._launch
        if not 0 <= position < len(recorded):
            raise errors.InvalidArgument(
                f"the launch has no argument {position}; it has {len(recorded)}"
            )
        patched = [*recorded[:position], value, *recorded[position + 1 :]]
        argument = kernel._encoder.encode(patched, reads, writes)[position]
        return _wire.argument_patch(node._value, position, argument)

    def _add(
        self, kind: int, body: bytes, after: After, operands: object, effects: Effects
    ) -> Node:
        # Nodes run in order anyway, so waiting for an earlier one asks for nothing.
        foreign = (
            point
            for point in listed(after)
            if getattr(point, "_recording", None) is not self._token
        )
        if kind not in _wire.GRAPH_NODES or any(foreign):
            raise errors.InvalidArgument(
                "a graph takes no barriers, replays, recoveries or waits; give waits to its replay"
            )
        for span in (*effects[1], *effects[2]):
            if span.usage.readers:
                evaluation.flush(span.usage, self)
        self._note(effects)
        self._operands.append(operands)
        self._nodes.append((kind, body))
        launch = operands if kind == _wire.LAUNCH else None
        return Node(self.device, len(self._nodes) - 1, self._token, launch)

    def _note(self, effects: Effects) -> None:
        """What an earlier node has replaced is not an input of the graph."""
        lists = (self._reads, self._writes, self._replaced)
        for kind, spans in enumerate(effects[:3]):
            for span in spans:
                where = (span.usage, span.start, span.end)
                if self._noted.isdisjoint([(kind, *where), (2, *where)]):
                    self._noted.add((kind, *where))
                    lists[kind].append(Span(*where))
        self._checks += effects[3]

    def _record_expressions(self) -> None:
        """Those that were written in the recording, and that an array still holds."""
        for node in sorted(_usage.living(self._expressions), key=operator.attrgetter("serial")):
            if evaluation.is_held(node) and not node.outcomes:
                evaluation.compute_or_fail(node)


def _fault_of_patch(recorded: Place, replacement: Place) -> str | None:
    if not (recorded.argument and replacement.argument):
        return "a view with gaps or in another order must be copied to an array first"
    # The graph's operations were checked against the recorded array, so it sets the type.
    is_bytes = _elements.is_bytes(replacement)
    if recorded.dtype != replacement.dtype and not is_bytes:
        return (
            f"make it with the type {recorded.dtype}, or pass x.view(recorded.dtype) to "
            "reinterpret its bytes"
        )
    if recorded.start or replacement.start or recorded.end != replacement.end:
        return "they must have one size, and begin where their allocations do"
    if not (is_bytes or _shapes.regroups(recorded.shape, replacement.shape)):
        return "the shapes differ: transpose or reshape it"
    return None


@contextlib.contextmanager
def record(device: Device) -> abc.Iterator[Graph]:
    scopes.refuse_while_tracing("record a graph")
    if (other := scopes.current.get()) is not None and other._is_open:
        raise errors.InvalidArgument("another graph is being recorded")
    graph = Graph(device)
    try:
        scopes.current.set(graph)
        yield graph
        graph._record_expressions()
        graph._is_open = False  # Here too, since Ctrl-C can cut the next lines short.
    finally:
        graph._is_open = False
        scopes.current.set(None)
    request = _wire.create_graph(device._timeline.device, graph._nodes)
    graph._handle, _ = Handle.create(device, "graph", "CreateGraph", request)
    graph._encoded_bytes = len(request)
    graph._nodes.clear()
    graph._operands.clear()
    graph._noted.clear()
