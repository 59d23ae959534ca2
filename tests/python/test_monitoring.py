"""Metrics, with a real Prometheus; the alerts and the dashboard; `top` and the status page."""

import contextlib
import html
import json
import os
import pty
import re
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import acceld
import numpy as np
import pytest
from conftest import ROOT
from helpers import eventually, free_port, need, run, running

ONE = {"grid": 1, "block": 1}
DUMMY = 'backend="dummy",device="dummy:0"'
MARKUP = '<script>document.title="run"</script><img src=x>&amp;'


@pytest.fixture
def daemon(start, config, tmp_path):
    """Its dummy:0 has the sensors of NVML's test double."""
    folder = tmp_path / "nvml"
    folder.mkdir()
    (folder / "libnvidia-ml.so.1").symlink_to(ROOT / "bazel-bin/backends/cuda/libnvml_double.so")
    config.write("{anonymous: a, tenants: {a: {budget: 1GiB}, idle: {tokens: <idle>}}}")
    flags = (f"--config={config.path}", "--backends=dummy,cpu")
    return start(*flags, wrapper=("env", f"LD_LIBRARY_PATH={folder}"))


def exercise(daemon):
    """A little of all that is counted."""
    with acceld.connect(daemon.address) as session:
        device = session.device("dummy")
        device.array(np.arange(1000), cache=True).numpy()
        with pytest.raises(acceld.OutOfMemory):
            device.empty(2 << 30, np.uint8)
        for _ in range(2):
            session.device("cpu").compile((ROOT / "examples/kernels/scale.c").read_text(), "c")
        with pytest.raises(acceld.CompileError):
            session.device("cpu").compile("not C", "c")
        program = device.compile("slow() sleep 50ms\ncrash() crash\nhang() hang", "dummy")
        gate = session.gate()
        done = program.kernel("slow")(**ONE, after=gate.point)
        session.info()
        gate.signal()
        done.wait()
        with pytest.raises(acceld.DeviceLost):
            program.kernel("crash")(**ONE).wait()
        hang = session.device("dummy").compile("k() hang", "dummy").kernel("k")
        with pytest.raises(acceld.TimeLimitExceeded):
            hang(**ONE, time_limit=0.05).wait()


def test_events_are_counted_by_their_causes(daemon):
    exercise(daemon)
    metrics = daemon.metrics()
    losses = {
        re.search(r'cause="(\w+)"', name)[1]: count
        for name, count in metrics.items()
        if name.startswith("acceld_worker_losses_total") and count
    }
    assert losses == {"crash": 1, "time_limit": 1}
    for result in ("compiled", "cached", "failed"):
        labels = f'backend="cpu",device="cpu:0",result="{result}"'
        assert metrics[f"acceld_program_load_seconds_count{{{labels}}}"] == 1
    assert metrics["acceld_memory_refusals_total"] == 1
    assert metrics[f"acceld_operation_wait_seconds_count{{{DUMMY}}}"] == 1
    assert metrics[f"acceld_kernel_seconds_total{{{DUMMY}}}"] >= 0.1


def test_gauges_show_what_is_pending_what_a_tenant_has_and_the_sensors(daemon):
    with acceld.connect(daemon.address) as session:
        device, gate = session.device("dummy"), session.gate()
        x = device.empty(1000, np.uint8)
        for _ in range(3):
            x.fill(1, after=gate.point)
        session.info()
        metrics = eventually(
            lambda: (now := daemon.metrics()).get(f"acceld_gpu_power_watts{{{DUMMY}}}") and now
        )
    assert metrics[f"acceld_queued_operations{{{DUMMY}}}"] == 3
    assert metrics["acceld_pending_sync_points"] == 4
    used, reserved, limit = (
        metrics[f'acceld_tenant_memory_{kind}_bytes{{{DUMMY},tenant="a"}}']
        for kind in ("used", "reserved", "limit")
    )
    assert 1000 == used <= reserved < limit == 1 << 30
    assert {name: value for name, value in metrics.items() if name.startswith("acceld_gpu_")} == {
        f"acceld_gpu_utilization_ratio{{{DUMMY}}}": 0.75,
        f"acceld_gpu_temperature_celsius{{{DUMMY}}}": 61,
        f"acceld_gpu_power_watts{{{DUMMY}}}": 250.5,
    }


def test_promtool_passes_the_metrics_and_the_alerts_and_the_manual_has_each_metric(daemon):
    need("promtool")
    exercise(daemon)
    text = daemon.get("/metrics")
    assert run("promtool", "check", "metrics", input=text) == ""
    run("promtool", "check", "config", ROOT / "deploy/prometheus/prometheus.yml")
    run("promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml"))
    served = set(re.findall(r"# TYPE (\w+)", text))
    for page in ("deploy/prometheus/alerts.yml", "docs/monitoring.md"):
        named = set(re.findall(r"acceld_\w+", (ROOT / page).read_text()))
        # The test double has no figure for that one.
        assert named - served <= {"acceld_gpu_memory_used_bytes"}
    assert served <= named


def test_prometheus_scrapes_it_and_answers_every_query_of_the_dashboard(daemon, tmp_path):
    need("prometheus")
    shipped = ROOT / "deploy/prometheus"
    (tmp_path / "prometheus.yml").write_text(
        (shipped / "prometheus.yml").read_text().replace("15s", "1s")
    )
    (tmp_path / "alerts.yml").symlink_to(shipped / "alerts.yml")
    (tmp_path / "targets.yml").write_text(f'- targets: ["{daemon.metrics_address}"]')
    address = f"127.0.0.1:{free_port()}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, **query):
        with opener.open(
            f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(query)}"
        ) as reply:
            return json.load(reply)["data"]

    dashboard = json.loads((ROOT / "deploy/grafana/acceld.json").read_text())
    exercise(daemon)
    files = ("--config.file=prometheus.yml", "--storage.tsdb.path=data")
    with running("prometheus", *files, f"--web.listen-address={address}", cwd=tmp_path):
        eventually(
            lambda: ask("query", query="count_over_time(acceld_sessions[1m]) > 2")["result"],
            [OSError],
        )
        for target in (each for panel in dashboard["panels"] for each in panel["targets"]):
            query = target["expr"].replace("$instance", ".*").replace("$__rate_interval", "1m")
            series = ask("query", query=query)["result"]
            assert series, query
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(series[0]["metric"])
        assert ask("label/instance/values", **{"match[]": "acceld_build_info"}) == [
            daemon.metrics_address
        ]
        assert {rule["health"] for rule in ask("rules")["groups"][0]["rules"]} == {"ok"}


def test_top_shows_devices_budgets_tenants_and_sessions(daemon):
    with acceld.connect(daemon.address, name="job") as session:
        x = session.device("dummy").empty(3 << 20, np.uint8)
        rows = [" ".join(line.split()) for line in daemon.ctl("top").splitlines()]
        frame = json.loads(daemon.ctl("top", "--json"))
    for start in ("dummy:0 1 1 3 MiB", "tenant:a tenant 3 MiB", "a 1 1 3 MiB", "1 a "):
        assert any(row.startswith(start) for row in rows), start
    assert list(frame) == ["server", "devices", "budgets", "sessions"]
    assert frame["sessions"][0]["buffer_bytes"] == x.nbytes


def test_top_repaints_a_terminal_as_sessions_come(daemon):
    screen, terminal = pty.openpty()
    command = ("accelctl", f"--address={daemon.address}", "top", "--interval=50ms")
    with running(*command, stdout=terminal), contextlib.ExitStack() as stack:
        os.close(terminal)
        lines = stack.enter_context(open(screen, "rb"))
        assert next(lines).startswith(b"\x1b[Hacceld ")
        stack.enter_context(acceld.connect(daemon.address, name="late\x1b[31m"))
        assert any(b"late?[31m" in line for line in lines)


def test_the_status_page_shows_a_client_s_markup_as_text(daemon, tmp_path):
    need("chromium-headless-shell")
    with acceld.connect(daemon.address, name=MARKUP):
        page = run(
            "chromium-headless-shell",
            "--no-sandbox",
            "--no-proxy-server",
            f"--user-data-dir={tmp_path}/profile",
            "--dump-dom",
            f"http://{daemon.metrics_address}/",
            stdin=subprocess.DEVNULL,
        )
    assert re.findall("<h2>(.*?)</h2>", page) == ["Devices", "Budgets", "Tenants", "Sessions"]
    assert f"<td>{html.escape(MARKUP, quote=False)}</td>" in page
    assert "<title>acceld</title>" in page
