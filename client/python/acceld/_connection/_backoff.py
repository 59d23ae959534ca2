"""The pauses between tries after a broken connection."""

from __future__ import annotations

from acceld._util._countdown import SLICE_SECONDS, Countdown


class Backoff:
    """For one break. The pauses are short at first, since most breaks are."""

    def __init__(self, timeout: float) -> None:
        self.has_run_out = Countdown(timeout).has_run_out
        self._total = 0.0

    def next(self) -> float:
        pause = min(max(self._total, 0.001), SLICE_SECONDS)
        self._total += pause
        return pause
