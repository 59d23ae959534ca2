"""Trying again after a broken connection."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable
from typing import TypeVar

from acceld import errors
from acceld._connection import Metadata

_Result = TypeVar("_Result")


class Backoff:
    """The pauses between tries: short at first, since most breaks are."""

    def __init__(self) -> None:
        self.total = 0.0

    def next(self) -> float:
        pause = min(max(self.total, 0.001), 0.1)
        self.total += pause
        return pause


class Retries:
    """For one call. `check` runs between tries, and raises to end them."""

    def __init__(self, patience: float, check: Callable[[], None]) -> None:
        self._patience = patience
        self._check = check
        self._backoff = Backoff()

    def progressed(self) -> None:
        """A try got part of the way, which renews the patience."""
        self._backoff = Backoff()

    def run(
        self, attempt: Callable[[Metadata, float | None], _Result], timeout: float | None = None
    ) -> _Result:
        """Calls `attempt` with a retry key, which stays the same, and the time that is left."""
        key = (("acceld-retry-key", secrets.token_hex(12)),)
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            try:
                return attempt(key, None if deadline is None else deadline - time.monotonic())
            except errors.ConnectionBroken:
                # Only the pauses count, as a call may have been at work for long before its break.
                if self._backoff.total >= self._patience:
                    raise
                pause = self._backoff.next()
                if deadline is not None and time.monotonic() + pause >= deadline:
                    raise
            time.sleep(pause)
            self._check()
