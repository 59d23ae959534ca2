"""Matrix products through a library: cuBLAS on CUDA, and OpenBLAS on the CPU."""

from pathlib import Path

import acceld
import ml_dtypes
import numpy as np
import pytest
from test_cuda import small_numbers, to_bf16

FLOATS = (np.float32, np.float64, np.float16, ml_dtypes.bfloat16)
# Several tiles, whatever the host's cores.
SIX_THREADS = "--backend_option=cpu.threads=6"


@pytest.fixture(params=["cpu", "cuda"])
def blas(request, open_device):
    device = open_device(request.param, *[SIX_THREADS] * (request.param == "cpu"))
    if "gemm" not in device.features:
        pytest.skip("the host has no such library")
    return device


on_the_cpu = pytest.mark.parametrize("blas", ["cpu"], indirect=True)
product = acceld.jit(lambda a, b: a @ b)


@pytest.mark.parametrize("kind", ["f32", "tf32", "f16", "bf16"])
def test_gemm_matches_numpy_in_every_layout(blas, kind):
    convert = {"f16": np.float16, "bf16": to_bf16}.get(kind, np.float32)
    options = {"tf32": kind == "tf32", "format": "bf16" if kind == "bf16" else None}
    a, b, c = small_numbers(3, 17, 9), small_numbers(3, 9, 20), small_numbers(3, 17, 20)
    x, y = blas.array(convert(a)), blas.array(convert(b))
    x_columns, y_columns = (blas.array(convert(each.mT.copy())).mT for each in (a, b))
    for left, right, expected in [
        (x[0], y[0], a[0] @ b[0]),
        (x, y, a @ b),
        (x_columns, y_columns, a @ b),
        (x[1], y_columns, a[1] @ b),
        (x[::2, 1:9, 2:], y[0, 2:, 3:], a[::2, 1:9, 2:] @ b[0, 2:, 3:]),
        (x[0, :1], y[0, :, :1], a[0, :1] @ b[0, :, :1]),
        (x[:, :1], y, a[:, :1] @ b),
        (x_columns[:, 2:3], y_columns, a[:, 2:3] @ b),
        (x, y_columns[..., :1], a @ b[..., :1]),
        (x_columns, y[..., 3:4], a @ b[..., 3:4]),
        (x[0, :1, :0], y[0, :0], np.zeros((1, 20), np.float32)),
        (x[0, :, :0], y[0, :0], np.zeros((17, 20), np.float32)),
        (x[0, :0], y[0], np.zeros((0, 20), np.float32)),
    ]:
        # Without beta, what is there must not be read.
        out = blas.array(convert(np.full_like(expected, np.nan)))
        blas.gemm(left, right, out, **options)
        np.testing.assert_array_equal(out.numpy(), convert(expected + 0))
    out = blas.array(c)
    with blas.record() as graph:
        blas.gemm(x, y[..., :8], out[..., 4:12], alpha=2, beta=-1, **options)
    graph.replay()
    c[..., 4:12] = 2 * a @ b[..., :8] - c[..., 4:12]
    np.testing.assert_array_equal(out.numpy(), c)


@pytest.mark.parametrize("dtype", FLOATS)
def test_products_of_many_tiles_and_blocks_go_to_the_library(blas, dtype):
    for batch, m, k, n in [((), 1100, 530, 70), ((), 33, 40, 7000), ((4,), 301, 1030, 150)]:
        a, b = small_numbers(*batch, m, k), small_numbers(*batch, k, n)
        x, y = blas.array(a.astype(dtype)), blas.array(b.astype(dtype))
        x_columns, y_columns = (blas.array(each.mT.astype(dtype, "C")).mT for each in (a, b))
        assert product.plan(x, y).library_calls == 1
        for left, right in [(x, y), (x_columns, y), (x, y_columns)]:
            assert (left @ right).numpy().tobytes() == (a @ b).astype(dtype).tobytes()


def test_a_product_of_f64_keeps_its_digits(blas):
    a = np.full((2, 4, 4), 1 + 2.0**-40)
    x, identities = blas.array(a), blas.array(np.stack([np.eye(4)] * 2))
    np.testing.assert_array_equal((x @ identities).numpy(), a)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", FLOATS[2:])
@on_the_cpu
def test_every_16_bit_number_is_read_and_its_products_are_rounded(blas, dtype):
    a = np.arange(1 << 16, dtype=np.uint16).view(dtype).reshape(-1, 1)
    b = np.array([[1, 1.5, 0.3, 2.0**-12, 1.001, 700]], dtype)
    expected = (a.astype("f4") * b.astype("f4")).astype(dtype)
    actual = (blas.array(a) @ blas.array(b)).numpy()
    np.testing.assert_array_equal(actual.astype("f4"), expected.astype("f4"))


@on_the_cpu
def test_a_few_long_sums_stay_in_a_kernel_that_all_threads_share(blas):
    a = small_numbers(40_000, 4)
    x = blas.array(a)
    assert product.plan(x.T, x).library_calls == 0
    np.testing.assert_array_equal(product(x.T, x).numpy(), a.T @ a)


def test_openblas_is_told_to_start_no_threads_whatever_the_daemon_is(open_device, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "8")
    worker = open_device("cpu").session.info().devices[0].worker_pid
    variables = Path(f"/proc/{worker}/environ").read_text().split("\0")
    assert next(each for each in variables if "OPENBLAS" in each) == "OPENBLAS_NUM_THREADS=1"


@on_the_cpu
def test_a_row_stride_beyond_the_cpu_s_library_is_refused(blas):
    tall = blas.empty((2, 1 << 31), np.float16)
    x, out = blas.array(np.eye(2, dtype=np.float16)), blas.empty((2, 2), np.float16)
    with pytest.raises(acceld.LimitExceeded, match="row stride of 2147483648"):
        blas.gemm(tall[:, :2], x, out).wait()


def test_without_a_library_the_cpu_multiplies_with_a_kernel(open_device):
    device = open_device("cpu", "--backend_option=cpu.blas=false")
    assert "gemm" not in device.features
    a, b = small_numbers(2, 70, 33), small_numbers(2, 33, 90)
    for dtype in FLOATS[:3]:
        x, y = device.array(a.astype(dtype)), device.array(b.astype(dtype))
        assert product.plan(x, y).library_calls == 0
        np.testing.assert_array_equal(product(x, y).numpy(), a @ b)
