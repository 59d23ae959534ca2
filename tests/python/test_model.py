"""Threads, bad commands, interrupts and cut connections, at random, against a model.

No read may give a wrong word without an error, and no independent work may fail. For a longer run,
set $ACCELD_MODEL_ROUNDS, and $ACCELD_MODEL_SEED for the first round's seed.
"""

import contextlib
import dataclasses
import functools
import gc
import os
import random
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import acceld
import numpy as np
import pytest
from cutting_proxy import CuttingProxy
from failure_model import WORDS, Model, Outcome, Word
from interrupts import interrupted, interruptible

THREADS = 3
STEPS = 120
ONE = {"grid": 1, "block": 1}
SCRIPT = "add(buffer) increment\nfail(buffer) fail"


class Site:
    """A device, with the queues and kernels that all threads share."""

    def __init__(self, device):
        self.device = device
        self.queues = [device, device.queue()]
        program = device.compile(SCRIPT, "dummy")
        self.add, self.fail = program.kernel("add"), program.kernel("fail")


@dataclasses.dataclass
class View:
    name: str
    site: Site
    array: acceld.Array
    words: list[Word]

    def part(self, start, length):
        span = slice(start, start + length)
        name = f"{self.name}[{start}:{start + length}]"
        return View(name, self.site, self.array[span], self.words[span])

    def values(self):
        return [word.value for word in self.words]

    def store(self, values):
        for word, value in zip(self.words, values, strict=True):
            word.value = value

    def increment(self):
        self.words[0].value = None if self.words[0].value is None else self.words[0].value + 1


@dataclasses.dataclass
class Operation:
    site: Site
    # It takes the queue and the waits.
    submit: Callable
    apply: Callable = lambda: None
    reads: Sequence[View] = ()
    modifies: Sequence[View] = ()
    overwrites: Sequence[View] = ()
    fails: bool = False
    is_refused: bool = False
    # Causes that it needs, and that have failed.
    needs: frozenset = frozenset()


def words_of(*groups):
    return [word for views in groups for view in views for word in view.words]


def matches(found, expected):
    return all(want in (None, got) for got, want in zip(found, expected, strict=True))


class User:
    """One thread, with arrays of its own."""

    def __init__(self, session, sites, seed):
        self.session, self.sites = session, sites
        self.dice, self.model, self.log = random.Random(seed), Model(), [f"seed {seed}"]
        self.arrays = [
            View(f"{'ab'[s]}{n}", site, site.device.zeros(WORDS, np.uint32), self.new_words())
            for s, site in enumerate(sites)
            for n in range(4)
        ]
        # Each point with the causes that it may have failed for. Without any it has succeeded.
        self.points = []
        self.queue = None

    @staticmethod
    def new_words():
        return [Word() for _ in range(WORDS)]

    def run(self, finish):
        operations = {self.fill: 4, self.copy: 5, self.add: 5, self.graph: 1, self.recover: 1}
        operations |= {self.failing: 1, self.refused: 1, self.unallocated: 0.5}
        others = {self.read: 6, self.write: 2, self.wait: 2, self.synchronize: 0.5}
        weights = operations | others
        try:
            for step in self.dice.choices(list(weights), list(weights.values()), k=STEPS):
                self.log.append(step.__name__)
                self.submit(step()) if step in operations else step()
            self.synchronize()
            for point, causes in self.points:
                self.check_point(point, causes)
            for view in self.arrays:
                for start in range(WORDS):
                    self.read(view.part(start, 1))
        except BaseException as error:
            error.add_note("\n".join(self.log))
            raise
        finally:
            # A thread that had ended would leave its errors to the others.
            finish.wait()

    def views(self, count, site=None):
        """Equally long parts of different arrays."""
        length = self.dice.randint(1, 3)
        arrays = [each for each in self.arrays if site in (None, each.site)]
        views = [
            each.part(self.dice.randint(0, WORDS - length), length)
            for each in self.dice.sample(arrays, count)
        ]
        self.log[-1] += " " + " ".join(view.name for view in views)
        return views

    def new_values(self, view):
        return [self.dice.randrange(1 << 30) for _ in view.words]

    def error_of(self, action):
        """The cause of the error that `action` raises, or None."""
        try:
            action()
        except acceld.Error as error:
            self.log[-1] += f" !{(cause := self.model.tell(error))}"
            return cause
        return None

    def maybe_interrupted(self, action):
        """Returns whether it was."""
        if self.dice.random() > 0.2:
            action()
            return False
        was = interrupted(action, self.dice.randrange(700), again=self.dice.random() < 0.5)
        self.log[-1] += " interrupted" * bool(was)
        return bool(was)

    def fill(self):
        (x,) = self.views(1)
        values = self.new_values(x)
        if self.dice.random() < 0.5:
            values = values[:1] * len(values)

        def submit(queue, after):
            if len(set(values)) == 1:
                return queue.fill(x.array, values[0], after=after)
            return queue.update(x.array, values, after=after)

        return Operation(x.site, submit, lambda: x.store(values), overwrites=[x])

    def copy(self):
        x, y = self.views(2)
        return Operation(
            self.dice.choice([x, y]).site,
            lambda queue, after: queue.copy(x.array, y.array, after=after),
            lambda: y.store(x.values()),
            reads=[x],
            overwrites=[y],
        )

    def launch(self, kernel, block=1, **fields):
        (x,) = self.views(1)

        def submit(queue, after):
            return getattr(x.site, kernel)(x.array, grid=1, block=block, queue=queue, after=after)

        return Operation(x.site, submit, x.increment, modifies=[x], **fields)

    def add(self):
        return self.launch("add")

    def failing(self):
        return dataclasses.replace(self.launch("fail", fails=True), apply=lambda: None)

    def refused(self):
        return self.launch("add", block=1 << 20, is_refused=True)

    def recover(self):
        (x,) = self.views(1)
        return Operation(
            x.site, lambda queue, after: queue.recover(x.array, after=after), overwrites=[x]
        )

    def unallocated(self):
        (y,) = self.views(1)
        x = y.site.device.empty(1 << 50, np.uint32, wait=False)[: len(y.words)]
        self.model.add_cause(cause := (x._buffer.id, 0), is_certain=True)
        return Operation(
            y.site,
            lambda queue, after: queue.copy(x, y.array, after=after),
            overwrites=[y],
            needs=frozenset([cause]),
        )

    def graph(self):
        site, fails = self.dice.choice(self.sites), self.dice.random() < 0.3
        counter, x, y, victim = self.views(4, site)
        self.log[-1] += " failing" * fails
        with site.device.record() as graph:
            site.add(counter.array, **ONE)
            if fails:
                site.fail(victim.array, **ONE)
            site.device.copy(x.array, y.array)

        def apply():
            counter.increment()
            y.store(x.values())
            for view in (counter, y) * fails:
                view.store([None] * len(view.words))

        return Operation(
            site,
            lambda queue, after: graph.replay(queue=queue, after=after),
            apply,
            reads=[x],
            modifies=[counter, victim] if fails else [counter],
            overwrites=[y],
            fails=fails,
        )

    def order_on(self, queue):
        """The waits that put an operation after the last one, and the causes that they pass on."""
        if not self.points or queue is self.queue:
            return [], frozenset()
        point, causes = self.points[-1]
        if self.dice.random() < (0.8 if causes else 0.2):
            self.check_point(point, causes)
            return [], frozenset()
        self.log[-1] += f" after {point}"
        return [point], causes

    def submit(self, operation):
        queue = self.dice.choice(operation.site.queues)
        after, needs = self.order_on(queue)
        needs |= operation.needs
        taken = words_of(operation.reads, operation.modifies)
        outputs = words_of(operation.modifies, operation.overwrites)
        is_plain = not (needs or operation.fails or operation.is_refused)
        is_plain &= not any(word.marks for word in taken + outputs)
        if is_plain and self.dice.random() < 0.3:
            return self.submit_interruptibly(operation, queue, after)
        outcome = self.model.predict(words_of(operation.reads), words_of(operation.modifies))
        if self.dice.random() < 0.1 and not operation.is_refused:
            point, needs = self.submit_behind_gate(operation, queue, after, needs)
        else:
            point = operation.submit(queue, after)
        self.log[-1] += f" = {point} {outcome.name}"
        timeline, value = point._point()
        own = frozenset([(timeline.id, value)] * (operation.fails or operation.is_refused))
        inherited = needs.union(*(word.marks for word in taken))
        outcome = Outcome.SKIPPED if needs else outcome
        for cause in own:
            self.model.add_cause(cause, is_certain=outcome == Outcome.RUNS and not inherited)
        if operation.is_refused:
            self.model.mark(outputs, own, is_refusal=True)
            causes = own | inherited
        else:
            causes = self.settle(operation, point, outcome, own, inherited)
        self.points.append((point, causes))
        self.queue = queue
        return None

    def settle(self, operation, point, outcome, own, inherited):
        """Updates the model, and returns the causes that the point may have failed for."""
        outputs = words_of(operation.modifies, operation.overwrites)
        if outcome == Outcome.EITHER:
            cause = self.error_of(lambda: point.wait(60))
            outcome = Outcome.RUNS if cause is None or cause in own else Outcome.SKIPPED
        if outcome == Outcome.SKIPPED:
            self.model.mark(outputs, inherited)
            return inherited
        operation.apply()
        self.model.clear(words_of(operation.reads))
        self.model.mark(outputs, own, replaces=True)
        return own

    def submit_behind_gate(self, operation, queue, after, needs):
        gate = self.session.gate(600)
        point = operation.submit(queue, [*after, gate.point])
        if self.dice.random() < 0.5:
            gate.signal()
            return point, needs
        gate.fail("no")
        self.log[-1] += f" behind the failed {gate.point}"
        self.model.add_cause(cause := (gate._timeline.id, 1), is_certain=False)
        return point, needs | {cause}

    def submit_interruptibly(self, operation, queue, after):
        """It must run whole or not at all."""
        views = [*operation.modifies, *operation.overwrites]
        before = [word.value for word in words_of(views)]
        operation.apply()
        whole = [word.value for word in words_of(views)]
        was = interrupted(lambda: operation.submit(queue, after), self.dice.randrange(400))
        self.log[-1] += " interrupted" * bool(was)
        found = [value for view in views for value in view.array.numpy().tolist()]
        assert matches(found, whole) or (was and matches(found, before)), (found, before, whole)
        for word, value in zip(words_of(views), found, strict=True):
            word.value = value
        # The reads have waited only for the work on those arrays.
        if self.points and not self.points[-1][1]:
            self.points[-1][0].wait(60)

    def check_point(self, point, causes):
        cause = self.error_of(lambda: point.wait(60))
        assert cause in causes if causes else cause is None, (point, cause, causes)

    def wait(self):
        if self.points:
            point, causes = self.dice.choice(self.points[-8:])
            self.log[-1] += f" {point}"
            self.maybe_interrupted(lambda: self.check_point(point, causes))

    def read(self, x=None):
        x = x or self.views(1)[0]
        outcome, found = self.model.predict(x.words, []), np.zeros(len(x.words), np.uint32)
        causes = []
        if self.maybe_interrupted(
            lambda: causes.append(self.error_of(lambda: x.array.numpy(found)))
        ):
            return
        if causes == [None]:
            assert outcome != Outcome.SKIPPED, f"{x.name} has failed words: {x.words}"
            assert matches(found.tolist(), x.values()), (x.name, found, x.words)
            self.model.clear(x.words)
        else:
            assert any(causes[0] in word.marks for word in x.words), (x.name, x.words)

    def write(self):
        (x,) = self.views(1)
        values = self.new_values(x)
        if self.maybe_interrupted(lambda: x.array.write(np.uint32(values))):
            # Whatever it has left must not land on top of this.
            values = self.new_values(x)
            x.array.write(values)
        x.store(values)
        self.model.clear(x.words)

    def synchronize(self):
        self.maybe_interrupted(lambda: self.error_of(lambda: self.session.synchronize(60)))
        raised = []
        while cause := self.error_of(lambda: self.session.synchronize(60)):
            raised.append(cause)
        assert len(raised) == len(set(raised))
        assert self.model.certain_causes <= self.model.told.keys()


@contextlib.contextmanager
def cutting_the_proxy(proxy, _session):
    # The daemon restates old failures, which must fit between two cuts.
    proxy.cut_within = 64 << 10
    yield
    proxy.cut_within = 0


@contextlib.contextmanager
def cutting_shared_memory(session):
    def keep_cutting():
        while not done.wait(0.1):
            session._impl.stream._detach()

    done, cutter = threading.Event(), threading.Thread(target=keep_cutting)
    cutter.start()
    try:
        yield
    finally:
        done.set()
        cutter.join()


def run_round(address, cutting, seed):
    with acceld.connect(address, lease=600, max_batch_commands=8) as session:
        sites = [Site(session.device(f"dummy:{n}")) for n in range(2)]
        users = [User(session, sites, f"{seed}/{n}") for n in range(THREADS)]
        finish = threading.Barrier(THREADS)
        with cutting(session), interruptible(), ThreadPoolExecutor(THREADS) as pool:
            for run in [pool.submit(user.run, finish) for user in users]:
                run.result()


def run_rounds(address, cutting, rounds):
    first = int(os.getenv("ACCELD_MODEL_SEED", "0"))
    # An interrupt would be lost in some other library's finalizer.
    gc.disable()
    try:
        for seed in range(first, first + int(os.getenv("ACCELD_MODEL_ROUNDS", str(rounds)))):
            gc.collect()
            run_round(address, cutting, seed)
    finally:
        gc.enable()


@pytest.fixture
def daemon(start):
    return start("--backends=dummy", "--backend_option=dummy.devices=2", "--quiet")


def test_no_wrong_word_goes_unreported_and_no_independent_work_fails(daemon):
    with contextlib.closing(CuttingProxy(daemon.address)) as proxy:
        run_rounds(proxy.address, functools.partial(cutting_the_proxy, proxy), 6)
    assert proxy.cuts > 0


def test_the_same_holds_through_shared_memory(daemon):
    run_rounds(daemon.local_address, cutting_shared_memory, 3)
