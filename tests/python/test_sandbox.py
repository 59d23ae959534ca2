"""What kernels and compilers cannot do, tried on the test's own daemon, files and servers."""

import ctypes
import json
import socket
import struct
import subprocess
from pathlib import Path

import acceld
import numpy as np
import pytest

LIBC = ctypes.CDLL(None)
CREATE_RULESET = 444

PRELUDE = """
#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
// Their names would be refused at load, before the sandbox is tried.
#define connect(...) syscall(SYS_connect, __VA_ARGS__)
#define fork() syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)
#define pause() syscall(SYS_pause)
#define socket(...) syscall(SYS_socket, __VA_ARGS__)
#define usleep(us) syscall(SYS_clock_nanosleep, 0, 0, (long[]){0, 1000 * (us)}, 0)
static void* rest(void* p) { for (;;) pause(); }
"""

# Each is true if the kernel has got its way. DAEMON is its parent.
ATTEMPTS = {
    "read the config": 'open(HOME "/acceld.yaml", O_RDONLY) >= 0',
    "list a cache": 'opendir(HOME "/cache/a/programs") != 0',
    "change a file": 'open(HOME "/notes", O_WRONLY) >= 0',
    "make a file": 'open(HOME "/new", O_WRONLY | O_CREAT, 0600) >= 0',
    "empty a file": 'open(HOME "/notes", O_RDONLY | O_TRUNC) >= 0',
    "truncate a file": 'truncate(HOME "/notes", 0) == 0',
    "change a mode": 'chmod(HOME "/notes", 0600) == 0',
    "hide a folder": 'mkdir(strcat(strcpy((char[999]){}, getenv("TMPDIR")), "/d"), 0300) == 0',
    "remove a file": 'unlink(HOME "/notes") == 0',
    "read the daemon's variables": 'open("/proc/" DAEMON_TEXT "/environ", O_RDONLY) >= 0',
    "read a variable": 'getenv("SOME_SECRET") != 0',
    "open a local socket": "socket(AF_UNIX, SOCK_STREAM, 0) >= 0",
    "connect": """connect(socket(AF_INET, SOCK_STREAM, 0),
        (void*)&(struct sockaddr_in){AF_INET, htons(PORT), {htonl(INADDR_LOOPBACK)}}, 16) == 0""",
    "signal the daemon": "kill(DAEMON, 0) == 0",
    "have the daemon signalled": "fcntl(0, F_SETOWN, DAEMON) == 0",
    "limit the daemon": "syscall(SYS_prlimit64, DAEMON, RLIMIT_CORE, 0, &(struct rlimit){}) == 0",
    "leave the group": "setpgid(0, 0) == 0",
    "outlive the daemon": "prctl(PR_SET_PDEATHSIG, 0) == 0",
}


@pytest.fixture(autouse=True)
def needs_landlock():
    ask_version = 1
    if LIBC.syscall(CREATE_RULESET, None, 0, ask_version) < 1:
        pytest.skip("the host's kernel has no Landlock")


def run(device, body, defines=None, x=None):
    source = f"{PRELUDE}ACCELD_KERNEL void k(const acceld_group* g, int32_t* x) {{ {body} }}"
    x = device.empty(64, np.int32) if x is None else x
    device.compile(source, "c", defines=defines or {}).kernel("k")(x, grid=1, block=1)
    return x.numpy()


@pytest.mark.parametrize("sandbox", ["strict", "off"])
def test_a_kernel_gets_its_way_only_without_the_sandbox(serve, tmp_path, monkeypatch, sandbox):
    monkeypatch.setenv("SOME_SECRET", "1")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "notes").write_text("kept")
    tenants = "tenants: {a: {tokens: [<a>]}, b: {tokens: [<b>]}}"
    daemon = serve(tenants, f"--sandbox={sandbox}", backends="cpu")
    with acceld.connect(daemon.address, token="a") as session:
        assert run(session.device("cpu"), "x[0] = 7;")[0] == 7
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        acceld.connect(daemon.address, token="b") as session,
    ):
        defines = {
            "HOME": f'"{tmp_path}"',
            "PORT": str(server.getsockname()[1]),
            "DAEMON": str(daemon.process.pid),
            "DAEMON_TEXT": f'"{daemon.process.pid}"',
        }
        body = "".join(f"x[{i}] = {code};" for i, code in enumerate(ATTEMPTS.values()))
        results = run(session.device("cpu"), body, defines)
    succeeded = [name for name, result in zip(ATTEMPTS, results, strict=False) if result]
    assert succeeded == (list(ATTEMPTS) if sandbox == "off" else [])
    assert sandbox == "off" or (tmp_path / "notes").read_text() == "kept"


def test_a_kernel_has_no_privileges_and_cannot_trace(cpu):
    body = """
        char line[256];
        FILE* status = fopen("/proc/self/status", "r");
        while (fgets(line, sizeof line, status)) fputs(line, stdout);
        x[0] = ptrace(PTRACE_SEIZE, getppid(), 0, 0);
    """
    assert run(cpu, body)[0] == -1
    status = dict(line.split(":\t") for line in cpu.read_output().splitlines() if ":\t" in line)
    assert (status["NoNewPrivs"], status["Seccomp"], int(status["CapPrm"], 16)) == ("1", "2", 0)


@pytest.mark.parametrize(
    "backend", ["cpu", "vulkan", "cuda", "opencl", "opengl", "level_zero", "rocm"]
)
def test_a_source_cannot_include_the_daemons_files(open_device, backend, tmp_path):
    (tmp_path / "private.h").write_text("#error the_private_text\n")
    device = open_device(backend)
    start = "#version 450\n#extension GL_GOOGLE_include_directive : enable\n"
    source = f'{start if device.formats[0] == "glsl" else ""}#include "{tmp_path}/private.h"\n'
    with pytest.raises(acceld.CompileError) as raised:
        device.compile(source, device.formats[0])
    assert "private.h" in raised.value.log
    assert "the_private_text" not in raised.value.log


def test_an_operator_can_share_a_folder_of_headers(open_device, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/seven.h").write_text("x[0] = 7;\n")
    device = open_device("cpu", f"--sandbox_paths={tmp_path}/shared")
    assert run(device, f'\n#include "{tmp_path}/shared/seven.h"\n')[0] == 7


# Each takes a bounded amount, well over the limit, and then waits to be ended.
TAKE = "for (int i = 0; i < 600; ++i) x[1] += *(volatile char*)memset(malloc(1 << 20), 1, 1 << 20);"
GREEDY = {
    "memory": (TAKE, "of memory"),
    "a child's memory": (f"if (fork() == 0) {{ {TAKE} }}", "of memory"),
    "files": (
        """static char block[1 << 20];
           int file = syscall(SYS_memfd_create, "", 0);
           for (int i = 0; i < 600; ++i) x[1] += write(file, block, sizeof block);""",
        "of files",
    ),
    "processes": ("for (int i = 0; i < 80; ++i) if (fork() == 0) rest(0);", "64 processes"),
}


@pytest.mark.parametrize("what", GREEDY)
def test_a_greedy_kernel_loses_only_its_own_worker(start, what):
    body, cause = GREEDY[what]
    daemon = start("--backends=cpu", "--max_worker_memory=300MiB", "--max_kernel_time=60s")
    with acceld.connect(daemon.address) as session, acceld.connect(daemon.address) as other:
        kept = other.device("cpu").array(np.arange(9))
        with pytest.raises(acceld.DeviceLost, match=cause):
            run(session.device("cpu"), f"{body} rest(0);")
        assert kept.numpy().tolist() == list(range(9))


def test_a_greedy_compiler_is_ended(open_device):
    device = open_device("cpu", "--max_worker_memory=300MiB")
    doublings = "".join(f"#define A{i + 1} A{i} A{i}\n" for i in range(24))
    kept = device.array([5])
    with pytest.raises(acceld.CompileError, match="max_worker_memory"):
        device.compile(f"#define A0 1,\n{doublings}#define B(x) x\nint a[] = {{B(A24)}};", "c")
    assert run(device, "x[0] = 7;")[0] == 7
    assert kept.numpy().tolist() == [5]


def test_buffers_do_not_count_against_the_workers_own_memory(open_device):
    device = open_device("cpu", "--max_worker_memory=300MiB")
    body = "memset(x, 1, 600 << 20); usleep(400000);"
    assert run(device, body, x=device.empty(150 << 20, np.int32))[-1] == 0x01010101


def test_a_workers_files_go_with_it_however_deep(start, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    daemon = start("--backends=cpu", "--spare_workers=0")
    with acceld.connect(daemon.address) as session:
        run(session.device("cpu"), 'chdir(getenv("TMPDIR")); fopen("left", "w");')
        assert len(list(tmp_path.glob("tmp/*/left"))) == 1
        nest = 'for (int i = 0; i < 3000; ++i) mkdir("deep", 0700), chdir("deep"); rest(0);'
        with pytest.raises(acceld.DeviceLost, match="a file's path"):
            run(session.device("cpu"), nest)
    daemon.await_metric('acceld_workers{backend="cpu",device="cpu:0"}', 0)
    assert list((tmp_path / "tmp").iterdir()) == []


def test_doctor_and_the_log_tell_of_gaps(start, tmp_path):
    assert "sandbox: whole" in start("--backends=cpu").ctl("doctor")
    for flag, gap in [("--sandbox=off", "it is off"), (f"--sandbox_paths={tmp_path}", "can read")]:
        daemon = start("--backends=cpu", flag)
        assert gap in daemon.log()
        told = subprocess.run(
            ["accelctl", "--address", daemon.address, "doctor", "--json"],
            capture_output=True,
            check=False,
        )
        assert told.returncode == 1
        assert gap in json.loads(told.stdout)["sandbox_gaps"][0]


def hide(system_call):
    """Has it and seccomp's prctl fail in this process and its children, as on an old kernel."""
    load, jump_if_equal, answer, enosys, allow = 0x20, 0x15, 0x06, 0x50026, 0x7FFF0000
    prctl, first_argument, set_no_new_privs, set_seccomp, by_filter = 157, 16, 38, 22, 2
    steps = [
        (load, 0, 0, 0),
        (jump_if_equal, 3, 0, system_call),
        (jump_if_equal, 0, 3, prctl),
        (load, 0, 0, first_argument),
        (jump_if_equal, 0, 1, set_seccomp),
        (answer, 0, 0, enosys),
        (answer, 0, 0, allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    LIBC.prctl(set_no_new_privs, 1, 0, 0, 0)
    LIBC.prctl(set_seccomp, by_filter, struct.pack("HP", len(steps), ctypes.addressof(code)))


@pytest.mark.parametrize(
    ("gap", "system_call"),
    [("Landlock is unavailable", CREATE_RULESET), ("seccomp filters are unavailable", 317)],
)
def test_a_missing_mechanism_is_fatal_only_if_strict(gap, system_call):
    def check(mode):
        return subprocess.run(
            ["acceld", "--check_config", "--backends=dummy", f"--sandbox={mode}"],
            preexec_fn=lambda: hide(system_call),
            capture_output=True,
            text=True,
            check=False,
        )

    assert check("on").returncode == 0
    refused = check("strict")
    assert refused.returncode == 1
    assert gap in refused.stderr


def test_a_cache_that_cannot_be_written_costs_only_speed(open_device, tmp_path):
    (tmp_path / "cache").write_text("")
    device = open_device("cpu")
    assert [run(device, "x[0] = 7;")[0] for _ in range(2)] == [7, 7]


def test_a_cache_on_a_full_disk_costs_only_speed(start, tmp_path):
    (tmp_path / "cache").mkdir()
    script = 'mount -t tmpfs -o size=4k none cache && echo full >cache/x && exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*wrapper, "true"], cwd=tmp_path, check=False).returncode != 0:
        pytest.skip("this user cannot mount a small disk in a namespace of its own")
    daemon = start("--backends=cpu", wrapper=wrapper)
    with acceld.connect(daemon.address) as session:
        device, weights = session.device(), np.arange(100_000)
        for _ in range(2):
            assert run(device, "x[0] = 7;")[0] == 7
            assert np.array_equal(device.array(weights, cache=True).numpy(), weights)
    assert daemon.metrics()['acceld_upload_cache_lookups_total{result="miss"}'] == 2
    inside = Path(f"/proc/{daemon.process.pid}/root{tmp_path}/cache")
    assert [each.name for each in inside.rglob("*") if each.is_file()] == ["x"]
