"""Raises KeyboardInterrupt at a chosen bytecode instruction, as a signal handler might."""

import contextlib
import itertools
import os
import sys
import threading

_TESTS = os.path.dirname(__file__)
_EVENT = sys.monitoring.events.INSTRUCTION


class _Plan(threading.local):
    # Instructions that this thread may still run, or None.
    left = None
    again = False
    fired = False
    # Runs in place of the interrupt.
    handler = None


_plan = _Plan()


def _on_instruction(code, _offset):
    if code.co_filename.startswith(_TESTS):
        return sys.monitoring.DISABLE
    if _plan.left is not None:
        _plan.left -= 1
        if _plan.left < 0:
            _plan.fired = True
            _plan.left = 0 if _plan.again else None
            if _plan.handler is None:
                raise KeyboardInterrupt
            _plan.handler()
    return None


@contextlib.contextmanager
def interruptible():
    """Lets `interrupted` work. It slows all threads down."""
    tool = next(each for each in range(6) if sys.monitoring.get_tool(each) is None)
    sys.monitoring.use_tool_id(tool, "interrupts")
    sys.monitoring.register_callback(tool, _EVENT, _on_instruction)
    sys.monitoring.set_events(tool, _EVENT)
    try:
        yield
    finally:
        sys.monitoring.set_events(tool, 0)
        sys.monitoring.free_tool_id(tool)


def interrupted(action, instruction, again=False):
    """Runs `action`, and returns the KeyboardInterrupt that ended it, or None.

    Instructions of the tests' own code do not count. With `again`, every later one raises too, so
    that no clean-up can run.
    """
    _plan.fired, _plan.again, _plan.left = False, again, instruction
    try:
        action()
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        _plan.left = None
    assert not _plan.fired, "the interrupt was swallowed"
    return None


def handled(action, instruction, handler):
    """Runs `action`, with `handler` before that instruction. Returns whether it got that far."""
    _plan.fired, _plan.again, _plan.left, _plan.handler = False, False, instruction, handler
    try:
        action()
    finally:
        _plan.left = _plan.handler = None
    return _plan.fired


def at_each_instruction(action, again=False, step=1):
    """Interrupts `action` at one instruction after the other, and yields after each run.

    It yields whether that run was interrupted, and keeps the traceback meanwhile, as a notebook
    does. Runs differ in length, so it goes on until several in a row have got to their end.
    """
    whole_runs = 0
    with interruptible():
        for instruction in itertools.count(step=step):
            interrupt = interrupted(action, instruction, again)
            yield interrupt is not None
            whole_runs = whole_runs + 1 if interrupt is None else 0
            if whole_runs == 5:
                assert instruction > 5 * step
                return
            interrupt = None
