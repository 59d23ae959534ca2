"""What one thread's arrays must hold, and which of their words are failed, by docs/api.md.

A cause is the (timeline, value) of what failed first, or (id, 0) for an allocation. Where the rules
allow either outcome, the model says so, and learns from what happened.
"""

import dataclasses
import enum
import itertools

WORDS = 6


class Outcome(enum.Enum):
    RUNS = enum.auto()
    SKIPPED = enum.auto()
    EITHER = enum.auto()


@dataclasses.dataclass
class Word:
    # None after a graph that failed part of the way.
    value: int | None = 0
    # It is failed, for one of these.
    causes: frozenset = frozenset()
    # Refused operations that were to write it, whose marks may go once they have been reported.
    refusals: frozenset = frozenset()
    marked_at: int = 0

    @property
    def marks(self):
        return self.causes | self.refusals


class Model:
    def __init__(self):
        self._clock = itertools.count(1)
        # All that this thread's work can have failed for.
        self.own_causes = set()
        # Those that `synchronize` must raise, unless something else has.
        self.certain_causes = set()
        # When each was last raised.
        self.told = {}

    def add_cause(self, cause, is_certain):
        self.own_causes.add(cause)
        if is_certain:
            self.certain_causes.add(cause)

    def tell(self, error):
        detail = error.detail
        has_origin = detail.HasField("origin")
        cause = (detail.origin.timeline, detail.origin.value) if has_origin else (detail.object, 0)
        assert cause in self.own_causes, f"an error that is not this thread's: {error!r}"
        self.told[cause] = next(self._clock)
        return cause

    def predict(self, reads, modifies):
        verdicts = {*map(self._of_read, reads), *map(self._of_modified, modifies)}
        return next((v for v in (Outcome.SKIPPED, Outcome.EITHER) if v in verdicts), Outcome.RUNS)

    def mark(self, words, causes, is_refusal=False, replaces=False):
        for word in words:
            if is_refusal:
                word.refusals |= causes
            elif replaces:
                word.causes, word.refusals = frozenset(causes), frozenset()
            else:
                word.causes |= causes
            word.marked_at = next(self._clock)

    @staticmethod
    def clear(words):
        for word in words:
            word.causes = word.refusals = frozenset()

    def _of_read(self, word):
        if word.causes or (word.refusals and not word.refusals & self.told.keys()):
            return Outcome.SKIPPED
        return Outcome.EITHER if word.refusals else Outcome.RUNS

    def _of_modified(self, word):
        if all(self.told.get(cause, 0) > word.marked_at for cause in word.marks):
            return Outcome.RUNS
        return Outcome.EITHER if word.marks & self.told.keys() else Outcome.SKIPPED
