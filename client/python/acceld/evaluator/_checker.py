"""Keeps the trials, and checks runs, where no kernel can reach.

A kernel can read and write everything in its worker. So expected results never go there, and a
trial's inputs go there only after the previous run's results have left. Large trials stay on the
device, in a session that runs no kernel under test, and cross between the two sessions as shared
buffers. The client then receives one boolean for a run that passes.
"""

from __future__ import annotations

import functools
import operator
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from acceld import errors
from acceld.arrays.array import Array
from acceld.devices import Device
from acceld.evaluator import _comparison
from acceld.evaluator._trials import Trial

# Up to this, moving an arena costs less than the two round trips that would save it.
_MAX_SMALL_BYTES = 256 << 10
# The smallest limit on a binding.
_MAX_COMPARED_BYTES = 128 << 20


class CheckerError(errors.Error):
    """A failure in the checker's session, which says nothing about the kernel."""


@dataclass(frozen=True)
class _Kept:
    name: str
    image: Array
    expected: dict[str, Array]


class Checker:
    """Thread-safe. It closes `device` unless it has `trials` that are worth keeping there."""

    def __init__(self, device: Device, trials: Iterable[Trial]) -> None:
        self.session = device.session
        self._device = device
        self._kept: dict[Trial, _Kept] = {}
        try:
            # A device that takes only binaries cannot compare.
            self._keep(trials if "tensor" in device.formats else ())
        except (errors.OutOfMemory, errors.LimitExceeded):
            self._kept.clear()
        if not self._kept:
            device.close()

    def _keep(self, trials: Iterable[Trial]) -> None:
        # The rest is for the kernels' workers.
        room = self._device.info.heaps[0].size_bytes // 2
        for trial in trials:
            size = trial.image.size + sum(each.nbytes for each in trial.expected.values())
            if trial.image.size > _MAX_SMALL_BYTES and size <= room:
                room -= size
                name, uploaded = _new_name(), self._device.array(trial.image)
                expected = {key: self._device.array(x) for key, x in trial.expected.items()}
                self._kept[trial] = _Kept(name, uploaded.share(name), expected)
                uploaded.free()

    def is_usable(self) -> bool:
        try:
            self.session.info()
            if self._kept:
                self._device.barrier().wait(None)
        except errors.Error:
            return False
        return True

    def keeps(self, trial: Trial) -> bool:
        return trial in self._kept

    def image_on(self, device: Device, trial: Trial) -> Array:
        """The trial's image, in a kernel's worker."""
        if kept := self._kept.get(trial):
            try:
                return device.shared(kept.name)
            except errors.UnknownObject as error:
                raise CheckerError(f"the trials have left the daemon: {error}") from error
        image = device.empty(trial.image.shape, trial.image.dtype, wait=False)
        image.write(trial.image)
        return image

    def surely_passes(self, trial: Trial, arena: Array) -> bool:
        """For an arena in a kernel's worker. If not, the caller downloads it and decides."""
        kept = self._kept.get(trial)
        if kept is None:
            return False
        name = _new_name()
        offered = arena.share(name)
        try:
            return self._passes(trial, kept, self._device.shared(name))
        except errors.Error as error:
            raise CheckerError(f"the check could not be made: {error}") from error
        finally:
            offered.free()

    @staticmethod
    def _passes(trial: Trial, kept: _Kept, arena: Array) -> bool:
        try:
            faults = [
                _comparison.mismatches(
                    part.of(arena), kept.expected[part.name], trial.tolerances[part.name]
                )
                for part in trial.outputs
                if part.size
            ]
            for start, end in trial.protected_ranges():
                for first in range(start, end, _MAX_COMPARED_BYTES):
                    piece = slice(first, min(first + _MAX_COMPARED_BYTES, end))
                    faults.append(arena[piece] != kept.image[piece])
            return not functools.reduce(operator.or_, [each.any() for each in faults])
        except (errors.InvalidArgument, errors.Unsupported):
            return False  # The device does not compute with that type, or at that size.
        finally:
            arena.free()


def _new_name() -> str:
    return f"evaluator-{secrets.token_hex(16)}"
