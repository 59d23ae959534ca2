"""The start-up test of each device, and a worker's check that it has opened the right one."""

import os
import signal
import sys
from pathlib import Path

import acceld
import numpy as np
import pytest
from helpers import eventually, need, run
from posed_hosts import AmdHost, backend_of, in_namespaces

FIRST, SECOND = "gpu 0000:03:00.0 XX", "gpu 0000:04:00.0 XX"


@pytest.fixture
def host(tmp_path):
    return AmdHost(tmp_path / "amd")


@pytest.fixture
def start_amd(start, host):
    def start_it(*lines, flags=(), wrapper=None):
        host.write(*lines)
        flags = ("--backends=rocm", "--test_devices=true", *host.flags, *flags)
        return start(*flags, wrapper=wrapper or host.wrapper())

    return start_it


def addresses(daemon):
    with acceld.connect(daemon.address) as session:
        return [each.info.pci_address for each in session.devices()]


def notes_on_tests(daemon):
    return [line for line in backend_of(daemon, "rocm")["reason"].splitlines() if " test" in line]


def round_trip(daemon, name):
    """What its worker has printed."""
    with acceld.connect(daemon.address) as session:
        device = session.device(name)
        assert device.array(np.int32([4, 5])).numpy().tolist() == [4, 5]
        return device.read_output()


@pytest.mark.parametrize(
    "backend",
    ["cpu", "vulkan", "opencl", "opengl", "wgpu", "d3d12", "d3d11", "level_zero", "rocm", "pjrt"],
)
def test_a_device_that_works_passes(open_device, backend):
    session = open_device(backend, "--test_devices=true", "--spare_workers=0").session

    def reasons():
        backends = session._impl.call_at_once("ListBackends", {}).backends
        return str([each.reason for each in backends if each.available])

    eventually(lambda: "still to come" not in reasons())
    assert " test" not in reasons()


@pytest.mark.parametrize(("pose", "count"), [("mixed", 3), ("vgpu", 1), ("mig", 3)])
def test_nvidia_gpus_that_work_pass(start_on, pose, count):
    backend = backend_of(start_on(pose, "--test_devices=true", "--spare_workers=0"), "cuda")
    assert backend["device_count"] == count
    assert " test" not in backend["reason"]


def test_an_exclusive_gpu_that_is_in_use_during_its_test_is_served(start, start_on):
    first = start_on("exclusive", "--test_devices=true")
    assert " test" not in backend_of(first, "cuda")["reason"]
    with acceld.connect(first.address) as session:
        session.device("cuda")
        second = start("--backends=cuda", "--test_devices=true", wrapper=first.host.wrapper())
    assert "served without a test, since it was busy" in second.ctl("doctor")
    round_trip(second, "cuda")


def test_a_file_that_the_sandbox_denies_is_named_and_the_advice_works(start_amd, tmp_path):
    (settings := tmp_path / "driver settings").touch()
    daemon = start_amd(FIRST, f"reads {settings}")
    (reason,) = notes_on_tests(daemon)
    assert "(0000:03:00.0): not served, since the start-up test failed" in reason
    assert f"passes without the sandbox, which denied reading {settings};" in reason
    assert "--sandbox_paths" in reason
    assert backend_of(daemon, "rocm")["failed_test"]
    for told in (daemon.ctl("backends"), daemon.ctl("doctor", check=False), daemon.log()):
        assert reason in told
    with acceld.connect(daemon.address) as session, pytest.raises(acceld.NoDevice) as refusal:
        session.device("rocm")
    assert str(settings) in str(refusal.value)

    mended = start_amd(FIRST, f"reads {settings}", flags=[f"--sandbox_paths={settings}"])
    assert "sandbox: whole" in mended.ctl("doctor")
    round_trip(mended, "rocm")


def test_a_system_call_that_the_sandbox_denies_is_named_once_for_all_devices(start_amd, host):
    reason = backend_of(start_amd(FIRST, SECOND, f"locks {host.path}"), "rocm")["reason"]
    assert reason.count("which denied the system call flock;") == 1
    assert "(0000:03:00.0), " in reason
    assert "(0000:04:00.0): " in reason


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("broken", "hipSetDevice"), ("crash", "SIGABRT"), ("wrong", "gave 0 instead of 100000")],
)
def test_a_faulty_device_is_not_served_and_its_neighbour_is(start_amd, fault, cause):
    daemon = start_amd(f"{FIRST} {fault}", SECOND)
    assert addresses(daemon) == ["0000:04:00.0"]
    told = daemon.ctl("doctor", check=False)
    assert cause in told
    assert "it also fails without the sandbox" in told
    assert "on 0000:04:00.0" in round_trip(daemon, "auto")


def test_a_full_device_is_served_and_works_once_there_is_room(start_amd, host):
    daemon = start_amd(f"{FIRST} full")
    assert "served without a test, since it was busy or full" in daemon.ctl("doctor")
    host.write(FIRST)
    round_trip(daemon, "rocm")


def test_a_device_that_failed_for_a_while_comes_back_by_itself(start_amd, host):
    daemon = start_amd(f"{FIRST} broken")
    assert "the daemon will try again" in backend_of(daemon, "rocm")["reason"]
    host.write(FIRST)
    eventually(lambda: addresses(daemon))
    assert notes_on_tests(daemon) == []
    round_trip(daemon, "rocm")


def test_a_search_tests_only_the_devices_that_have_not_passed(start_amd, host):
    daemon = start_amd(FIRST)
    host.write(f"{FIRST} full", f"{SECOND} wrong")
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: "searched for devices" in daemon.log())
    assert addresses(daemon) == ["0000:03:00.0"]
    (note,) = notes_on_tests(daemon)
    assert "(0000:04:00.0): not served" in note


def test_a_device_whose_compiler_fails_is_served_for_binaries(start_amd, host):
    wrapper = host.wrapper("HIPRTC_COMPILE_OPTIONS_APPEND=--no-such-option", runtimes=True)
    daemon = start_amd(FIRST, flags=["--sandbox=off"], wrapper=wrapper)
    with acceld.connect(daemon.address) as session:
        if "hip" not in session.device("rocm").formats:
            pytest.skip("there is no hiprtc")
    assert "served only for binaries, since the start-up test failed" in daemon.ctl("backends")
    round_trip(daemon, "rocm")


def test_a_c_compiler_that_needs_a_private_file_is_reported(start, tmp_path):
    (tmp_path / "tools/bin").mkdir(parents=True)
    (site := tmp_path / "site.sh").touch()
    compiler = tmp_path / "tools/bin/cc"
    compiler.write_text(f'#!/bin/sh\n. {site}\nexec {os.getenv("ACCELD_CC", "cc")} "$@"\n')
    compiler.chmod(0o755)
    daemon = start("--backends=cpu", "--test_devices=true", f"--backend_option=cpu.cc={compiler}")
    told = daemon.ctl("doctor", check=False)
    assert f"reading {site}" in told
    assert "it passes without the sandbox" in told


def test_a_slow_test_runs_after_the_start_and_is_reported_then(start):
    wrapper = ("env", "POCL_EXTRA_BUILD_FLAGS=-Dacceld_probe=1")
    daemon = start("--backends=opencl", "--test_devices=true", wrapper=wrapper)
    with acceld.connect(daemon.address) as session:
        if not any("Portable" in each.info.driver_version for each in session.devices()):
            pytest.skip("there is no PoCL")
    eventually(lambda: "the start-up test failed" in daemon.log())
    assert "check the compiler and its headers" in daemon.ctl("doctor", check=False)


def test_a_worker_finds_its_device_in_a_new_order_and_takes_no_other(start_amd, host):
    daemon = start_amd(FIRST, SECOND)
    host.write(SECOND, FIRST)
    assert "on 0000:03:00.0" in round_trip(daemon, "rocm:0")
    host.write(SECOND)
    round_trip(daemon, "rocm:1")
    with pytest.raises(acceld.Error, match=r"no longer has a device with the UUID .* SIGHUP"):
        round_trip(daemon, "rocm:0")


def test_a_made_up_uuid_outlasts_a_new_host_name(start_amd, host):
    need("nsenter")
    daemon = start_amd(FIRST, wrapper=(*in_namespaces("", "--uts"), *host.wrapper()))
    enter = ("nsenter", f"--target={daemon.process.pid}", "--user", "--uts")
    rename = "import socket; socket.sethostname('renamed')"
    run(*enter, "--preserve-credentials", sys.executable, "-c", rename)
    round_trip(daemon, "rocm")


def test_a_worker_gets_the_drivers_settings_but_not_their_makers_credentials(start):
    settings = {"GPU_DEVICE_ORDINAL", "GPU_MAX_HW_QUEUES", "AMD_LOG_LEVEL", "ROC_ENABLE_LARGE_BAR"}
    settings |= {"RADV_PERFTEST", "RUSTICL_ENABLE", "DRI_PRIME", "INTEL_DEBUG", "NEOReadDebugKeys"}
    secrets = {"AMD_API_KEY", "NVIDIA_API_KEY", "GPU_CLOUD_TOKEN", "TPU_SECRET"}
    daemon = start("--backends=dummy", wrapper=("env", *(f"{x}=1" for x in settings | secrets)))
    with acceld.connect(daemon.address) as session:
        session.device().zeros(1).numpy()
        text = Path(f"/proc/{session.info().devices[0].worker_pid}/environ").read_text()
    assert {each.partition("=")[0] for each in text.split("\0")} & (settings | secrets) == settings
