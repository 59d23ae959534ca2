"""The file from which a run resumes: a line of JSON with the seed, and then one for each result.

Lines are only ever appended, so a kill can at worst cut the last one short. A result's key covers
everything that it depends on, so an outdated one is never found.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import threading
from pathlib import Path

from acceld import errors
from acceld._util import _files
from acceld.evaluator import results
from acceld.evaluator.results import Result

_KIND = "acceld evaluator results"


class Journal:
    """Thread-safe. `seed` is for a new file, and an existing one has its own."""

    def __init__(self, path: Path, seed: int) -> None:
        if path.exists() and not path.is_file():
            raise errors.InvalidArgument(f"cannot resume from {path}, which is not a regular file")
        if not path.exists() or not path.stat().st_size:
            header = json.dumps({"kind": _KIND, "seed": str(seed)}) + "\n"
            _files.replace(path, lambda file: file.write(header.encode()))
        first, *lines = path.read_bytes().splitlines()
        self.seed = _seed_in(first, path)
        self._results: dict[str, Result] = {}
        for line in lines:
            with contextlib.suppress(ValueError, KeyError, TypeError):
                record = json.loads(line)
                self._results[record["key"]] = results.from_json(record["result"])
        self._lock = threading.Lock()
        self._file = path.open("a+b")
        self._file.seek(-1, os.SEEK_END)
        if self._file.read(1) != b"\n":
            self._file.write(b"\n")
        self._file.flush()

    def find(self, key: str) -> Result | None:
        return self._results.get(key)

    def add(self, key: str, result: Result) -> None:
        line = json.dumps({"key": key, "result": dataclasses.asdict(result)}) + "\n"
        with self._lock:
            self._file.write(line.encode())
            self._file.flush()
            self._results[key] = result

    def close(self) -> None:
        self._file.close()


def _seed_in(line: bytes, path: Path) -> int:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        if (header := json.loads(line))["kind"] == _KIND:
            return int(header["seed"])
    raise errors.InvalidArgument(
        f"cannot resume from {path}, which the evaluator did not write for that: name a new file"
    )
