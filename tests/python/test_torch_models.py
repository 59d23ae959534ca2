"""Published models, with only the device's name changed. They take the model hub."""

import pytest
import torch
from torch_fixtures import assert_same, on_both, use_daemon

__all__ = ["use_daemon"]


def fetched(load, *arguments, **options):
    try:
        return load(*arguments, **options)
    except OSError as error:
        pytest.skip(f"the model hub cannot be reached: {error}")


def losses_of(model, loss):
    optimizer, losses = torch.optim.AdamW(model.train().parameters(), 1e-4), []
    for _ in range(3):
        optimizer.zero_grad()
        (each := loss()).backward()
        optimizer.step()
        losses.append(each.item())
    return losses


def test_distilgpt2_generates_the_same_tokens(use_daemon):
    transformers = pytest.importorskip("transformers")
    use_daemon()
    name = "distilbert/distilgpt2"
    model = fetched(transformers.AutoModelForCausalLM.from_pretrained, name)
    prompt = fetched(transformers.AutoTokenizer.from_pretrained, name)(
        "A laptop without a GPU", return_tensors="pt"
    )

    def work(device, model):
        assert model.lm_head.weight is model.transformer.wte.weight
        inputs = {key: value.to(device) for key, value in prompt.items()}
        return [
            model.generate(**inputs, max_new_tokens=12, do_sample=sample).tolist()
            for sample in (False, True)
        ]

    ours, theirs = on_both("cpu", work, model)
    assert ours == theirs


def test_distilbert_is_fine_tuned_to_the_same_losses(use_daemon):
    transformers = pytest.importorskip("transformers")
    use_daemon()
    name = "distilbert/distilbert-base-uncased"
    model = fetched(transformers.AutoModelForSequenceClassification.from_pretrained, name)
    texts = ["It trains on the other machine.", "Nothing works."]
    batch = fetched(transformers.AutoTokenizer.from_pretrained, name)(
        texts, padding=True, return_tensors="pt"
    )
    batch["labels"] = torch.tensor([1, 0])

    def work(device, model):
        return losses_of(model, lambda: model(**{k: v.to(device) for k, v in batch.items()}).loss)

    assert_same(*on_both("cpu", work, model), rtol=1e-4, atol=0)


def test_a_resnet_is_fine_tuned_to_the_same_losses(use_daemon):
    timm = pytest.importorskip("timm")
    use_daemon()
    model = fetched(timm.create_model, "resnet18.a1_in1k", pretrained=True, num_classes=4)
    pictures, labels = torch.randn(4, 3, 64, 64), torch.arange(4)

    def work(device, model):
        criterion = torch.nn.CrossEntropyLoss()
        return losses_of(model, lambda: criterion(model(pictures.to(device)), labels.to(device)))

    assert_same(*on_both("cpu", work, model), rtol=1e-4, atol=0)
