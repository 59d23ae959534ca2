"""PyTorch beside the rest: kernels, the evaluator, scripts for "cuda", and installing."""

import acceld
import acceld_torch
import numpy as np
import pytest
import torch
from acceld.evaluator import Candidate, Output, Problem, evaluate, torch_reference
from torch_fixtures import DEVICE, native, run_python, use_daemon

__all__ = ["native", "use_daemon"]

SCALE = {
    "cpu": """ACCELD_KERNEL void scale(const acceld_group* g, const float* x, float* y, float by) {
        y[g->id[0]] = by * x[g->id[0]]; }""",
    "cuda": """__global__ void scale(const float* x, float* y, float by) {
        y[blockIdx.x] = by * x[blockIdx.x]; }""",
}

SCRIPT = """
import sys
import torch
from torch import nn

device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
assert isinstance(device, torch.device)
torch.cuda.manual_seed_all(1)
model = nn.Linear(4, 2).cuda()
optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.cuda.amp.GradScaler()
x = torch.randn(8, 4, device="cuda", generator=torch.Generator(device="cuda"))
start = torch.cuda.Event(enable_timing=True)
start.record()
with torch.autocast(device_type="cuda"):
    y = torch.compile(model)(x.to(device))
scaler.scale(y.float().sum()).backward()
scaler.step(optimizer)
torch.cuda.synchronize()
torch.save(model.state_dict(), sys.argv[1])
loaded = torch.load(sys.argv[1], map_location="cuda")
with torch.device("cuda"):
    z = torch.compile(model)(torch.zeros(4)) - loaded["bias"].to("cuda")
print(y.dtype, x.is_cuda, z.device, z.tolist(), torch.cuda.memory_allocated() > 0, __name__)
"""


def test_a_kernel_takes_tensors_in_order_with_pytorchs_calls(native):
    device = acceld_torch.device()
    scale = device.compile(SCALE[native], "c" if native == "cpu" else "cuda").kernel()
    x, y = torch.arange(8.0, device=DEVICE) + 1, torch.zeros(2, 4, device=DEVICE)
    scale(x[4:], y[1], 2.0, grid=4, block=1)
    x.zero_()
    assert (y + 1).tolist() == [[1, 1, 1, 1], [11, 13, 15, 17]]
    with pytest.raises(acceld.InvalidArgument, match="not contiguous"):
        scale(y.t(), x, 2.0, grid=4, block=1)
    with pytest.raises(acceld.InvalidArgument, match="float64"):
        scale(x.double(), y, 2.0, grid=4, block=1)


def test_a_triton_kernel_takes_tensors(use_daemon):
    triton = pytest.importorskip("triton")
    use_daemon(backend="cuda")
    sources = pytest.importorskip("triton_sources")
    from triton.compiler import ASTSource

    signature = dict(zip(sources.add.arg_names, ["*fp32"] * 3 + ["i32", "constexpr"], strict=True))
    source = ASTSource(sources.add, signature, {sources.add.arg_names[-1]: 128})
    add = acceld.TritonKernel(acceld_torch.device(), triton.compile(source))
    x, out = torch.randn(1000, device=DEVICE), torch.empty(1000, device=DEVICE)
    add(x, 2 * x, out, 1000, grid=8)
    assert torch.equal(out, x + 2 * x)


class Double(torch.nn.Module):
    def forward(self, x):
        return x + x


@pytest.mark.parametrize("kind", ["module", "function", "remote"])
def test_the_evaluator_takes_a_pytorch_reference(use_daemon, kind):
    daemon = use_daemon()
    references = {
        "module": Double(),
        "function": torch_reference(lambda x, by: x.mul(by)),
        "remote": torch_reference(Double(), DEVICE),
    }
    problem = Problem(
        lambda rng: {"x": rng.random(64, np.float32), "y": Output(64, np.float32), "by": 2.0},
        references[kind],
        launch=acceld.evaluator.Launch(grid=64),
    )
    sources = SCALE["cpu"], SCALE["cpu"].replace("by * x", "by + x")
    candidates = [Candidate(each, "c") for each in sources]
    results = evaluate(problem, candidates, address=daemon.address, runs=1)
    assert [each.verdict for each in results] == ["ok", "wrong"]


def test_the_launcher_runs_a_script_that_names_cuda(start, tmp_path):
    daemon, script = start("--backends=cpu"), tmp_path / "train.py"
    script.write_text(SCRIPT)
    printed = run_python(daemon, "-m", "acceld_torch", script, tmp_path / "weights.pt")
    assert printed == "torch.float16 True acceld:0 [0.0, 0.0] True __main__\n"
    unreachable = {"ACCELD_ADDRESS": f"unix:{tmp_path}/none"}
    error = run_python(daemon, "-m", "acceld_torch", script, check=False, **unreachable)
    assert error.startswith("acceld_torch: cannot use acceld:0")
