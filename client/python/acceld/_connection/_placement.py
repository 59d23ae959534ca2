"""Choosing among several daemons. For the library's threads."""

from __future__ import annotations

import contextlib
import functools
import math
import queue
import random
import time
from typing import Any

from acceld import errors
from acceld._connection._connection import Connection
from acceld._connection._endpoint import Endpoint
from acceld._util._background import start_thread

_TIMEOUT = 10.0
# The first offer leaves the others this long, so that a host that is down costs little.
_GRACE = 0.5


def offers(nodes: list[Endpoint], request: bytes) -> list[tuple[Endpoint, str]]:
    """Those that satisfy a FindRoomRequest, with their devices. Best first."""
    answers: queue.SimpleQueue[tuple[Endpoint, Any]] = queue.SimpleQueue()
    found: list[tuple[Endpoint, Any]] = []
    refusals: dict[Endpoint, errors.Error] = {}

    def ask(connection: Connection) -> None:
        node = connection.endpoint
        try:
            answers.put((node, connection.ask("FindRoom", request, node.metadata, _TIMEOUT)))
        except errors.Error as error:
            answers.put((node, errors.fresh(error)))

    with contextlib.ExitStack() as stack, contextlib.suppress(queue.Empty):
        for node in nodes:
            connection = stack.enter_context(contextlib.closing(Connection(node)))
            start_thread("placement", functools.partial(ask, connection))
        cutoff = math.inf
        for _ in nodes:
            node, answer = answers.get(timeout=max(cutoff - time.monotonic(), 0) if found else None)
            if isinstance(answer, errors.Error):
                refusals[node] = answer
            else:
                found.append((node, answer))
                cutoff = min(cutoff, time.monotonic() + _GRACE)
    if not found:
        raise _summary([(node, refusals[node]) for node in nodes])
    # So that clients which start together spread over equal daemons, whatever their seeds.
    random.SystemRandom().shuffle(found)
    found.sort(key=lambda each: (each[1].rank, -each[1].free_bytes))
    return [(node, offer.device) for node, offer in found]


def _summary(refusals: list[tuple[Endpoint, errors.Error]]) -> errors.Error:
    """It has each one's message, and the type of the first of the most informative."""
    best = min(
        (error for _, error in refusals),
        key=lambda error: (
            isinstance(error, errors.Unavailable | errors.Timeout),
            not isinstance(error, errors.OutOfMemory),
        ),
    )
    if len(refusals) == 1:
        return best
    reasons = "; ".join(f"{node.address}: {error}" for node, error in refusals)
    return type(best)(f"no daemon will do: {reasons}", best.detail)
