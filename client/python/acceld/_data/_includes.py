"""Finds the local files that a source includes, as client/cpp/acceld/program_files.cc does.

It follows every include, whatever condition it is under, so a file that cannot be sent is replaced
by an `#error`, which matters only if the compiler gets there. Each file is sent once, under its
path from the source's folder. Any other name for it is a header that includes that one, which keeps
`#pragma once` working.
"""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from acceld import errors

FORMATS = frozenset({"c", "cuda", "glsl", "hip", "hlsl", "msl", "opencl", "slang"})

# The compiler's errors quote what it reads, so a stranger's kernel must not name just any file.
_SOURCE_ENDING = re.compile(
    r"\.(c|cc|cl|clh|comp|cpp|cu|cuh|cxx|def|fxh|glsl|glslh|h|hh|hip|hlsl|hlsli|hpp|hxx|inc|inl|ipp"
    r"|metal|ptx|slang|slangh|tcc|tpp)",
    re.IGNORECASE,
)
_NOT_SENT = b"#error this file was not sent, because "
_MAX_HEADERS = 4096
_MAX_BYTES = 64 << 20
_NAME = re.compile(r'"([^"<>]+)"|<([^"<>]+)>')
_MODULE = re.compile(r'(?:__exported\s+)?(?:import|__include)\s+"?([^";\s]+)"?\s*;')


class Finder:
    """Collects `headers` for a source in `folder`."""

    def __init__(self, folder: Path, include_dirs: Sequence[str | os.PathLike[str]]) -> None:
        self.headers: dict[str, bytes] = {}
        self._folder = folder
        self._include_dirs = [Path(each) for each in include_dirs]
        for each in self._include_dirs:
            if not each.is_dir():
                raise errors.InvalidArgument(f"the include folder {each} does not exist")
        self._given: set[str] = set()
        # By a file's real path.
        self._names: dict[Path, str] = {}
        # A text, the folder of its name, and its folder here.
        self._unscanned: list[tuple[bytes, str, Path]] = []
        self._bytes = 0

    def give(self, name: str, text: bytes, file: Path | None) -> None:
        """A header of the caller's, which takes the place of any file of that name."""
        self._given.add(name)
        self._keep(name, text, file or self._folder / name)
        if file is not None:
            self._names[file.resolve()] = name

    def follow(self, code: bytes, defines: Mapping[str, str]) -> None:
        macros = "".join(f"#define {name} {value}\n" for name, value in defines.items())
        self._unscanned += [(code, "", self._folder), (macros.encode(), "", self._folder)]
        while self._unscanned:
            text, prefix, folder = self._unscanned.pop()
            for written, quoted in dict.fromkeys(_mentions(text)):
                if not written.startswith("/"):
                    self._find(written, prefix if quoted else "", folder if quoted else None)

    def _find(self, written: str, prefix: str, own_folder: Path | None) -> None:
        wanted = posixpath.normpath(posixpath.join(prefix, written))
        if wanted in self._given:
            return
        folders = [] if own_folder is None else [own_folder]
        if written not in self._given:
            folders += self._include_dirs + ([] if own_folder is None else [self._folder])
        for folder in folders:
            if os.path.isfile(folder / written):  # Path.is_file raises for a long name.
                name = self._name_of(folder / written)
                # To leave a folder, as in "a/../b.h", a compiler needs it to exist.
                for up in re.finditer(r"(?<!\.)/\.\./", written):
                    kept = posixpath.join(prefix, written[: up.start()], ".keep")
                    self._put(posixpath.normpath(kept), b"")
                if name != wanted:
                    self._put(wanted, f"#include <{name}>\n".encode())
                return

    def _name_of(self, file: Path) -> str:
        real = file.resolve()
        if real not in self._names:
            self._names[real] = name = Path(os.path.relpath(file, self._folder)).as_posix()
            self._keep(name, self._read(real), file)
        return self._names[real]

    def _read(self, real: Path) -> bytes:
        if not _SOURCE_ENDING.fullmatch(real.suffix) and not any(
            real.is_relative_to(each.resolve()) for each in self._include_dirs
        ):
            return _NOT_SENT + b"its ending is not that of a source; list it among the headers\n"
        if real.stat().st_size > _MAX_BYTES or not os.access(real, os.R_OK):
            return _NOT_SENT + b"it is unreadable or larger than 64 MiB\n"
        return real.read_bytes()

    def _keep(self, name: str, text: bytes, file: Path) -> None:
        self._put(name, text)
        self._unscanned.append((text, posixpath.dirname(name), file.parent))

    def _put(self, name: str, text: bytes) -> None:
        if name not in self.headers:
            self._bytes += len(text)
        if self.headers.setdefault(name, text) != text:
            raise errors.InvalidArgument(
                f'the source includes two different files as "{name}"; rename one'
            )
        if len(self.headers) > _MAX_HEADERS or self._bytes > _MAX_BYTES:
            raise errors.LimitExceeded(
                f"the source includes more than {_MAX_HEADERS} local files, or more than 64 MiB"
            )


def _mentions(text: bytes) -> Iterator[tuple[str, bool]]:
    """The files that it may include, and whether each is in quotes."""
    for whole_line in text.decode("utf-8-sig", "replace").splitlines():
        line = whole_line.lstrip()
        if line.startswith("#") and ("include" in line or "define" in line):
            for quoted, bracketed in _NAME.findall(line):
                yield quoted or bracketed, bool(quoted)
        elif module := _MODULE.match(line):
            # Slang's `import a.b_c;` reads a/b_c.slang or a/b-c.slang.
            stem = module[1].removesuffix(".slang")
            stem = stem if '"' in module[0] else stem.replace(".", "/")
            yield f"{stem}.slang", True
            yield f"{stem.replace('_', '-')}.slang", True
