"""The clients find a file's format and its local includes, both in the same way."""

import acceld
import numpy as np
import pytest

KERNEL = "ACCELD_KERNEL void k(const acceld_group* g, int* y) { *y = VALUE; }\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


@pytest.fixture(params=["python", "accelctl"])
def run(request, start, tmp_path, monkeypatch):
    """Runs a file's kernel, and gives the number that it wrote, or the text of the error."""
    daemon = start("--backends=cpu")
    monkeypatch.chdir(tmp_path)

    def in_python(file, folders, headers, defines):
        with acceld.connect(daemon.address) as session:
            device = session.device()
            files = {name: tmp_path / path for name, path in headers.items()}
            try:
                program = device.compile(
                    (tmp_path / file).relative_to(tmp_path),
                    include_dirs=folders,
                    headers=files,
                    defines=defines,
                )
            except acceld.Error as error:
                return f"{error} {error.detail.log}"
            y = device.zeros(1, np.int32)
            program.kernel()(y, grid=1, block=1)
            return y.numpy()[0]

    def in_accelctl(file, folders, headers, defines, fails):
        flags = [f"-I{folder}" for folder in folders]
        flags += [f"--header={name}={path}" for name, path in headers.items()]
        flags += [f"-D{name}={value}" for name, value in defines.items()]
        text = daemon.ctl("run", file, *flags, "--block=1", "out:y.npy:i32:1", check=not fails)
        return text if fails else np.load("y.npy")[0]

    def run_it(file, *, folders=(), headers=None, defines=None, fails=False):
        given = (file, folders, headers or {}, defines or {})
        return in_python(*given) if request.param == "python" else in_accelctl(*given, fails)

    return run_it


def test_a_project_builds_as_its_compiler_would_build_it(run, tmp_path):
    write(
        tmp_path,
        {
            "my src/K.C": '\ufeff#include "own.h"\r\n  # include "../common/a.h" // "b.h"\r\n'
            '#include <lib/Core>\r\n#define NAME "named.inc"\r\n#include NAME\r\n#include GIVEN\r\n'
            '#if 0\r\n#include "absent.h"\r\n#include "notes.txt"\r\n#endif\r\n'
            '#include "math.h"\r\n'
            "#define VALUE (own + a + b + core + named + given + config + (int)sqrt(0))\r\n"
            + KERNEL,
            "my src/own.h": "#pragma once\nenum { own = 1 };",
            "my src/named.inc": "enum { named = 16 };",
            "my src/given.h": "enum { given = 32 };",
            "my src/b.h": "#error not this one",
            "my src/notes.txt": "not C",
            "common/a.h": '#include "../my src/own.h"\n#include "./deep/../b.h"\nenum { a = 2 };',
            "common/b.h": '#pragma once\n#include "config.h"\nenum { b = 4 };',
            "common/deep/unused.h": "",
            "third/lib/Core": '#include "Parts/core.h"',
            "third/lib/Parts/core.h": "#include <config.h>\nenum { core = 8 };",
            "third/config.h": "#pragma once\nenum { config = 64 };",
        },
    )
    assert run("my src/K.C", folders=["third"], defines={"GIVEN": '"given.h"'}) == 127


def test_a_given_header_hides_a_file_and_has_its_own_includes_found(run, tmp_path):
    write(
        tmp_path,
        {
            "k.c": '#include "value.h"\n' + KERNEL,
            "value.h": "#define VALUE 1",
            "other/choice.h": '#include "part.h"\n#define VALUE PART',
            "other/part.h": "#define PART 2",
        },
    )
    assert run("k.c") == 1
    assert run("k.c", headers={"value.h": "other/choice.h"}) == 2


def test_a_kernel_cannot_have_a_file_that_is_no_source_sent(run, tmp_path):
    write(tmp_path, {"token": "swordfish", "kernels/link.c": '#include "link.h"\n'})
    write(tmp_path, {"kernels/k.c": '#include "../token"\n'})
    (tmp_path / "kernels/link.h").symlink_to("../token")
    for file in ("kernels/k.c", "kernels/link.c"):
        error = run(file, fails=True)
        assert "was not sent" in error
        assert "swordfish" not in error


def test_what_cannot_be_sent_is_named(run, tmp_path):
    write(tmp_path, {"k.c": '#include "a.h"\n#include <a.h>\n', "a.h": "", "lib/a.h": "int a;"})
    assert 'two different files as "a.h"' in run("k.c", folders=["lib"], fails=True)
    assert "the include folder nowhere does not exist" in run(
        "k.c", folders=["nowhere"], fails=True
    )
    assert "cannot tell the format of a.h" in run("a.h", fails=True)
    write(tmp_path, {f"{i}.h": f'#include "{i + 1}.h"' for i in range(4100)})
    write(tmp_path, {"k.c": '#include "0.h"'})
    assert "more than 4096 local files" in run("k.c", fails=True)


SHADER = "#version 450\n{}\nlayout(binding = 0) buffer Y {{ int y; }}; void main() {{ y = VALUE; }}"
SLANG = """{}
    RWStructuredBuffer<int> y;
    [shader("compute")] [numthreads(1, 1, 1)] void k() {{ y[0] = VALUE; }}"""
INCLUDE = '#include "../lib/outer.h"'


@pytest.mark.parametrize(
    ("backend", "name", "text"),
    [
        ("opencl", "K.CL", INCLUDE + "\nkernel void k(global int* y) { *y = VALUE; }"),
        ("vulkan", "K.Comp", SHADER.format(INCLUDE)),
        ("vulkan", "K.SLANG", SLANG.format(INCLUDE)),
        ("vulkan", "k.slang", SLANG.format("import parts.the_value;")),
        ("cuda", "K.CU", INCLUDE + "\n__global__ void k(int* y) { *y = VALUE; }"),
    ],
    ids=["opencl", "glsl", "slang", "import", "cuda"],
)
def test_every_language_has_its_includes_found(open_device, tmp_path, backend, name, text):
    write(
        tmp_path,
        {
            f"src/{name}": text,
            "lib/outer.h": '#include "../src/inner.h"\n',
            "src/inner.h": "#define VALUE 7\n",
            "src/parts/the-value.slang": "public static const int VALUE = 7;",
        },
    )
    device = open_device(backend)
    y = device.zeros(1, np.int32)
    device.compile(tmp_path / "src" / name).kernel()(y, grid=1, block=1)
    assert y.numpy()[0] == 7
