"""Compares PyTorch's own OpInfo entries for float32 on acceld with their results on the CPU.

It needs a daemon at $ACCELD_ADDRESS. Names of entries, as arguments, leave out the others.
"""

import argparse
import itertools
import warnings

import acceld_torch  # noqa: F401
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = "acceld"
# Their results are whatever the memory held.
UNINITIALIZED = ("empty", "new_empty", "resize_", "resize_as_")
# These arguments must be on the CPU for any device.
HOST_ARGUMENTS = {"tensor_split": 1}


def entries():
    return [op for op in op_db if torch.float32 in op.supported_dtypes("cpu")]


def name_of(op):
    return f"{op.name}.{op.variant_test_name}" if op.variant_test_name else op.name


def moved(value, device, storages):
    """A copy with the same strides and offset, which shares memory where the original does."""
    if isinstance(value, str | torch.device) and str(value) == "cpu":
        return device
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout is not torch.strided:
        return value.detach().clone().to(device).requires_grad_(value.requires_grad)
    storage = value.untyped_storage()
    if storage._cdata not in storages:
        whole = torch.empty(0, dtype=torch.uint8).set_(storage)
        storages[storage._cdata] = whole.to(device, copy=True).untyped_storage()
    copy = torch.empty(0, dtype=value.dtype, device=device)
    copy.set_(storages[storage._cdata], value.storage_offset(), value.shape, value.stride())
    return copy.requires_grad_(value.requires_grad)


def run(op, sample, device, gradients):
    storages = {}
    given = (sample.input, *sample.args)
    arguments, named = tree_map(lambda each: moved(each, device, storages), (given, sample.kwargs))
    if (index := HOST_ARGUMENTS.get(op.name)) is not None:
        arguments = (*arguments[:index], given[index], *arguments[index + 1 :])
    torch.manual_seed(0)
    results = tree_leaves(op(*arguments, **named))
    inputs = [each for each in tree_leaves((arguments, named)) if is_differentiable(each)]
    outputs = [each for each in results if is_differentiable(each) and each.is_floating_point()]
    if gradients and inputs and outputs:
        total = sum(each.to_dense().sum() for each in outputs)
        results += torch.autograd.grad(total, inputs, allow_unused=True)
    return [each.detach().cpu() if isinstance(each, torch.Tensor) else each for each in results]


def is_differentiable(value):
    return isinstance(value, torch.Tensor) and value.requires_grad


def check(op, samples=None, gradients=False, native="cpu"):
    """Raises at the first sample that differs. Returns how many were compared."""
    torch.manual_seed(0)
    gradients = gradients and op.supports_autograd
    inputs = op.sample_inputs("cpu", torch.float32, requires_grad=gradients)
    count = 0
    for sample in itertools.islice(inputs, samples):
        # The CPU has no TF32.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            try:
                expected = run(op, sample, native, gradients)
            except (RuntimeError, TypeError):
                continue
            actual = run(op, sample, DEVICE, gradients)
        if op.name.startswith(UNINITIALIZED):
            expected, actual = ([torch.zeros_like(x) for x in each] for each in (expected, actual))
        for ours, theirs in zip(actual, expected, strict=True):
            if isinstance(theirs, torch.Tensor | float | complex):
                torch.testing.assert_close(ours, theirs, equal_nan=True, rtol=1e-4, atol=1e-4)
            else:
                assert ours == theirs
        count += 1
    return count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", default="0/1")
    parser.add_argument("--samples", type=int)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--gradients", action="store_true")
    either.add_argument("--native", default="cpu", help="the device to compare with")
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    part, parts = map(int, options.part.split("/"))
    chosen = [op for op in entries() if not options.names or name_of(op) in options.names]
    warnings.simplefilter("ignore")
    passed = samples = 0
    for op in chosen[part::parts]:
        try:
            count = check(op, options.samples, options.gradients, options.native)
            assert count, "no sample runs natively"
        except Exception as error:
            text = " ".join(str(error).split())[:240]
            print(f"{name_of(op)}: {type(error).__name__}: {text}", flush=True)
        else:
            passed, samples = passed + 1, samples + count
    print(f"{passed} of {len(chosen[part::parts])} entries match, in {samples} samples")


if __name__ == "__main__":
    main()
