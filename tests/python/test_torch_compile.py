"""torch.compile with the backend "acceld" gives what eager mode does."""

import pytest
import torch
from acceld_torch import _lowering
from torch import nn
from torch.nn import functional
from torch_fixtures import DEVICE, assert_same, native, on_both, use_daemon

__all__ = ["native", "use_daemon"]

CLOSE = {"rtol": 2e-3, "atol": 2e-4}


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    """The graphs that have been compiled for the worker."""
    torch.compiler.reset()
    made, function = [], _lowering._Lowering.function

    def note(lowering, device):
        made.append((function(lowering, device), lowering._parts))
        return made[-1][0]

    monkeypatch.setattr(_lowering._Lowering, "function", note)
    return made


def compiled(device, function, **options):
    return torch.compile(function, backend="acceld", **options) if device == DEVICE else function


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 48))
        self.mix = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))

    def forward(self, x, past):
        parts = self.project(x).split(16, -1)
        query, key, value = (each.unflatten(-1, (2, 8)).transpose(1, 2) for each in parts)
        past = torch.cat([past, key + value], 2)
        attended = functional.scaled_dot_product_attention(query, past, past)
        return x + self.mix(attended.transpose(1, 2).flatten(2)), past


def test_training_takes_one_graph_for_each_pass(native, graphs):
    def work(device, block, stem):
        def loss(pictures, past):
            return block(stem(pictures).flatten(2).mT, past)[0].square().mean()

        step, losses = compiled(device, loss, fullgraph=True), []
        optimizer = torch.optim.SGD([*block.parameters(), *stem.parameters()], 0.1)
        for _ in range(7):
            optimizer.zero_grad()
            each = step(torch.randn(4, 3, 5, 5).to(device), torch.randn(4, 2, 3, 8).to(device))
            each.backward()
            optimizer.step()
            losses.append(each.item())
        return losses, block.state_dict(), stem.state_dict()

    stem = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(True))
    assert_same(*on_both(native, work, Block(), stem), **CLOSE)
    assert [len(parts) for _, parts in graphs] == [1, 1]


def test_a_growing_cache_leaves_the_fixed_parts_recordable(native, graphs):
    @torch.no_grad()
    def work(device, block):
        step, past, outputs = compiled(device, block), torch.randn(1, 2, 3, 8).to(device), []
        for _ in range(12):
            y, past = step(torch.randn(1, 1, 16).to(device), past)
            outputs.append(y.cpu())
            del y
        return outputs, past

    assert_same(*on_both(native, work, Block()), **CLOSE)
    assert [part.can_record for part in graphs[-1][1]] == [True, False, True]


def test_inputs_are_updated_and_outputs_alias_as_in_eager_mode(native):
    def function(cache, position, x):
        cache.index_copy_(0, position, x)
        doubled = cache * 2
        x.add_(1)
        return doubled, doubled[1:].t(), x[:, 1:], x.shape[1] + 1, None

    def work(device):
        step, cache, results = compiled(device, function), torch.zeros(8, 3, device=device), []
        for index in range(8):
            x = torch.full((2, 3), float(index), device=device)[1:]
            doubled, view, part, *rest = step(cache, torch.tensor([index], device=device), x)
            doubled += 1
            x += 1
            results.append((view.cpu(), part.cpu(), *rest))
        return results, cache

    assert_same(*on_both(native, work))


def test_every_run_draws_new_random_numbers(native):
    def work(device):
        step = compiled(device, lambda x: (x + torch.rand_like(x)).sin().mul(2).cpu())
        x = torch.zeros(64, device=device)
        return [step(x) for _ in range(8)], torch.rand(4, device=device)

    assert_same(*on_both(native, work))


@torch.library.custom_op("acceld_tests::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x / 2


halve.register_fake(torch.empty_like)


def test_what_the_worker_cannot_take_runs_between_commands(native, graphs):
    def function(x):
        shifted = x.t() + torch.tensor([1.0, 2.0]).to(x.device)
        return halve(shifted.exp()).t()[1].cos(), x[x > 0].sum()

    def work(device):
        step = compiled(device, function, dynamic=True)
        return [step(torch.randn(2, length).to(device)) for length in (3, 5, 8)]

    assert_same(*on_both("cpu", work))
    assert len(graphs) >= 2


def test_an_error_in_a_graph_names_its_operator(use_daemon):
    use_daemon()
    step = torch.compile(lambda table, rows: table[rows] + 1, backend="acceld")
    table = torch.ones(3, device=DEVICE)
    with pytest.raises(IndexError, match=r"aten::index\.Tensor: index 7 is out of bounds"):
        step(table, torch.tensor([7], device=DEVICE)).cpu()
    assert step(table, torch.tensor([2], device=DEVICE)).tolist() == [2]
