"""The compile cache, and files of the daemon's host that a program includes."""

import acceld
import numpy as np
import pytest
from conftest import with_test_drivers

BODIES = {
    "c": "ACCELD_KERNEL void k(const acceld_group* g, int* x) { *x = VALUE; }",
    "cuda": "__global__ void k(int* x) { *x = VALUE; }",
    "opencl": "kernel void k(global int* x) { *x = VALUE; }",
    "slang": """[shader("compute")] [numthreads(1, 1, 1)]
        void k(uniform RWStructuredBuffer<int> x) { x[0] = VALUE; }""",
}


class Host:
    """A daemon whose workers may read `folder`."""

    def __init__(self, start, folder, backend, language):
        self.folder, self.language = folder, language
        folder.mkdir()
        wrapper = with_test_drivers() if backend == "level_zero" else ()
        self.daemon = start(f"--backends={backend}", f"--sandbox_paths={folder}", wrapper=wrapper)
        try:
            self.device = acceld.connect(self.daemon.address).device()
        except acceld.NoDevice as error:
            pytest.skip(str(error))

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def run(self, first_lines, **options):
        """What VALUE is, and whether the program came from the cache."""
        before = self.hits()
        source = f"{first_lines}\n{BODIES[self.language]}"
        x = self.device.zeros(1, np.int32)
        self.device.compile(source, self.language, **options).kernel()(x, grid=1, block=1)
        return x.numpy()[0], self.hits() > before

    def hits(self):
        return sum(n for name, n in self.daemon.metrics().items() if 'result="cached"' in name)


@pytest.fixture
def host(start, tmp_path):
    return lambda backend, language: Host(start, tmp_path / "include", backend, language)


@pytest.mark.parametrize(
    ("backend", "language"),
    [
        ("cpu", "c"),
        ("cuda", "cuda"),
        ("opencl", "opencl"),
        ("level_zero", "opencl"),
        ("vulkan", "slang"),
    ],
)
def test_a_change_in_an_included_file_is_compiled(host, backend, language):
    there = host(backend, language)
    there.write("lib/outer.h", '#include "inner.h"\n')
    for value in (1, 2):
        there.write("lib/inner.h", f"#define VALUE {value}\n")
        for cached in (False, True):
            result = there.run('#include "lib/outer.h"', options=[f"-I{there.folder}"])
            assert result == (value, cached)


def test_every_way_to_name_a_file_counts(host):
    there = host("cpu", "c")
    folder, path = str(there.folder), str(there.folder / "v.h")
    ways = [
        (f'#include "{path}"', {}),
        (" # include<v.h>", {"options": ["-isystem", folder]}),
        ("", {"options": ["-include", path]}),
        ("", {"options": [f"-Wp,-I{folder}", "-imacros", "v.h"]}),
        ("#include NAME", {"defines": {"NAME": f'"{path}"'}}),
        ('#include "own.h"', {"headers": {"own.h": f'#include "../../../../../../../..{path}"'}}),
        ("#include <v.h>", {"options": [f"@{folder}/flags"]}),
    ]
    there.write("flags", f"-I{folder}")
    for value in (1, 2):
        there.write("v.h", f"#define VALUE {value}\n")
        for first_lines, options in ways:
            assert there.run(first_lines, **options)[0] == value, (first_lines, options)


def test_a_file_that_appears_or_goes_counts(host):
    there = host("cpu", "c")
    options = [f"-I{there.folder}/first", f"-I{there.folder}/second"]
    there.write(
        "second/v.h",
        '#if __has_include("extra.h")\n#define VALUE 2\n#else\n#define VALUE 1\n#endif',
    )
    assert there.run("#include <v.h>", options=options) == (1, False)
    there.write("second/extra.h", "")
    assert there.run("#include <v.h>", options=options) == (2, False)
    there.write("first/v.h", "#define VALUE 3")
    assert there.run("#include <v.h>", options=options) == (3, False)
    for folder in ("first", "second"):
        (there.folder / folder / "v.h").unlink()
    with pytest.raises(acceld.CompileError, match=r"v\.h"):
        there.run("#include <v.h>", options=options)


def test_the_compilers_own_folders_count_and_are_cached(start, tmp_path, monkeypatch):
    # The variable makes it one of them. A sandbox would not pass that on.
    monkeypatch.setenv("CPATH", str(tmp_path / "include"))
    there = Host(
        lambda *flags, wrapper: start(*flags, "--sandbox=off"), tmp_path / "include", "cpu", "c"
    )
    for value in (1, 2):
        there.write("v.h", f"#define VALUE {value}\n")
        for cached in (False, True):
            assert there.run("#include <math.h>\n#include <v.h>") == (value, cached)


def test_a_slang_module_counts(host):
    there = host("cpu", "slang")
    for value in (1, 2):
        there.write("lib/my-values.slang", f"public static const int VALUE = {value};")
        for cached in (False, True):
            result = there.run("import lib.my_values;", options=[f"-I{there.folder}"])
            assert result == (value, cached)
