"""PyTorch on acceld when things go wrong: errors, budgets, swapping, parking and restarts."""

import contextlib
import os
import signal

import acceld
import pytest
import torch
from torch_fixtures import DEVICE, assert_same, native, natively, run_python, use_daemon

__all__ = ["native", "use_daemon"]

MIB = 1 << 20


def ones(*shape, dtype=None):
    return torch.ones(shape, dtype=dtype, device=DEVICE)


def test_bad_arguments_raise_in_their_own_line_and_name_the_operator(native):
    x = ones(2, 3)
    for kind, text, call in [
        (RuntimeError, "shapes cannot be multiplied", lambda: x @ x),
        (
            RuntimeError,
            "aten::convolution: ",
            lambda: torch.conv2d(ones(1, 2, 4, 4), ones(1, 3, 2, 2)),
        ),
        (NotImplementedError, "aten::bitwise_not.*Float", lambda: x.bitwise_not()),
        (torch.linalg.LinAlgError, "singular", lambda: torch.linalg.inv(ones(2, 2))),
        (RuntimeError, r"same device(.|\n)*aten::mm", lambda: x @ torch.ones(3, 2)),
        (NotImplementedError, "aten::_to_sparse.*only dense", x.to_sparse),
    ]:
        with pytest.raises(kind, match=text):
            call()
    assert x.sum().item() == 6


def test_an_operator_with_only_a_cpu_kernel_does_not_fall_back(use_daemon):
    use_daemon()
    with torch.library._scoped_library("acceld_cpu_only", "DEF") as library:
        library.define("double(Tensor x) -> Tensor")
        library.impl("double", lambda x: 2 * x, "CPU")
        with pytest.raises(NotImplementedError, match="double has no kernel for acceld"):
            torch.ops.acceld_cpu_only.double(ones(1))


def test_a_late_error_leaves_no_wrong_value_to_read(use_daemon):
    use_daemon()
    table, weights = torch.arange(4.0, device=DEVICE), ones(4)
    good, bad = torch.tensor([1], device=DEVICE), torch.tensor([9], device=DEVICE)
    for _ in range(10):
        weights.sub_(table.index_put((good,), ones(1)).neg().sum() * 0)
    before = table + 1
    made = []

    def step():
        made.append(table.index_put((bad,), ones(1)))
        made.append(made[0].neg())
        made[1].tolist()

    with pytest.raises(IndexError, match=r"aten::_index_put_impl_.*index 9(.|\n)*BLOCKING"):
        step()
    for tensor in made:
        with pytest.raises(RuntimeError, match=r"no values, because of an earlier error.*index 9"):
            tensor + 1
        with pytest.raises(RuntimeError, match="no values"):
            tensor.cpu()
    assert (before + weights).tolist() == [2, 3, 4, 5]


def test_blocking_mode_raises_a_late_error_in_its_own_line(start):
    source = """
        import torch, acceld_torch
        table = torch.ones(4, device="acceld")
        for row in (1, 9):
            table.index_select(0, torch.tensor([row], device="acceld"))
            print(row)
    """
    error = run_python(
        start("--backends=cpu"), source=source, check=False, ACCELD_TORCH_BLOCKING="1"
    )
    assert "line 5" in error
    assert "IndexError: aten::index_select" in error


def test_a_lost_worker_loses_its_tensors_and_new_ones_work(use_daemon):
    daemon = use_daemon()
    old = ones(3)
    assert old.sum().item() == 3
    os.kill(daemon.device.session.info().devices[0].worker_pid, signal.SIGKILL)
    with pytest.raises(RuntimeError, match="Its tensors are lost"):
        (old + 1).cpu()
    with pytest.raises(RuntimeError, match="lost with its device"):
        old + 1
    assert (ones(3) + torch.rand(3, device=DEVICE)).floor().sum().item() == 3


def test_a_failed_assertion_on_a_gpu_harms_only_its_tensors(use_daemon):
    use_daemon(backend="cuda")
    with pytest.raises(RuntimeError, match=r"assert|Assert"):
        ones(4)[torch.tensor([9], device=DEVICE)].cpu()
    # The first error may have come before the loss.
    with contextlib.suppress(RuntimeError):
        torch.acceld.synchronize()
    assert ones(3).sum().item() == 3


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_tensors_and_temporary_memory_are_both_within_the_budget(use_daemon, backend):
    base = 2048 * MIB if backend == "cuda" else 0
    daemon = use_daemon(backend=backend, hard_limit_bytes=base + 200 * MIB)
    session = daemon.device.session
    assert ones(1).item() == 1
    spare = session.info().budget.available_bytes
    with pytest.raises(torch.OutOfMemoryError, match="session:"):
        ones(spare + 64 * MIB, dtype=torch.uint8)
    x = ones(spare * 3 // 4 // 4)
    # A median sorts a copy.
    with pytest.raises(torch.OutOfMemoryError, match=r"aten::median.*temporary memory.*session:"):
        x.median()
    used = session.info().budget.used_bytes
    assert x[: 4 * MIB].median().item() == 1
    assert session.info().budget.used_bytes >= used + 16 * MIB
    del x
    # The cache gives way.
    assert ones(spare * 4 // 5, dtype=torch.uint8)[-1].item() == 1
    torch.acceld.empty_cache()
    assert session.info().budget.available_bytes >= spare - base // 4


def train(device, pause=lambda: None):
    torch.manual_seed(3)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Dropout()).to(device)
    optimizer, losses = torch.optim.Adam(model.parameters()), []
    torch.manual_seed(4)
    run = torch.compile(torch.tanh, backend="acceld") if device == DEVICE else torch.tanh
    for _ in range(3):
        loss = run(model(torch.randn(8, 64, device=device))).sum()
        pause()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_training_goes_on_across_restarts(use_daemon, backend):
    daemon = use_daemon(backend=backend)
    assert_same(train(DEVICE, daemon.restart), natively(backend, train), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("backend", ["dummy", "cuda"])
def test_training_goes_on_after_being_swapped_out(use_daemon, backend):
    size = 4096 * MIB if backend == "cuda" else 256 * MIB
    if backend == "cuda":
        uuid = torch.cuda.get_device_properties(0).uuid if torch.cuda.is_available() else ""
        daemon = use_daemon(f"--budget=heap:{uuid}={size}", "--spare_workers=0", backend=backend)
    else:
        daemon = use_daemon(f"--backend_option=dummy.capacity={size}", backend=backend)
    ballast = torch.arange(size // 2 // 8, device=DEVICE)

    def crowd_out():
        torch.acceld.synchronize()
        with acceld.connect(daemon.address) as other:
            other.device(backend).zeros(size * 5 // 8, "uint8").fill(1).wait(60)
            assert daemon.device.session.info().swapped_bytes > 0

    expected = natively("cpu" if backend == "dummy" else backend, train)
    assert_same(train(DEVICE, crowd_out), expected, rtol=1e-4, atol=1e-4)
    assert torch.equal(ballast.cpu(), torch.arange(len(ballast)))


def test_ctrl_c_loses_no_call(start):
    source = """
        import signal, time, torch, acceld_torch
        x, y = torch.zeros(2, device="acceld"), torch.ones(2, device="acceld")
        x.add_(y).cpu()
        armed = False
        def interrupt(*_):
            global armed
            if armed:
                armed = False
                raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.0007, 0.0007)
        sure = unsure = 0
        while unsure < 300:
            try:
                armed = True
                while True:
                    x.add_(y)
                    sure += 1
                    if sure % 50 == 0:
                        x.cpu()
            except KeyboardInterrupt:
                unsure += 1
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(0 <= x[0].item() - 1 - sure <= unsure, sure > 300)
    """
    assert run_python(start("--backends=cpu"), source=source) == "True True\n"


def test_without_pytorch_the_daemon_says_what_to_install(start, tmp_path):
    assert f"PyTorch: {torch.__version__} for cpu" in start("--backends=cpu").ctl("doctor")
    packages = tmp_path / "lib/python3.12/site-packages"
    for folder, advice in [
        ("other", "install the packages torch and acceld-torch"),
        ("torch", "install the package acceld-torch beside it"),
        ("acceld_torch/_built", "python -m acceld_torch --build"),
    ]:
        (packages / folder).mkdir(parents=True)
        daemon = start(
            "--backends=cpu", f"--torch={tmp_path}", f"--state_dir={packages / folder}/s"
        )
        assert advice in daemon.ctl("doctor")
    (packages / "acceld_torch/_built/worker.json").write_text('{"library": "gone.so"}')
    daemon = start("--backends=cpu", f"--torch={tmp_path}", f"--state_dir={tmp_path}/last")
    source = """
        import torch, acceld_torch
        assert not torch.accelerator.is_available()
        torch.ones(1, requires_grad=True).sum().backward()
        torch.ones(1, device="acceld")
    """
    error = run_python(daemon, source=source, check=False)
    assert "cpu:0 at" in error
    assert "does not run PyTorch (PyTorch: what acceld_torch built in" in error
