"""Trying a call again, after a broken connection or when the daemon had no slot for it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from acceld import errors
from acceld._connection._backoff import Backoff
from acceld._connection._channels import Metadata
from acceld._connection._connection import Requests, decode_response
from acceld._connection._outage import SessionCountdown
from acceld._session import _call_slots
from acceld._util._background import Job

if TYPE_CHECKING:
    from acceld._session._impl import SessionImpl

_Result = TypeVar("_Result")


class Retries:
    """For one call, on one of the library's threads. Without a job, nothing cancels it."""

    def __init__(
        self,
        session: SessionImpl,
        job: Job[Any] | None,
        evicts: bool = False,
        persists: bool = False,
        countdown: SessionCountdown | None = None,
    ) -> None:
        """It takes the slot of a stalled call if it `evicts`, or while the session has a gate.

        If it `persists`, it goes on for as long as the session. `countdown` is the call's timeout.
        """
        self._session = session
        self._job = job
        self._evicts = evicts
        self._persists = persists
        self._countdown = countdown
        self._backoff: Backoff | None = None
        self._has_met_restart = False
        self._active: _call_slots.ActiveCall | None = None

    def note_activity(self) -> None:
        if (active := self._active) is not None:
            active.progressed_at = time.monotonic()

    def note_progress(self) -> None:
        """A try got part of the way, which restarts the reconnect timeout."""
        self._backoff = None
        self.note_activity()

    def run(self, attempt: Callable[[], _Result]) -> _Result:
        slots = self._session.slots
        was_evicted, refused_at = False, None
        while True:
            self._active = None
            if self._job is not None and not self._job.is_wanted:
                raise errors.Error("the call was cancelled")
            try:
                result = attempt()
            except errors.Error as error:
                if self._active is not None and self._active.is_evicted:
                    was_evicted, refused_at = True, None
                    slots.wait(was_evicted)
                elif _call_slots.is_refusal(error):
                    refused_at = refused_at or time.monotonic()
                    self._free_a_slot(time.monotonic() - refused_at)
                    slots.wait(was_evicted)
                elif not self._back_off(error):
                    raise
            else:
                slots.note_freed()
                return result
            self._session.stream.check()

    def responses(
        self,
        name: str,
        requests: Requests,
        metadata: Metadata,
        channel: int = 0,
        is_evictable: bool = True,
        answers_once: bool = False,
    ) -> Iterator[bytes]:
        """Makes a call that can be cancelled."""
        connection = self._session.connection
        call = connection.start(name, requests, metadata, channel, answers_once)
        with self.cancellable(call.cancel, is_evictable):
            yield from connection.responses(call)

    @contextlib.contextmanager
    def cancellable(
        self, cancel: Callable[[], object], is_evictable: bool = True
    ) -> Iterator[None]:
        """Around a call that has begun. It is cancelled with the job, and at the end."""
        active_calls = self._session.slots.active_calls
        on_cancel = set() if self._job is None else self._job.on_cancel
        active = self._active = _call_slots.ActiveCall(cancel)
        on_cancel.add(cancel)
        if is_evictable:
            active_calls.add(active)
        try:
            if self._job is not None and not self._job.is_wanted:
                cancel()
            yield
        finally:
            active_calls.discard(active)
            on_cancel.discard(cancel)
            cancel()

    def ask(
        self,
        name: str,
        requests: Requests,
        metadata: Metadata,
        channel: int = 0,
        is_evictable: bool = True,
    ) -> Any:
        """As `responses`, for a call that has one."""
        responses = self.responses(
            name, requests, metadata, channel, is_evictable, answers_once=True
        )
        return decode_response(name, b"".join(responses))

    def _free_a_slot(self, waited: float) -> None:
        if waited >= _call_slots.STALL_SECONDS and (
            self._evicts or self._session.stream.has_open_gate
        ):
            self._session.slots.evict_stalled()

    def _back_off(self, error: errors.Error) -> bool:
        """Whether to try again."""
        outage = self._session.stream.outage
        if not (isinstance(error, errors.ConnectionBroken) or (error.retryable and outage.error)):
            return False
        outage.note_interruption(error)
        if error.detail.restarting:
            if self._countdown is not None:
                self._countdown.start_again()
            if not self._has_met_restart:
                self._has_met_restart, self._backoff = True, None
        if outage.error is not None:
            self._await_stream()
            self._has_met_restart, self._backoff = False, None
            return True
        seconds = outage.final_seconds if self._persists else outage.wait_seconds
        self._backoff = self._backoff or Backoff(seconds)
        if self._backoff.has_run_out():
            return False
        time.sleep(self._backoff.next())
        return True

    def _await_stream(self) -> None:
        """The stream's thread does the trying, for all calls."""
        stream = self._session.stream
        countdown = SessionCountdown(stream.outage, None)
        while stream.outage.error is not None and (self._job is None or self._job.is_wanted):
            stream.check()
            if not self._persists:
                countdown.has_run_out()
            stream.outage.await_end()
