"""How long an operation takes on its device."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from acceld import _wire
from acceld._data import _host
from acceld._stream import _callers
from acceld.sync import duration_of
from acceld.v1 import timing_pb2

if TYPE_CHECKING:
    from acceld.devices import Device


@dataclass(frozen=True)
class Timings:
    """What a benchmark measured, in seconds of the device's own clock."""

    median: float
    runs: tuple[float, ...] = field(repr=False)
    """Each run's time, in order."""
    exclusive: bool
    """Whether other sessions' work was kept off the hardware throughout."""


def measure(
    device: Device, kind: int, body: bytes, time_limit: float | None, **options: Any
) -> Timings:
    """`options` are further fields of a BenchmarkRequest."""
    request = _host.message(
        timing_pb2.BenchmarkRequest,
        device=device._timeline.device,
        caller=_callers.current.number,
        time_limit=None if time_limit is None else duration_of(time_limit),
        **options,
    )
    result = device._session_impl.call("Benchmark", request + _wire.benchmarked(kind, body))
    runs = tuple(nanos / 1e9 for nanos in result.run_nanos)
    return Timings(result.median_nanos / 1e9, runs, result.exclusive)
