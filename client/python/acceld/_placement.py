"""Choosing among several daemons."""

from __future__ import annotations

import contextlib
import math
import queue
import random
import time
from typing import Any

from acceld import errors
from acceld._connection import Connection, encode_request
from acceld._endpoint import Endpoint

_TIMEOUT = 10.0
# The first offer leaves the others this long, so that a host that is down costs little.
_GRACE = 0.5


def offers(nodes: list[Endpoint], needs: dict[str, Any]) -> list[tuple[Endpoint, str]]:
    """Those that have room for `needs`, a FindRoomRequest, with their devices. Best first."""
    request = encode_request("FindRoom", needs)
    ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
    rooms: list[tuple[Endpoint, Any]] = []
    refusals: list[tuple[Endpoint, errors.Error]] = []
    with contextlib.ExitStack() as stack:
        asked = {}
        for node in nodes:
            method = stack.enter_context(contextlib.closing(Connection(node))).method("FindRoom")
            call = method.future(request, metadata=node.metadata, timeout=_TIMEOUT)
            asked[call] = node
            call.add_done_callback(ended.put)
        cutoff = math.inf
        while asked and time.monotonic() <= cutoff:
            # In short waits, which Ctrl-C can interrupt on every system.
            with contextlib.suppress(queue.Empty):
                call = ended.get(timeout=0.05)
                node = asked.pop(call)
                if call.exception() is None:
                    rooms.append((node, call.result()))
                    cutoff = min(cutoff, time.monotonic() + _GRACE)
                else:
                    refusals.append((node, errors.from_call(call.exception(), node.address)))
    if not rooms:
        raise _summary(refusals)
    # So that clients which start together spread over equal daemons, whatever their seeds.
    random.SystemRandom().shuffle(rooms)
    rooms.sort(key=lambda each: (each[1].rank, -each[1].free_bytes))
    return [(node, room.device) for node, room in rooms]


def _summary(refusals: list[tuple[Endpoint, errors.Error]]) -> errors.Error:
    """It has each one's message, and the most telling type."""
    telling = min(
        (error for _, error in refusals),
        key=lambda error: (
            isinstance(error, errors.Unavailable | errors.Timeout),
            not isinstance(error, errors.OutOfMemory),
        ),
    )
    if len(refusals) == 1:
        return telling
    reasons = "; ".join(f"{node.address}: {error}" for node, error in refusals)
    return type(telling)(f"no daemon will do: {reasons}", telling.detail)
