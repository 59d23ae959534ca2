"""Matrix products and attention, whose kernels work in tiles, at the edges of those."""

import acceld
import ml_dtypes
import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Each takes views of two arrays of (3, 272, 272).
PRODUCTS = [
    lambda a, b: a[0] @ b[1],
    lambda a, b: a[:, 8:144, :40].mT @ b[:, :200, :136].mT,
    lambda a, b: a[:2, 1:130, 3:70] @ b[2, 4:71, 1:260],
    lambda a, b: a[0, ::-2, :33] @ b[:, 32::-1, ::3],
    lambda a, b: a.reshape(-1, 68)[:1100, :35] @ b.reshape(68, -1)[:35, :1001],
]


@pytest.mark.parametrize(
    ("backend", "dtype"),
    [("vulkan", "f2"), ("vulkan", "f4"), ("wgpu", "f2"), ("opengl", "i8"), ("cuda", "i4")],
)
def test_a_product_of_any_views_is_exact_for_small_integers(open_device, backend, dtype):
    values = np.random.default_rng(6).integers(-2, 3, (2, 3, 272, 272))
    arrays = [*map(open_device(backend).array, values.astype(dtype))]
    for product in PRODUCTS:
        np.testing.assert_array_equal(product(*arrays).numpy(), product(*values.astype("f4")))


def test_a_product_of_halves_sums_in_floats_and_rounds_once(vulkan):
    a = np.ones((9, 4104), np.float16)
    a[1, 3:] = 0
    a[1, 0], a[2, 5], a[3, 7], a[4] = 2049, np.inf, np.nan, 16
    result = (vulkan.array(a) @ vulkan.array(np.ones((4104, 2), np.float16))).numpy()
    np.testing.assert_array_equal(result[:5, 1], [4104, 2050, np.inf, np.nan, np.inf])


def divided_last(xp, s, v, _):
    s = s * 0.125
    shares = xp.exp(s - s.max(axis=-1, keepdims=True))
    return shares @ v / shares.sum(axis=-1, keepdims=True)


def softmax(xp, s):
    shares = xp.exp(s - s.max(axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True)


def scaled(xp, s, v, _):
    return softmax(xp, s * 0.125) @ v


def causal(xp, s, v, _):
    seen = xp.arange(s.shape[-2])[:, None] >= xp.arange(s.shape[-1])
    return softmax(xp, xp.where(seen, s / 9, xp.asarray(-np.inf, dtype=s.dtype))) @ v


def biased(xp, s, v, bias):
    return softmax(xp, (xp.tanh(s / 16) * 4 + bias).astype(np.float32)).astype(v.dtype) @ v


def reciprocal(xp, s, v, _):
    s = s * 0.1
    shares = xp.exp(s - s.max(axis=-1, keepdims=True))
    return shares * (1 / shares.sum(axis=-1, keepdims=True)) @ v


def attend(form, xp=acceld):
    return lambda q, k, v, bias: form(xp, q @ k.mT, v, bias)


def operands(shape, dtype):
    m, n, depth, width = shape
    random = np.random.default_rng(7)
    shapes = [(2, 3, m, depth), (2, 1, n, depth), (2, 1, n, width), (3, m, n)]
    return [random.standard_normal(each).astype(dtype) for each in shapes]


def check(device, form, values, is_fused=True, view=lambda x: x):
    function = acceld.jit(attend(form))
    arrays = [view(device.array(each)) for each in values]
    expected = attend(form, np)(*(view(each).astype(np.float32) for each in values))
    result = function(*arrays).numpy()
    tolerance = 8 * ml_dtypes.finfo(result.dtype).eps
    np.testing.assert_allclose(result.astype(np.float32), expected, tolerance, tolerance)
    if int(device.info.architecture.removeprefix("sm_")) >= 80:
        assert (function.plan(*arrays).library_calls == 0) == is_fused


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("form", [scaled, divided_last, causal, biased, reciprocal])
def test_attention_with_any_formula_for_its_scores_is_one_kernel(cuda, form, dtype):
    check(cuda, form, operands((200, 333, 64, 64), dtype))


@pytest.mark.parametrize(
    "shape",
    [(16, 2, 3, 2), (64, 128, 64, 64), (65, 129, 40, 72), (130, 500, 128, 128), (70, 99, 256, 200)],
)
def test_attention_takes_any_lengths_widths_and_views(cuda, shape):
    values = operands(shape, np.float16)
    check(cuda, scaled, values)
    check(cuda, scaled, values, view=lambda x: x[..., ::-1, :])
    if shape[0] > 16:
        check(cuda, scaled, values, view=lambda x: x[..., 1:, 1:])


def test_attention_has_numpys_infinities_nan_and_rounding(cuda):
    def masked(xp, s, v, bias):
        return softmax(xp, s + bias) @ v

    q, k, _, bias = values = operands((32, 300, 8, 8), np.float16)
    bias[:, 0], bias[:, 1, :256], bias[:, 2, 290], bias[:, 3, 7] = -np.inf, -np.inf, np.inf, np.nan
    # It swallows the scores.
    bias[:, 4] = -60000
    q[:, :, 5], k[:, :, 6] = 60000, 1
    expected = attend(masked, np)(*values)
    assert np.isnan(expected[0, 0, :6, 0]).tolist() == [True, False, True, True, False, True]
    result = acceld.jit(attend(masked))(*map(cuda.array, values)).numpy()
    np.testing.assert_allclose(result, expected, 0.01, 0.01)


def test_what_only_resembles_attention_is_computed_as_written(cuda):
    def by_columns(xp, s, v, _):
        s = s / 8
        shares = xp.exp(s - s.max(axis=-1, keepdims=True))
        return shares / shares.sum(axis=-1)[:, :, None] @ v / 16

    def with_its_shares(xp, s, v, _):
        shares = softmax(xp, s * 0.125)
        return shares @ v + shares

    for form in (by_columns, with_its_shares):
        check(cuda, form, operands((64, 64, 64, 64), np.float16), is_fused=False)
