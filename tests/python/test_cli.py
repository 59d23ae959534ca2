"""accelctl, the daemon's flags and the benchmark, as a person runs them."""

import json
import subprocess

import numpy as np
import pytest

SCALE = ["--grid", 4, "--block", 64, "in:x.npy", "out:y.npy:f32:16x16", "u32:256"]


@pytest.mark.parametrize(
    ("backend", "ending"),
    [
        ("cpu", "c"),
        ("vulkan", "comp"),
        ("cuda", "cu"),
        ("opencl", "cl"),
        ("opengl", "comp"),
        ("wgpu", "wgsl"),
        ("d3d12", "hlsl"),
    ],
)
def test_run_matches_numpy(start, kernels, tmp_path, backend, ending):
    daemon = start(f"--backends={backend}")
    if not json.loads(daemon.ctl("devices", "--json"))["devices"]:
        pytest.skip(f"no {backend} device")
    x = np.random.default_rng(1).random((16, 16), np.float32)
    np.save(tmp_path / "x.npy", x)
    for _ in ("compiled", "cached"):
        daemon.ctl("run", kernels / f"scale.{ending}", *SCALE)
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), 2 * x, strict=True)
        assert len(list((tmp_path / "cache/default/programs").iterdir())) == 1


def test_run_takes_spirv_from_another_compiler(start, kernels, tmp_path):
    daemon = start("--backends=vulkan")
    subprocess.run(["glslc", "-O", kernels / "scale.comp", "-o", tmp_path / "k.spv"], check=True)
    x = np.arange(256, dtype=np.float32).reshape(16, 16)
    np.save(tmp_path / "x.npy", x)
    daemon.ctl("run", "k.spv", *SCALE)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), 2 * x)
    (tmp_path / "k.spv").write_bytes((tmp_path / "k.spv").read_bytes()[:-2])
    assert "k.spv is truncated" in daemon.ctl("run", "k.spv", *SCALE, check=False)


def test_run_takes_raw_files_defines_and_small_numbers(start, tmp_path):
    daemon = start("--backends=cpu")
    (tmp_path / "k.txt").write_bytes(
        b"\xef\xbb\xbfACCELD_KERNEL\r\n"
        b"void k(const acceld_group* g, int16_t* x, int8_t n, _Float16 h) {\r\n"
        b"  x[1] = x[0] * n + h + BIAS;\r\n}\r\n"
    )
    np.array([5, 0], np.int16).tofile(tmp_path / "x.bin")
    daemon.ctl(
        "run", "k.txt", "--format=c", "-DBIAS=100", "--block=1", "inout:x.bin", "i8:-3", "f16:8"
    )
    assert np.fromfile(tmp_path / "x.bin", np.int16).tolist() == [5, 93]


def test_a_failed_run_says_why_and_keeps_the_old_output(start, kernels, tmp_path):
    daemon = start("--backends=cpu,vulkan")
    np.save(tmp_path / "x.npy", np.ones(256, np.float32))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-4])
    (tmp_path / "y.npy").write_text("precious")
    (tmp_path / "bad.comp").write_text("#version 450\nvoid main() { oops; }")
    scale = kernels / "scale.c"
    for arguments, complaint in [
        ([scale, *SCALE[:-1]], "takes 3 arguments, but got 2"),
        ([scale, *SCALE[:-1], "f32:256"], "u32"),
        ([scale, *SCALE[:-1], "u32:-1"], '"-1" is not a value of type u32'),
        ([scale, *SCALE, "--entry=other"], "it has scale"),
        ([scale, *SCALE, "--device=vulkan"], "does not take c"),
        ([scale, "in:cut.npy"], "promises 1024 bytes, but it has 1020"),
        ([scale, "in:absent.npy"], "absent.npy"),
        (["bad.comp", "out:y.npy:f32:1"], "bad.comp:2: error: 'oops'"),
    ]:
        assert complaint in daemon.ctl("run", *arguments, check=False)
    assert (tmp_path / "y.npy").read_text() == "precious"


def test_listings(start):
    daemon = start(
        "--backends=dummy", "--budget=dummy=10000MB,vulkan=50%", "--listen=unix:acceld.sock"
    )
    assert "dummy:0" in daemon.ctl("--address=unix:acceld.sock", "devices")
    backends = {
        entry["kind"]: entry for entry in json.loads(daemon.ctl("backends", "--json"))["backends"]
    }
    assert len(backends) == 18
    assert backends["BACKEND_KIND_DUMMY"]["available"]
    assert backends["BACKEND_KIND_METAL"]["reason"].startswith("not attached")
    budgets = {
        entry["name"]: entry for entry in json.loads(daemon.ctl("--json", "budgets"))["budgets"]
    }
    assert budgets["dummy"]["hard_limit_bytes"] == 10**10
    assert json.loads(daemon.ctl("sessions", "--json")) == {"sessions": []}
    assert "cannot reach acceld at unix:absent" in daemon.ctl(
        "--address=unix:absent", "devices", check=False
    )


def test_bad_flags_stop_the_daemon_with_the_cause(start, tmp_path):
    running = start("--backends=dummy", "--listen=127.0.0.1:0,unix:taken.sock")
    (tmp_path / "file").write_text("precious")
    free = "--listen=127.0.0.1:0"
    for flags, complaint in [
        ([free, "--backends=cdua"], 'no backend "cdua"'),
        ([free, "--budget=dummy=10G"], '"10G" is not a size'),
        ([free, "--backend_option=dummy.capcity=1"], "no option capcity"),
        (["--listen=7420"], "not an address"),
        (["--listen=0.0.0.0:0"], "--allow_insecure_remote"),
        (["--listen=unix:file"], "not a socket"),
        (["--listen=unix:taken.sock"], "another program is listening"),
        ([f"--listen={running.address}"], f"cannot listen on {running.address}"),
    ]:
        command = ["acceld", "--backends=dummy", "--metrics_listen=none", *flags]
        result = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False
        )
        assert result.returncode in {1, 2}
        assert complaint in result.stderr
    assert (tmp_path / "file").read_text() == "precious"


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_the_benchmark_reports_every_side_of_every_case(device):
    command = ["accelbench", "--device", device, "--json", "--time=10ms", "--transfer_size=1MiB"]
    if device == "vulkan":
        command += ["--cases=round_trip_local,graph_launch,upload_mapped,download_tcp"]
        command[-1] += ",image_filter,image_upload"
    result = subprocess.run(command, capture_output=True, timeout=300, check=True)
    cases = {case["name"]: case for case in json.loads(result.stdout)["cases"]}
    assert all(cases[name]["native"] > 0 for name in ("round_trip_local", "upload_mapped"))
    assert cases["graph_launch"]["stock_p99"] >= cases["graph_launch"]["stock"] > 0
    assert all(case["acceld"] >= 0 and case["peer"] is None for case in cases.values())
