"""Tensors on acceld: operators, views, copies, random numbers and saving."""

import copy
import io
import pickle
import random
import threading

import pytest
import torch
import torch_opinfo
from torch_fixtures import DEVICE, assert_same, native, on_both, run_python, use_daemon

__all__ = ["native", "use_daemon"]

# Sparse tensors, and CUDA's own compiler.
UNSUPPORTED = ("sparse.", "to_sparse", "jiterator_")


@pytest.mark.filterwarnings("ignore")
def test_a_seeded_sample_of_pytorchs_own_operator_tests_matches_the_cpu(use_daemon):
    use_daemon()
    entries = [op for op in torch_opinfo.entries() if not op.name.startswith(UNSUPPORTED)]
    chosen = random.Random(18).sample(entries, 150)
    for op in [*chosen, *(op for op in entries if op.name == "linalg.lstsq")]:
        assert torch_opinfo.check(op, samples=5, gradients=True), op.name


def test_recursive_kernels_have_their_stacks(native):
    def work(device):
        x = torch.linspace(-9, 9, 100_000, device=device)
        return torch.special.bessel_j1(x), torch.special.bessel_y1(x.abs())

    assert_same(*on_both(native, work))


def test_views_share_memory_with_their_base(native):
    def work(device):
        x = torch.arange(24.0, device=device).view(2, 3, 4)
        x.transpose(0, 2)[1:3].mul_(-1)
        x[0, :, ::2] = x[1, :, 1::2]
        x.view(torch.int32)[1, 2].add_(1)
        x.diagonal(0, 1, 2).zero_()
        return x, x.unfold(2, 2, 1), torch.view_as_complex(x.view(2, 3, 2, 2)).conj() * 1j

    assert_same(*on_both(native, work))


@pytest.mark.parametrize("count", [0, 1, 70_000, 600_000, 3_000_000])
def test_copies_keep_values_whatever_the_size_layout_and_type(use_daemon, transport, count):
    use_daemon()
    source = torch.randn(count, 2)
    for view in (source, source.t(), source[::2], source[:, 1], source[:1].expand(3, -1, -1)):
        there = view.to(DEVICE)
        assert torch.equal(there.cpu(), view)
        assert torch.equal(there.to("cpu", torch.float64), view.double())
        assert torch.equal(view.to(DEVICE, torch.float16).cpu(), view.half())
    target = torch.zeros(2, count, 2, device=DEVICE)
    target[:, :, 0] = source[:, 1]
    back = torch.ones(2, count, 4)
    back[..., ::2].copy_(target)
    assert torch.equal(back[1, :, 0], source[:, 1])
    assert not back[..., 2].any()


def test_an_upload_has_its_values_at_the_call_although_the_device_is_busy(use_daemon):
    use_daemon()
    batch = torch.empty(1_000_000).pin_memory()
    assert batch.is_pinned()
    assert not torch.empty(1).is_pinned()
    square, sums = torch.randn(700, 700, device=DEVICE), []
    for number in range(6):
        square @ square
        sums.append(batch.fill_(number).to(DEVICE, non_blocking=True).sum())
    assert torch.stack(sums).tolist() == [1e6 * number for number in range(6)]


def test_sizes_that_depend_on_values_are_right_each_time(native):
    def work(device):
        results = []
        for limit in (0.2, 0.9, -1.0, 0.5):
            x = torch.rand(50, device=device)
            kept = x[x < limit]
            results += (
                kept,
                (x * 9).long().unique(),
                x.gt(limit).nonzero(),
                (x * 5).long().bincount(),
            )
        return results

    assert_same(*on_both(native, work))


def test_sizes_that_keep_changing_are_predicted(use_daemon):
    daemon = use_daemon()

    def work(device, norm, convolution):
        results = []
        for length in range(5, 40):
            x = torch.randn(2, 4, length, 8, device=device)
            attended = torch.nn.functional.scaled_dot_product_attention(x, x, x)
            results.append(convolution(norm(attended)) + torch.arange(6, device=device))
        return results

    ours, theirs = on_both("cpu", work, torch.nn.LayerNorm(8), torch.nn.Conv2d(4, 3, 3))
    reads = [value for name, value in daemon.metrics().items() if 'command="read"' in name]
    assert 0 < sum(reads) < 30
    assert_same(ours, theirs)


def test_out_arguments_are_resized_and_storages_grow(native):
    def work(device):
        x, out = torch.randn(5, 3, device=device), torch.empty(0, device=device)
        torch.add(x, 1, out=out)
        grown = x.clone().resize_(40)[:15]
        values, indices = torch.empty(0, device=device), out.new_empty(0, dtype=torch.int64)
        torch.median(x, 0, out=(values, indices))
        return out, grown, values, indices

    assert_same(*on_both(native, work))


def test_a_seed_gives_the_numbers_that_it_gives_natively(native):
    def work(device):
        own = torch.Generator(device).manual_seed(5)
        drawn = [torch.randn(1000, device=device), torch.rand(3, device=device, generator=own)]
        state = own.get_state()
        drawn += torch.randperm(50, device=device, generator=own), torch.rand(7, device=device)
        own.set_state(state)
        drawn.append(torch.randperm(50, device=device, generator=own))
        drawn.append(torch.nn.functional.dropout(torch.ones(500, device=device), 0.3))
        assert torch.equal(drawn[2], drawn[4])
        assert own.initial_seed() == 5
        return drawn

    assert_same(*on_both(native, work))


def test_a_model_is_saved_loaded_and_copied_with_its_weights_tied(use_daemon):
    use_daemon()
    model = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 9))
    weight = model[1].weight = model[0].weight
    expected = copy.deepcopy(model.state_dict())
    model.to(DEVICE)
    assert model[0].weight is model[1].weight is weight
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert loaded["0.weight"].device == torch.device(DEVICE, 0)
    assert loaded["0.weight"].data_ptr() == loaded["1.weight"].data_ptr()
    on_cpu = torch.load(io.BytesIO(file.getvalue()), map_location="cpu")
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    for each in (loaded, on_cpu, *(each.state_dict() for each in copies)):
        assert_same(each, expected, rtol=0, atol=0)
    assert model.cpu()[0].weight is model[1].weight


def test_events_streams_and_memory_figures(native):
    assert torch.accelerator.current_accelerator().type == DEVICE
    assert torch.accelerator.device_count() >= 1
    x = torch.ones(1024, 1024, device=DEVICE)
    assert torch.accelerator.memory_allocated() == x.nbytes
    start, end = torch.Event(DEVICE, enable_timing=True), torch.acceld.Event(True)
    start.record()
    with torch.acceld.stream(side := torch.acceld.Stream()):
        assert torch.acceld.current_stream() == side
        y = x @ x
    torch.acceld.current_stream().wait_stream(side)
    end.record()
    side.wait_event(end)
    end.synchronize()
    assert isinstance(side.record_event(torch.acceld.Event()), torch.acceld.Event)
    assert end.query()
    assert start.elapsed_time(end) > 0
    for _ in range(5):
        y = x @ x
    torch.accelerator.synchronize()
    assert torch.acceld.current_stream().query()
    assert y[5, 7].item() == 1024
    del x, y
    assert torch.acceld.max_memory_allocated() >= 8 << 20
    torch.acceld.empty_cache()
    assert torch.acceld.memory_reserved() == 0
    free, total = torch.acceld.mem_get_info()
    assert 0 < free <= total


def test_threads_share_the_device(use_daemon):
    use_daemon()
    totals = {}

    def count(step):
        x = torch.zeros(100, device=DEVICE)
        for index in range(600):
            x = (x + step).index_select(0, torch.randperm(100, device=DEVICE))
            if index % 100 == 0:
                assert x[0].item() == step * (index + 1)
        totals[step] = x.sum().item()

    threads = [threading.Thread(target=count, args=(step,)) for step in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {step: 60_000 * step for step in range(1, 5)}


def test_a_second_device_has_tensors_and_gradients_of_its_own(start):
    daemon = start("--backends=dummy", "--backend_option=dummy.devices=2")
    source = """
        import torch, acceld_torch
        x = torch.arange(500_000., device="acceld", requires_grad=True)
        y = (2 * x).to("acceld:1")
        (y * torch.ones(1, device="acceld:1")).sum().backward()
        print(torch.accelerator.device_count(), y.device, y[-1].item(), x.grad.unique().tolist())
        for bad in (lambda: x + y, lambda: torch.ones(1, device="acceld:2")):
            try:
                bad()
            except RuntimeError as error:
                print(error)
        print(acceld_torch.device(0).name, acceld_torch.device(1).name)
    """
    lines = run_python(daemon, source=source, ACCELD_DEVICE="dummy:1").splitlines()
    assert lines[0] == "2 acceld:1 999998.0 [2.0]"
    assert "acceld:0 and acceld:1" in lines[1]
    assert "there is no acceld:2" in lines[-2]
    assert lines[-1] == "dummy:1 dummy:0"
