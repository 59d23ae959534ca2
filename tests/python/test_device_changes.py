"""SIGHUP finds the devices whose drivers have been fixed, and drops those that have gone."""

import os
import shutil
import signal

import acceld
import numpy as np
import pytest
from helpers import eventually


def search(daemon):
    done = daemon.log().count("searched for devices")
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: daemon.log().count("searched for devices") > done)


def device_names(session):
    return [each.name for each in session.devices()]


def test_a_driver_that_is_installed_and_then_removed(start, tmp_path):
    lavapipe = [path for path in os.getenv("VK_ADD_DRIVER_FILES", "").split(":") if "lvp" in path]
    if not lavapipe:
        pytest.skip("needs the lavapipe that ./dev sets up")
    manifest = tmp_path / "drivers/lavapipe.json"
    manifest.parent.mkdir()
    daemon = start(
        "--backends=vulkan,dummy",
        "--budget=vulkan=256MiB",
        f"--sandbox_paths={manifest.parent}",
        wrapper=("env", "-u", "VK_ADD_DRIVER_FILES", f"VK_DRIVER_FILES={manifest}"),
    )
    with acceld.connect(daemon.address) as session:
        kept = session.device("dummy").array(np.uint8([1, 2, 3]))
        with pytest.raises(acceld.NoDevice, match="vulkan is unavailable"):
            session.device("vulkan")

        shutil.copy(lavapipe[0], manifest)
        search(daemon)
        assert device_names(session) == ["vulkan:0", "dummy:0"]
        device = session.device("vulkan")
        x = device.array(np.float32([1, 2, 3]))
        with pytest.raises(acceld.OutOfMemory, match="256 MiB"):
            device.zeros(300 << 20, np.uint8).numpy()
        assert daemon.metrics()['acceld_workers{backend="vulkan",device="vulkan:0"}'] == 1

        manifest.unlink()
        search(daemon)
        assert device_names(session) == ["dummy:0"]
        assert "it is gone" in daemon.log()
        assert (x + 1).numpy().tolist() == [2, 3, 4]
        assert kept.numpy().tolist() == [1, 2, 3]
        labels = 'backend="vulkan",device="vulkan:0",tenant="default"'
        assert daemon.metrics()[f"acceld_tenant_memory_used_bytes{{{labels}}}"] >= x.nbytes
        assert "vulkan:0" in daemon.ctl("sessions")
        assert "dummy:0" in daemon.get("/")
        with acceld.connect(daemon.address) as late, pytest.raises(acceld.NoDevice):
            late.device("vulkan:0")
