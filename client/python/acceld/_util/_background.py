"""Work that the library's threads do for a waiting thread, out of the reach of Ctrl-C."""

from __future__ import annotations

import _thread
import itertools
import queue
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Generic, NoReturn, TypeVar

from acceld import errors
from acceld._util._countdown import FOR_EVER, Countdown

_Result = TypeVar("_Result")

_IDLE_SECONDS = 10.0
_NO_MESSAGE: tuple[str, Any] = ("none", None)


def start_thread(name: str, run: Callable[[], object]) -> None:
    """Not for the user's thread: `Thread.start` takes locks."""
    threading.Thread(target=run, name=f"acceld-{name}", daemon=True).start()


def can_start_threads() -> bool:
    """Python 3.12.0 to 3.12.2 start none once the main thread has ended."""
    if not threading.main_thread().is_alive():
        try:
            start_thread("probe", lambda: None)
        except RuntimeError:
            return False
    return True


class Pool:
    """Runs every task at once. One thread is kept idle, and starts another when it gets a task."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self.start = self._tasks.put
        self.closed = False
        self._lock = threading.Lock()
        self._idle = 1
        start_thread("call", self._serve)

    def close(self) -> None:
        self.closed = True
        self._tasks.put(None)

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        try:
            task = self._tasks.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            with self._lock:
                is_last = self._idle == 1
                self._idle -= not is_last
            return is_last
        if task is None:
            self._tasks.put(None)
            return False
        with self._lock:
            if self._idle > 1:
                self._idle -= 1
            else:
                try:
                    start_thread("call", self._serve)
                except RuntimeError:  # Further tasks must wait for this one.
                    self._idle -= 1
        task()
        with self._lock:
            self._idle += 1
        return True


class _WaitToken(itertools.repeat):  # type: ignore[type-arg]
    """What a waiting thread loops over. Only that loop holds it, so the interpreter drops it as the
    loop is left, in whatever way. A `finally` could be cut short by a second Ctrl-C.
    """


class _CancelOnLeave(weakref.ref):  # type: ignore[type-arg]
    """Refers to a `_WaitToken`. Once that has gone, it is a task that cancels the job."""

    job: Job[Any] | None = None

    @property
    def has_left(self) -> bool:
        return super().__call__() is None

    def __call__(self) -> None:
        if (job := self.job) is not None:
            self.job = None
            job._give_up()


class Job(Generic[_Result]):
    """`work` runs in the background, and is cancelled if the waiting thread leaves."""

    def __init__(self, work: Callable[[Job[_Result]], _Result], grace: float = 0) -> None:
        """Work that is abandoned has `grace` seconds to end by itself."""
        self._work = work
        self._grace = grace
        self._token_ref: _CancelOnLeave | None = None
        self._cancelled = False
        self._finished: queue.SimpleQueue[None] = queue.SimpleQueue()
        # What to do on the waiting thread, or how the work has ended.
        self._messages: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self.on_cancel: set[Callable[[], object]] = set()

    @property
    def is_wanted(self) -> bool:
        token_ref = self._token_ref
        return not (self._cancelled or token_ref is None or token_ref.has_left)

    def cancel(self) -> None:
        self._cancelled = True
        for stop in self.on_cancel.copy():
            stop()

    def post(self, step: Callable[[], object]) -> None:
        """Has the waiting thread take `step`, unless it leaves first."""
        self._messages.put(("step", step))

    def wait(
        self,
        start: Callable[[Any], object],
        fail: Callable[[errors.Error], NoReturn],
        tick: Callable[[], object],
        countdown: Countdown,
    ) -> _Result:
        """`start` is a built-in that has a task run, and `fail` raises the work's error. `tick` is
        called between waits, which `countdown` limits, and may raise to give up.
        """
        started = False
        for _ in self._new_token(start):
            if not started:
                started = True
                start(self._run)
            kind, content = countdown.take(self._messages) or _NO_MESSAGE
            if kind == "result":
                result: _Result = content
                return result
            if kind == "error":
                fail(content)
            if kind == "exception":
                raise content
            if kind == "step":
                content()
            tick()
        raise AssertionError("unreachable")

    def _new_token(self, start: Callable[[Any], object]) -> Iterator[None]:
        token = _WaitToken(None)
        self._token_ref = _CancelOnLeave(token, start)
        self._token_ref.job = self
        return token

    def _run(self) -> None:
        # This thread must not hold the result, or that could not be freed as soon as it is dropped.
        self._messages.put(self._outcome())

    def _outcome(self) -> tuple[str, Any]:
        try:
            return "result", self._work(self)
        except errors.Error as error:
            return "error", errors.fresh(error)
        except BaseException as exception:
            return "exception", exception
        finally:
            self._token_ref = None
            del self._work
            self._finished.put(None)

    def _give_up(self) -> None:
        try:
            self._finished.get(timeout=self._grace)
        except queue.Empty:
            self.cancel()


def _no_thread(reason: str) -> errors.Error:
    return errors.Unavailable(f"cannot open a session: {reason}; open it earlier")


def run_alone(work: Callable[[], _Result]) -> _Result:
    """Where there is no pool yet. The work goes on to its end, even if it is abandoned."""
    outcomes: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def outcome() -> tuple[Any, BaseException | None]:
        try:
            return work(), None
        except BaseException as exception:
            return None, exception

    def start() -> None:
        try:
            start_thread("connect", lambda: outcomes.put(outcome()))
        except RuntimeError as exception:
            outcomes.put((None, exception))

    if sys.is_finalizing():
        raise _no_thread("the interpreter is shutting down")
    try:
        _thread.start_new_thread(start, ())  # This way of starting a thread takes no lock.
    except RuntimeError as exception:
        if sys.version_info[:2] != (3, 12) or threading.main_thread().is_alive():
            raise
        raise _no_thread(f"{exception}, before Python 3.12.3") from None
    while (ended := FOR_EVER.take(outcomes)) is None:
        pass
    if ended[1] is not None:
        raise ended[1]
    result: _Result = ended[0]
    return result
