"""Across backends: choosing one, chaining them, explaining a missing one, and checking one."""

import json
import subprocess

import acceld
import numpy as np
import pytest

SCALES = {"cuda": "cu", "vulkan": "comp", "opencl": "cl", "opengl": "comp", "wgpu": "wgsl"}


def test_one_job_runs_through_every_backend_without_waiting(start, kernels):
    with acceld.connect(start("--backends=" + ",".join(SCALES), "--quiet").address) as session:
        backends = list(dict.fromkeys(each.backend for each in session.devices()))
        if len(backends) < 2:
            pytest.skip("there are not two backends")
        devices = [session.device(backend) for backend in backends]
        scales = [each.compile(kernels / f"scale.{SCALES[each.backend]}") for each in devices]
        values = np.arange(4096, dtype=np.float32)
        gate = session.gate()
        x, done = devices[0].array(values), gate.point
        for device, scale in zip(devices, scales, strict=True):
            y = device.empty(4096, np.float32)
            device.copy(x, y, after=done)
            done = scale.kernel()(y, y, np.uint32(4096), grid=64, block=64)
            x = y
        # None of it could start until now.
        assert not done.done()
        gate.signal()
        np.testing.assert_array_equal(x.numpy(), values * 2 ** len(devices))


def test_auto_matches_each_device_once_and_by_its_first_backend(start):
    with acceld.connect(start("--backends=wgpu,opengl,vulkan,cpu").address) as session:
        first = {each.info.uuid: each.name for each in reversed(session.devices())}
        if len(first) == len(session.devices()):
            pytest.skip("no device has two backends")
        matches = session._impl.call_at_once("ListDevices", {"selector": {"name": "auto"}})
        assert {each.uuid: each.name for each in matches.devices} == first
        assert len(matches.devices) == len(first)
        assert session.device(kernel_formats=["KERNEL_FORMAT_GLSL"]).backend == "vulkan"
        assert session.device(kernel_formats=["KERNEL_FORMAT_WGSL"]).backend == "wgpu"


@pytest.mark.parametrize("backend", ["opencl", "wgpu"])
def test_host_memory_is_passed_to_kernels_up_to_a_limit(open_device, kernels, backend):
    device = open_device(backend, local=True)
    scale = device.compile(kernels / f"scale.{SCALES[backend]}").kernel()
    values = np.arange(5_000_003, dtype=np.float32)
    x = device.array(values, memory="host_visible")
    y = device.empty(len(values), np.float32, memory="host_cached")
    device.fill(y, 7)
    device.copy(x[1:-9], y[2:-8])
    scale(y[1024:], y[1024:], 64, grid=1, block=64)
    expected = np.concatenate([[7, 7], values[1:-9], [7] * 8])
    expected[1024:1088] *= 2
    np.testing.assert_array_equal(y.numpy(), expected)
    large = [device.empty(32 << 20, np.uint32, memory="host_cached") for _ in range(3)]
    source = {
        "opencl": "kernel void k(global uint* a, global uint* b, global uint* c) {}",
        "wgpu": "".join(f"@group(0) @binding({i}) var<storage> b{i}: u32;" for i in range(3))
        + "@compute @workgroup_size(1) fn k() {}",
    }[backend]
    with pytest.raises(acceld.LimitExceeded, match="384 MiB of host memory"):
        device.compile(source, device.formats[0]).kernel()(*large, grid=1, block=1).wait()
    assert device.array([1]).numpy() == 1


def test_a_missing_backend_says_what_to_install(start, tmp_path):
    (tmp_path / "empty").mkdir()
    names = ["cuda", "rocm", "level_zero", "opencl", "wgpu"]
    bare = ["env", "-u", "ACCELD_RUNTIME_PATH", f"OCL_ICD_VENDORS={tmp_path}/empty"]
    daemon = start("--backends=dummy," + ",".join(names), wrapper=bare)
    listed = {
        each["kind"]: each for each in json.loads(daemon.ctl("backends", "--json"))["backends"]
    }
    missing = [listed[f"BACKEND_KIND_{name.upper()}"]["reason"] for name in names]
    assert any(missing)
    for reason in filter(None, missing):
        assert any(advice in reason for advice in ("install", "it needs", "build it")), reason
        assert reason in daemon.ctl("doctor")


def test_selftest_passes_on_a_device_and_fails_without_one(tmp_path):
    def selftest(device):
        command = ["accelctl", "selftest", device]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    passed = selftest("dummy:0")
    assert (passed.returncode, "[  PASSED  ] 7 tests" in passed.stdout) == (0, True), passed.stdout
    absent = selftest("dummy:9")
    assert (absent.returncode, "nothing to test" in absent.stderr) == (1, True)
    assert selftest("dumy").returncode == 2
