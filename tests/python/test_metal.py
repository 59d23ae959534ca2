"""acceld-metal, against the double in tests/drivers/metal, and as it is linked for a Mac."""

import os
import re
import signal
import struct
from pathlib import Path

import acceld
import numpy as np
import pytest
from agents import ATTACH, link_for, metal_agent
from helpers import eventually, run

ROOT = Path(__file__).resolve().parents[2]
AGENT = ROOT / "backends/metal/agent"
FILL = "kernel void NAME(device uint* x, uint i [[thread_position_in_grid]]) { x[i] = 7; }"


@pytest.fixture
def metal(open_device):
    return open_device("metal")


def test_one_command_checks_an_attached_mac(start):
    daemon = start("--backends=dummy", ATTACH)
    assert "found nothing to test" in daemon.ctl("selftest", "metal", check=False)
    assert "never run on a Mac" in daemon.ctl("backends")
    with metal_agent(link_for(daemon)):
        assert re.search("metal +yes +1 +it has never run on a Mac", daemon.ctl("backends"))
        # Only the tests of images are skipped.
        assert "[  PASSED  ] 20 tests." in daemon.ctl("selftest", "metal")


def test_it_links_for_apple_s_processors_with_nothing_but_the_system_library(tmp_path):
    run(ROOT / "tools/metal.sh", tmp_path / "acceld-metal")
    program = (tmp_path / "acceld-metal").read_bytes()
    magic, processor, _, kind, count = struct.unpack_from("<5I", program)
    assert (magic, processor, kind) == (0xFEEDFACF, 0x0100000C, 2)
    at, libraries, commands = 32, [], set()
    for _ in range(count):
        command, size, name = struct.unpack_from("<3I", program, at)
        commands.add(command)
        if command == 0xC:
            libraries.append(program[at + name : at + size].rstrip(b"\0"))
        at += size
    assert libraries == [b"/usr/lib/libSystem.B.dylib"]
    assert 0x1D in commands, "such a Mac runs nothing without a signature"


def test_every_selector_is_one_of_apple_s_and_gets_its_number_of_arguments():
    headers = Path(os.environ["ACCELD_AGENT_TOOLS"], "metal-cpp").glob("*.hpp")
    declared = "".join(path.read_text() for path in headers)
    known = set(re.findall(r'_PRIVATE_DEF_SEL\(\w+,\s*"([\w:]+)"\)', declared))
    source = "".join(path.read_text() for path in sorted(AGENT.glob("*.[ch]*")))
    used = set(re.findall(r'\bnumber\("(\w+)"\)', source))
    for call in re.finditer(r"\bSend(?:<[^>]+>)?\(", source):
        depth, arguments = 1, [""]
        for character in source[call.end() :]:
            depth += (character in "({") - (character in ")}")
            if depth == 0:
                break
            if (character, depth) == (",", 1):
                arguments.append("")
            else:
                arguments[-1] += character
        if selector := re.fullmatch(r'[\s"]*"([\w:"\s]+)"\s*', arguments[1]):
            name = re.sub(r'["\s]', "", selector[1])
            assert name.count(":") == len(arguments) - 2, name
            used.add(name)
    assert len(used) > 35
    assert used - known == set()


def test_arguments_are_read_as_people_write_them(metal, tmp_path):
    (tmp_path / "types.h").write_text(
        "#pragma once\nenum Index { kOut = 5, kIn = 2 };\nstruct Extra { float bias; };"
    )
    (tmp_path / "k.metal").write_bytes(
        b"\xef\xbb\xbf"
        + b"""#include <metal_stdlib>
        #include "types.h"
        #include "types.h"
        // kernel void commented(device int* x) {}
        [[kernel]] void shift(const device float *x [[ buffer(kIn) ]],
            device float *y [[buffer(kOut)]],
            constant float3 &weights, constant Extra &extra, constant unsigned short &turn,
            threadgroup float *kept, uint2 at [[thread_position_in_threadgroup]]) {
          kept[at.x] = x[at.x] * weights.z + extra.bias + MORE;
          metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
          y[at.x] = kept[(at.x + turn) % 4];
        }""".replace(b"\n", b"\r\n")
    )
    program = metal.compile(tmp_path / "k.metal", defines={"MORE": 100})
    assert program.kernels == ["shift"]
    x, y = metal.array(np.float32([1, 2, 3, 4])), metal.zeros(4)
    arguments = x, y, metal.array(np.float32([0.5])), 0.0, 0.0, 10.0, 1
    program.kernel()(*arguments, grid=1, block=4, shared_bytes=16)
    assert y.numpy().tolist() == [120.5, 130.5, 140.5, 110.5]
    with pytest.raises(acceld.InvalidArgument, match="takes threadgroup memory"):
        program.kernel()(*arguments, grid=1, block=4).wait()
    with pytest.raises(acceld.InvalidArgument, match=r"f32|float32"):
        program.kernel()(metal.zeros(4, np.int32), *arguments[1:], grid=1, block=4).wait()


def test_what_cannot_be_launched_is_named(metal):
    with pytest.raises(acceld.CompileError, match=r"mine\.metal:2:.*nonsense"):
        metal.compile("\nkernel void k() { nonsense; }", "msl", name="mine.metal")
    twice = (
        "#if 1\nkernel void k(device int* x) {}\n#else\nkernel void k(constant int& x) {}\n#endif"
    )
    either = "kernel void k(\n#if 1\ndevice int* x [[buffer(0)]]\n#endif\n) {}"
    unset = "constant uint n [[function_constant(0)]];\nkernel void k(device int* x) { *x = n; }"
    for source, cause in (
        (twice, "defined twice"),
        (either, "depends on the preprocessor"),
        (unset, "function constants"),
    ):
        with pytest.raises(acceld.Unsupported, match=cause):
            metal.compile(source, "msl")
    with pytest.raises(acceld.Unsupported, match="has no images"):
        metal.compile('Texture2D t; [shader("compute")] [numthreads(1, 1, 1)] void k() {}', "slang")


def test_an_indirect_launch_reads_its_grid_from_the_device(metal):
    x = metal.zeros(8, np.uint32)
    grid = metal.array(np.uint32([3, 1, 1]))
    metal.compile(FILL, "msl").kernel()(x, grid=grid, block=2)
    assert x.numpy().tolist() == [7] * 6 + [0] * 2


def test_a_fault_or_a_crash_ends_only_its_own_session_and_ctrl_c_ends_all(start):
    daemon = start("--backends=dummy", ATTACH)
    crash = "kernel void k(device uint* x) { x[1ul << 44] = 1; }"
    with metal_agent(link_for(daemon)) as agent, acceld.connect(daemon.address) as session:
        kept = session.device("metal").array([1, 2, 3])
        for source, cause in (
            (FILL.replace("NAME", "page_fault"), "a page fault on the GPU"),
            (crash, "closed this session's connection"),
        ):
            with acceld.connect(daemon.address) as other:
                device = other.device("metal")
                launch = device.compile(source, "msl").kernel()
                with pytest.raises(acceld.DeviceLost, match=cause):
                    launch(device.zeros(1, np.uint32), grid=1, block=1).wait()
        assert kept.numpy().tolist() == [1, 2, 3]
        agent.send_signal(signal.SIGINT)
        assert agent.wait(60) == 0
        eventually(lambda: "metal" not in daemon.ctl("devices"))
        with pytest.raises(acceld.DeviceLost, match="acceld-metal was interrupted"):
            eventually(lambda: kept.numpy() is None)
