"""What the config file lets each tenant have."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import acceld
import grpc
import numpy as np
import pytest

ONE = {"grid": 1, "block": 1}
MIB = 1 << 20


@pytest.fixture
def pair(serve):
    """A daemon whose tenant a has those keys, and whose tenant b has none."""

    def serve_pair(keys, *flags, **options):
        return serve(
            f"tenants:\n  a: {{tokens: <a>, {keys}}}\n  b: {{tokens: <b>}}", *flags, **options
        )

    return serve_pair


def connect(daemon, token="a"):
    return acceld.connect(daemon.address, token=token)


def test_a_budget_spans_a_tenants_sessions_and_each_tenant_has_its_own_series(pair, config):
    daemon = pair("budget: 10 MiB, soft_budget: 1MiB")
    first, second, other = (connect(daemon, token).device() for token in "aab")
    kept = [first.zeros(6 * MIB, np.uint8), other.zeros(20 * MIB, np.uint8)]
    with pytest.raises(acceld.OutOfMemory, match='"tenant:a" has 4 MiB left of its 10 MiB'):
        second.zeros(5 * MIB, np.uint8)
    metrics = daemon.metrics()
    series = 'acceld_tenant_memory_used_bytes{backend="dummy",device="dummy:0",tenant="%s"}'
    assert [metrics[series % name] for name in "ab"] == [each.nbytes for each in kept]
    assert metrics['acceld_tenant_sessions{tenant="a"}'] == 2
    assert metrics['acceld_pressure_events_total{level="soft",scope="tenant"}'] == 1

    config.write("tenants: {a: {tokens: <a>, budget: 11MiB}}")
    assert daemon.reload()
    kept.append(second.zeros(5 * MIB, np.uint8))
    with pytest.raises(acceld.OutOfMemory):
        second.zeros(1)


@pytest.mark.parametrize(
    ("budget", "refusers"),
    [
        ("25%", ["heap:d0", "heap:d0"]),
        ("{dummy:1: 25%}", [None, "dummy:1"]),
        ("{dummy: 12.5%}", ["dummy", "dummy"]),
    ],
)
def test_a_percentage_is_of_the_budget_that_it_names(pair, budget, refusers):
    daemon = pair(f"budget: {budget}", "--backend_option=dummy.devices=2,dummy.capacity=40MiB")
    session = connect(daemon)
    for index, refuser in enumerate(refusers):
        device = session.device(f"dummy:{index}")
        device.zeros(10 * MIB, np.uint8).free()
        if refuser is None:
            device.zeros(11 * MIB, np.uint8).free()
            continue
        with pytest.raises(acceld.OutOfMemory, match=f"tenant:a/{refuser}.* 10 MiB limit"):
            device.zeros(11 * MIB, np.uint8)


def test_pinned_memory_has_its_own_cap(pair):
    try:
        device = connect(pair("max_pinned_memory: 8MiB", backends="cuda")).device("cuda")
    except acceld.NoDevice as error:
        pytest.skip(str(error))
    kept = [device.zeros(64 * MIB, np.uint8), device.zeros(8 * MIB, np.uint8, memory="host_cached")]
    with pytest.raises(acceld.OutOfMemory, match="tenant:a/pinned"):
        device.zeros(MIB, np.uint8, memory="host_visible")
    assert device.session.info().buffer_count == len(kept)


def test_a_tenant_sees_and_gets_only_its_devices(pair):
    daemon = pair("devices: [Dummy:1]", "--backend_option=dummy.devices=2")
    session = connect(daemon)
    assert [each.name for each in session.devices()] == [session.device().name] == ["dummy:1"]
    with pytest.raises(acceld.PermissionDenied, match='tenant "a" may not use dummy:0'):
        session.device("dummy:0")
    assert len(connect(daemon, "b").devices()) == 2


def test_sessions_workers_and_objects_are_capped_and_come_back(pair):
    daemon = pair("max_sessions: 2, max_workers: 1, max_objects: 10, max_queued_bytes: 1KiB")
    first, second = connect(daemon), connect(daemon)
    with pytest.raises(acceld.LimitExceeded, match='"a" has 2 sessions'):
        connect(daemon)
    device = first.device()
    with pytest.raises(acceld.LimitExceeded, match='"a" has 1 workers'):
        second.device()
    with pytest.raises(acceld.LimitExceeded, match="10 objects"):
        [device.zeros(1) for _ in range(10)]
    gate = first.gate()
    device.update(device.zeros(512), np.zeros(512), after=gate.point)
    with pytest.raises(acceld.LimitExceeded, match="queued"):
        device.zeros(1)
    assert len([connect(daemon, "b").device() for _ in range(3)]) == 3
    first.close()
    second.device()
    connect(daemon).close()


def test_a_tenant_that_floods_the_daemon_with_calls_holds_up_only_itself(pair):
    daemon = pair("max_calls: 20")
    with grpc.insecure_channel(daemon.address) as channel:
        watch = channel.unary_stream("/acceld.v1.Acceld/WatchPressure")
        calls = [watch(b"", metadata=[("authorization", "Bearer a")]) for _ in range(500)]
        for call in calls:
            call.initial_metadata()
        daemon.await_metric('acceld_errors_total{reason="limit_exceeded",source="call"}', 480)
        with pytest.raises(acceld.LimitExceeded, match="20 calls"):
            connect(daemon)
        assert connect(daemon, "b").device().array([1]).numpy().tolist() == [1]


def test_the_watchdog_ends_a_stuck_kernel_but_not_a_long_line_of_short_ones(pair):
    daemon = pair("max_kernel_time: 500 ms")
    device, other = connect(daemon).device(), connect(daemon, "b").device()
    script = "short() sleep 20ms\nlong() sleep 1500ms\nstuck() hang"
    mine, theirs = device.compile(script, "dummy"), other.compile(script, "dummy")
    unlimited = theirs.kernel("long")(**ONE)
    for _ in range(70):
        mine.kernel("short")(**ONE)
    device.queue().barrier(after=device.barrier()).wait()
    unlimited.wait()
    mine.kernel("stuck")(**ONE, queue=(queue := device.queue()))
    with (
        ThreadPoolExecutor() as pool,
        pytest.raises(acceld.TimeLimitExceeded, match="limit of 500ms"),
    ):
        # Progress on another queue does not hide it.
        pool.submit(lambda: [mine.kernel("short")(**ONE).wait() for _ in range(3000)]).result()
    with pytest.raises(acceld.TimeLimitExceeded, match="operation 1 of"):
        queue.synchronize()


def test_the_watchdog_ends_a_program_that_never_loads(pair):
    session = connect(pair("max_compile_time: 3s", backends="cpu"))
    kernel = "ACCELD_KERNEL void k(const acceld_group* g) {}\n"
    stuck = "__attribute__((constructor)) void f(void) { for (;;); }"
    with pytest.raises(acceld.TimeLimitExceeded, match=r"compiled or loaded .* 3s"):
        session.device().compile(kernel + stuck, "c")
    assert session.device().array([1]).numpy().tolist() == [1]


def check(config, *flags):
    command = ["acceld", "--check_config", "--config=acceld.yaml", "--backends=dummy", *flags]
    return subprocess.run(
        command, cwd=config.path.parent, capture_output=True, text=True, timeout=60, check=False
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tenants:\n  a:\n    budgte: 1GB", ":3: tenants.a.budgte: there is no such key"),
        ("\n\nlisen: x", ":3: lisen: there is no such key"),
        ("config: other.yaml", ":1: config: there is no such key"),
        ("tenants:\n  a: {budget: 8}", ":2: tenants.a.budget: 8 needs a unit"),
        ("tenants:\n  a: {budget: 8G}", ':2: tenants.a.budget: "8G" is not a size'),
        ("tenants:\n  a:\n    budget: 1,5 GB", ":3: tenants.a.budget"),
        ("tenants:\n  a: {budget: {total: 5%}}", "not a percentage"),
        ("tenants:\n  a: {budget: {cdua: 5%}}", "tenants.a.budget.cdua"),
        ("tenants:\n  a: {max_kernel_time: 30}", '"30" is not a duration'),
        ("tenants:\n  a: {max_kernel_time: 1 5s}", "not a duration"),
        ("tenants:\n  a: {max_sessions: 010}", "plain digits"),
        ("tenants:\n  a: {admin: maybe}", "true or false"),
        (
            "tenants:\n  a:\n    devices:\n      - cuda\n      - auto",
            ':5: tenants.a.devices: "auto"',
        ),
        ("tenants:\n  a: {devices: }", "no value"),
        ("tenants:\n  a: {tokens: hunter2}", "token's hash"),
        (
            "tenants:\n  a: {tokens: <t>}\n  b: {tokens: <t>}",
            ':3: tenants.b.tokens: tenant "a" has it',
        ),
        ("tenants:\n  a: {users: no-such-user}", "no user"),
        ("tenants:\n  a: {certificates: x}", "tls.client_ca"),
        ("tenants:\n  a: {}\n  a: {}", ":3: tenants.a: it is given twice"),
        ("tenants:\n  ../a: {}", "a tenant's name"),
        ("tenants:\na: {}", ":1: tenants: it lists no tenant"),
        ("anonymous: a", 'no tenant "a"'),
        ("anonymous: a\ntenants: {a: {per_user: true}}", ":1: anonymous: "),
        ("tenants:\n  a: {per_user: true, users: 0}", "takes no tokens, users"),
        ("tenants:\n  a: {per_user: true}\n  b: {per_user: true}", '"a" has per_user already'),
        ("quiet: true\n---\ntenants: {a: {}}", ":2: a second document"),
        ("tenants: [", ":1: "),
        ("tenants:\n\ta:\n\t\tadmin: true", "not tabs"),
        ("[" * 5000, ":1: "),
        ("tls: {certificate: none.pem}", ":1: tls.certificate: cannot read"),
        ("quiet: true\nmax_lease: soon", ":2: max_lease: "),
        ("max_sessions: many", ":1: max_sessions: "),
        ("cache_size: 5", ":1: cache_size: 5 needs a unit"),
        ("quiet: true\nbudget: {dumy: 1GB}", ":2: budget"),
        ("quiet: true\nbudget: 1GB", ":2: budget"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_in_the_file_is_reported_with_its_line(config, text, message):
    config.write(text)
    result = check(config)
    assert result.returncode == 2
    assert result.stderr.startswith("acceld: acceld.yaml")
    assert message in result.stderr
    assert "hunter2" not in result.stderr


def test_a_file_from_windows_sets_flags_and_the_command_line_wins(start, config):
    lines = [
        "---",
        "max_sessions: 1",
        "default_lease: 2 min",
        "budget:",
        "  dummy: 1.5 GB",
        "native_graphs: no",
        "quiet: yes",
        "backend_option: {dummy.devices: 3}",
        "backends: [cpu, vulkan]",
        "anonymous: all",
        "tenants:",
        "  all:",
    ]
    config.path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert check(config).stdout == "the configuration is valid\n"
    daemon = start("--config=acceld.yaml", "--backends=dummy")
    with acceld.connect(daemon.address) as session:
        assert [each.backend for each in session.devices()] == ["dummy"] * 3
        assert (
            daemon.metrics()['acceld_budget_limit_bytes{budget="dummy",scope="backend"}'] == 1.5e9
        )
        with pytest.raises(acceld.LimitExceeded):
            acceld.connect(daemon.address)


@pytest.mark.parametrize(
    "text", ["", "tenants: {a: {tokens: <new>, budgte: 1GB}}", "tenants: {a: {}}\nlisen: x"]
)
def test_a_reload_of_a_bad_file_changes_nothing(pair, config, text):
    daemon = pair("max_sessions: 5")
    kept = connect(daemon).device().array([7])
    config.write(text)
    assert not daemon.reload()
    assert kept.numpy().tolist() == [7]
    for token in ("new", None):
        with pytest.raises(acceld.Unauthenticated):
            connect(daemon, token)


def test_the_sample_file_is_valid(kernels):
    sample = kernels.parents[1] / "deploy/acceld.yaml"
    subprocess.run(["acceld", "--check_config", f"--config={sample}"], check=True, timeout=60)
