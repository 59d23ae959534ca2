"""Training on acceld gives what it gives on the same kind of device natively."""

import pytest
import torch
from torch import nn
from torch.nn import attention, functional
from torch.utils.checkpoint import checkpoint
from torch_fixtures import DEVICE, assert_same, native, on_both, run_python, use_daemon

__all__ = ["native", "use_daemon"]

CLOSE = {"rtol": 1e-3, "atol": 1e-4}


def classifier():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(72, 5)),
    )


def gradients(module):
    return [each.grad for each in module.parameters()]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.SGD, {"momentum": 0.9}),
        (torch.optim.SGD, {"momentum": 0.9, "fused": True}),
        (torch.optim.AdamW, {"foreach": False, "eps": 1e-3}),
        (torch.optim.AdamW, {"foreach": True, "eps": 1e-3}),
        (torch.optim.AdamW, {"fused": True, "eps": 1e-3}),
    ],
)
def test_optimizers(native, kind, options):
    def work(device, model):
        optimizer, losses = kind(model.parameters(), lr=0.01, **options), []
        for _ in range(4):
            pictures, labels = torch.randn(6, 3, 8, 8, device=device), torch.arange(6) % 5
            optimizer.zero_grad()
            losses.append(functional.cross_entropy(model(pictures), labels.to(device)))
            losses[-1].backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        return losses, model.state_dict(), model.eval()(pictures)

    assert_same(*on_both(native, work, classifier()), **CLOSE)


def test_attention_has_the_gradients_of_its_own_dropout(native):
    def work(device, layer):
        x = torch.randn(2, 12, 32, device=device, requires_grad=True)
        padding = torch.arange(12, device=device).ge(10).expand(2, -1)
        y = checkpoint(layer, x, None, padding, use_reentrant=False)
        (y * torch.randn(y.shape, device=device)).sum().backward()
        with torch.no_grad():
            return y, x.grad, gradients(layer), layer.eval()(x, None, padding)[:, :10]

    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
    layer.self_attn.dropout = 0.3
    assert_same(*on_both(native, work, layer), **CLOSE)


def test_a_second_derivative_of_attention_needs_its_unfused_form(native):
    def work(device, forms=("MATH",)):
        x = torch.randn(1, 2, 5, 8, device=device, requires_grad=True)
        with attention.sdpa_kernel([getattr(attention.SDPBackend, each) for each in forms]):
            y = functional.scaled_dot_product_attention(x, x, x)
        (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)

    with pytest.raises(NotImplementedError, match=r"SDPBackend\.MATH"):
        work(DEVICE, ["MATH", "FLASH_ATTENTION"])
    assert_same(*on_both(native, work), **CLOSE)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers(native, kind):
    def work(device, layer):
        x = torch.randn(7, 3, 6, device=device, requires_grad=True)
        packed = nn.utils.rnn.pack_padded_sequence(x, [7, 4, 2])
        outputs = layer(x)[0], layer(packed)[0].data
        sum(each.square().sum() for each in outputs).backward()
        return outputs, x.grad, gradients(layer)

    assert_same(*on_both(native, work, kind(6, 5, 2, bidirectional=True)), **CLOSE)


def test_a_recurrent_layer_has_the_gradients_of_its_own_dropout(native):
    layer = nn.RNN(8, 8, 2, nonlinearity="relu", bias=False, dropout=0.5).to(DEVICE)
    x = torch.randn(4, 16, 8, device=DEVICE, requires_grad=True)
    total = layer(x)[0].sum()
    total.backward()
    # The function is homogeneous of the first degree.
    assert_same((x.grad * x).sum(), total, rtol=1e-2, atol=1e-2)


def test_autocast_has_cudas_rules_and_scales_gradients(native):
    model, pictures = classifier().to(DEVICE).eval(), torch.randn(6, 3, 8, 8, device=DEVICE)
    exact = model(pictures)
    optimizer, scaler = (
        torch.optim.SGD(model.parameters(), 0.1),
        torch.amp.GradScaler(DEVICE, 2**40),
    )
    with torch.autocast(DEVICE, torch.bfloat16):
        assert model(pictures).dtype == torch.bfloat16
    with torch.autocast(DEVICE):
        rounded = model(pictures)
        assert (rounded.dtype, rounded.softmax(1).dtype) == (torch.float16, torch.float32)
        assert torch.addcmul(rounded, rounded, exact).dtype == torch.float32
    assert_same(rounded.float(), exact, rtol=0.02, atol=0.02)
    scaler.scale(rounded.float().sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    # It overflowed, so the step was left out.
    assert scaler.get_scale() == 2**39
    assert torch.equal(model(pictures), exact)


def test_function_transforms(native):
    def work(device, layer):
        rows = torch.randn(4, 3, device=device)
        per_row = torch.func.vmap(torch.func.grad(lambda x: layer(x).tanh().sum()))(rows)
        return per_row, torch.func.jvp(layer, (rows,), (rows,))

    assert_same(*on_both(native, work, nn.Linear(3, 2)))


def test_a_data_loader_has_workers_and_pinned_batches(start):
    source = """
        import torch, acceld_torch
        from torch.utils.data import DataLoader, TensorDataset
        total = torch.zeros((), device="acceld")
        data = TensorDataset(torch.arange(100.))
        for _ in range(2):
            for (batch,) in DataLoader(data, 10, shuffle=True, num_workers=2, pin_memory=True):
                assert batch.is_pinned()
                total += batch.to("acceld", non_blocking=True).sum()
        print(total.item())
    """
    assert run_python(start("--backends=cpu"), source=source) == "9900.0\n"
