"""Each operation of a tensor program, over its whole range and on every backend."""

import grpc
import numpy as np
import pytest
from tensor_graphs import ROUNDING, SMOOTH, reference
from tensor_messages import (
    DTYPES,
    FLOATS,
    FORMATS,
    INTEGERS,
    converted,
    given,
    node,
    program_of,
    rounded,
    runner_for,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BACKENDS = ("cpu", "cuda", "vulkan", "opengl", "wgpu", "pjrt", "d3d12", "webgpu", "metal")
# PoCL compiles slowly, and gets the same text as the CPU but for functions and conversions.
on_backends = pytest.mark.parametrize("runner", BACKENDS, indirect=True)
with_opencl = pytest.mark.parametrize("runner", [*BACKENDS, "opencl"], indirect=True)
# These may take a subnormal for 0.
FLUSHING = ("vulkan", "opengl", "wgpu", "pjrt", "d3d12", "webgpu", "metal")
# The most units in the last place that a function may be off.
UNARY = dict.fromkeys([*SMOOTH.split(), "sin", "cos"], 8) | {"tan": 16} | dict.fromkeys(ROUNDING, 0)
BINARY = {
    "copysign": 0,
    "nextafter": 0,
    "remainder": 0,
    "divide": 2,
    "floor_divide": 4,
    "hypot": 8,
    "atan2": 8,
    "logaddexp": 8,
    "power": 32,
}


@pytest.fixture
def runner(request, open_device):
    with runner_for(open_device(request.param)) as opened:
        opened.flushes = request.param in FLUSHING
        opened.floats = (
            ("f32",) if request.param in ("d3d12", "webgpu", "metal") else ("f32", "f64")
        )
        yield opened


def stacked(rows):
    """Vectors as the rows of a matrix. They share kernels, which saves compiles."""
    number, result = node("iota", format="i32", shape=[len(rows), 1]), rows[0]
    for index, row in enumerate(rows[1:], 1):
        is_it = node("equal", number, node("constant", format="i32", value=index))
        result = node("select", is_it, row, result)
    return result


def pairs(values):
    return [each.ravel() for each in np.meshgrid(values, values)]


def special_floats(format):
    limits = np.finfo(DTYPES[format])
    sizes = [0, 0.5, 1, 1.5, 2, 2.5, 3, 10, 1e10, np.inf]
    sizes += [limits.max, limits.max / 3, limits.tiny, limits.tiny / 8]
    return rounded([np.nan, *sizes, *np.negative(sizes)], format)


def spread_floats(format, seed):
    """Of every size, and more where functions turn."""
    random, dtype = np.random.default_rng(seed), np.dtype(DTYPES[format])
    anywhere = np.frombuffer(random.bytes(600 * dtype.itemsize), dtype)
    reach = np.log(np.finfo(dtype).max)
    parts = [
        anywhere[~np.isnan(anywhere)],
        *(random.uniform(-most, most, 300) for most in (1, 8, 1.1 * reach)),
        1 + random.standard_normal(300) * 2.0 ** -random.integers(1, 40, 300),
        np.arange(1, 200) * np.pi / 2,
        # Nearest of all to multiples of pi / 2.
        [6381956970095103 * 2.0**797 if format == "f64" else 16367173 * 2.0**72],
    ]
    return random.permutation(rounded(np.concatenate(parts), format))[:1900]


def wrong_floats(runner, name, units, operands, actual):
    """Describes the first results that are too far from the true ones."""
    limits = np.finfo(actual.dtype)
    exact = name in ("nextafter", "remainder", "floor_divide")
    wide = [each if exact else each.astype(np.longdouble) for each in operands]
    true = np.asarray(reference(name)(*wide), np.longdouble)
    expected = true.astype(actual.dtype)
    # A sum near 0 of logarithms that are not is only as exact as they are.
    size = np.maximum(abs(expected), 1) if name == "logaddexp" else abs(expected)
    unit = np.spacing(np.minimum(size, limits.max / 2))
    right = (actual == expected) | (abs(actual - true) <= units * unit.astype(np.longdouble))
    right &= (np.signbit(actual) == np.signbit(expected)) | (name == "logaddexp")
    right |= np.isnan(actual) & np.isnan(expected)
    if runner.flushes and name not in ("copysign", "nextafter"):
        for each in (*operands, true, *([np.fmod(*wide)] if exact else [])):
            right |= (each != 0) & (abs(each) < limits.tiny)
    return [
        f"{name}{tuple(float(each[i]) for each in operands)} is {actual[i]}, not {expected[i]}"
        for i in np.flatnonzero(~right)[:3]
    ]


@pytest.mark.parametrize("format", ["f32", "f64"])
@with_opencl
def test_functions_are_accurate_over_their_whole_range(runner, format):
    if format not in runner.floats:
        pytest.skip("the device has no f64")
    operands = [
        np.concatenate([special, spread_floats(format, seed)])
        for seed, special in enumerate(pairs(special_floats(format)))
    ]
    x, y = (given(each, format) for each in operands)
    results = runner.run(
        [stacked([node(name, x) for name in UNARY]), stacked([node(name, x, y) for name in BINARY])]
    )
    wrong = []
    for count, (names, rows) in enumerate(zip((UNARY, BINARY), results, strict=True), 1):
        for (name, units), row in zip(names.items(), rows, strict=True):
            wrong += wrong_floats(runner, name, units, operands[:count], row)
    assert not wrong, "\n".join(wrong)


@with_opencl
def test_whole_quotients_and_roots_are_exact(runner):
    for format in runner.floats:
        a, b = pairs(np.arange(1.0, 200))
        # Its reciprocal is subnormal.
        far = 2.0 ** (np.finfo(DTYPES[format]).maxexp - 8)
        rows = [
            node("divide", given(a * b, format), given(b, format)),
            node("divide", given(b * far, format), given(b * far, format)),
            node("sqrt", given(a * a, format)),
            node("hypot", given(3 * a, format), given(4 * a, format)),
        ]
        [actual] = runner.run([stacked(rows)])
        np.testing.assert_array_equal(actual, np.broadcast_arrays(a, 1, a, 5 * a))


@on_backends
def test_a_quotient_of_f16_is_the_nearest(runner):
    a, b = pairs(np.concatenate([special_floats("f16"), spread_floats("f16", 0)[:150]]))
    [actual] = runner.run([node("divide", given(a, "f16"), given(b, "f16"))])
    np.testing.assert_array_equal(actual, a / b)


@on_backends
def test_whole_powers_and_logarithms_are_exact(runner):
    for format, most in zip(runner.floats, (10, 15), strict=False):
        base, n = (each.ravel() for each in np.meshgrid([2, 3, 4, 5, 6, 10], range(most + 1)))
        rows = [
            node("power", given(base, format), given(n, format)),
            node("log2", given(2.0 ** (n * base), format)),
            node("log10", given(10**n, format)),
        ]
        [actual] = runner.run([stacked(rows)])
        np.testing.assert_array_equal(actual, [base**n, n * base, n])


@on_backends
def test_what_cancels_for_numbers_is_nan_for_infinity_and_nan(runner):
    for format in runner.floats:
        x = given([np.nan, np.inf, 3], format)
        rows = [node("subtract", x, x), node("add", x, node("negate", x)), node("divide", x, x)]
        [actual] = runner.run([stacked(rows)])
        np.testing.assert_array_equal(actual, [[np.nan, np.nan, each] for each in (0, 0, 1)])


def edge_integers(format):
    random, limits = np.random.default_rng(0), np.iinfo(DTYPES[format])
    anywhere = random.integers(limits.min, limits.max, 40, DTYPES[format])
    edges = [limits.min, limits.min + 1, limits.max, limits.max - 1, limits.bits, limits.bits - 1]
    # The last would be a tie in an f32, but for its lowest bit.
    small = np.array([0, 1, 2, 3, 7, 32, 33, -1, -2, -7, 1 << 32, (1 << 60) + (1 << 36) + 1])
    shorter = anywhere >> random.integers(0, limits.bits, 40, DTYPES[format])
    return np.concatenate([np.array(edges, DTYPES[format]), rounded(small, format), shorter])


@on_backends
def test_integers_of_every_width_are_exact(runner):
    names = ["add", "subtract", "multiply", "floor_divide", "remainder", "maximum", "minimum"]
    names += ["xor", "shift_left", "shift_right", "less", "less_equal", "equal"]
    for format in INTEGERS:
        a, b = pairs(edge_integers(format))
        x, y = given(a, format), given(b, format)
        cases = {name: (node(name, x, y), reference(name)(a, b)) for name in names}
        cases |= {name: (node(name, x), reference(name)(a)) for name in ("negate", "abs", "not")}
        inverse = np.where((a == 1) | (a.astype("i8") == -1), a ** (b & 1), 0)
        cases["power"] = node("power", x, y), np.where(b < 0, inverse, a ** np.maximum(b, 0))
        # So that a result which is not wrapped shows.
        [rows] = runner.run(
            [stacked([node("cast", lazy, format="i64") for lazy, _ in cases.values()])]
        )
        for (name, (_, expected)), row in zip(cases.items(), rows, strict=True):
            np.testing.assert_array_equal(row, expected.astype("i8"), f"{name} of {format}")


@with_opencl
def test_every_format_is_cast_to_every_other(runner):
    widest = runner.floats[-1]
    formats = [each for each in FORMATS if each != "f64" or widest == "f64"]

    def comparable(lazy, format):
        if format in FLOATS:
            lazy = node("bitcast", node("cast", lazy, format=widest), format="i" + widest[1:])
        return node("cast", lazy, format="i64")

    limits = 2.0 ** np.array([7, 8, 15, 16, 31, 32, 63, 64])
    # The last would be a tie in an f16, if it were an f32 first.
    sizes = [0, 0.9, 1.5, 1e6, 1e18, 1e300, np.inf, *limits, *limits - 1, 1 + 2**-11 + 2**-40]
    for source in formats:
        values = (
            edge_integers(source) if source in INTEGERS else [np.nan, *sizes, *np.negative(sizes)]
        )
        values = rounded(values, source)
        x = given(values, source)
        [rows] = runner.run(
            [stacked([comparable(node("cast", x, format=to), to) for to in formats])]
        )
        for to, row in zip(formats, rows, strict=True):
            actual = (
                row.astype(DTYPES["i" + widest[1:]]).view(DTYPES[widest]) if to in FLOATS else row
            )
            expected = converted(values, to).astype(actual.dtype)
            np.testing.assert_array_equal(actual, expected, f"{source} to {to}")


@on_backends
def test_constants_views_and_empty_reductions(runner):
    widest = runner.floats[-1]
    nothing = given(np.zeros((2, 0)), widest)
    halves = np.float16([0, -0.0, 1, 65504, -1])
    cases = [
        (node("constant", format="i64", integer=-(2**63) + 1), -(2**63) + 1),
        (node("constant", format="u64", integer=-1), 2**64 - 1),
        (node("constant", format=widest, value=0.1), float(np.array(0.1, DTYPES[widest]))),
        (given(range(9), "i8", shape=[2, 3], starts=[7], steps=[1, -3]), [[7, 4, 1], [8, 5, 2]]),
        (node("prod", nothing, axes=[1]), [1, 1]),
        (node("prod", given([300, 300, 0.125], "f16"), axes=[0]), 11248),
        (node("pad", given([1, 2], "u8"), given(9, "u8"), shape=[5], starts=[1]), [9, 1, 2, 9, 9]),
        (
            node("nextafter", given(halves, "f16"), given(np.inf, "f16")),
            np.nextafter(halves, np.inf).tolist(),
        ),
    ]
    assert [each.tolist() for each in runner.run([lazy for lazy, _ in cases])] == [
        expected for _, expected in cases
    ]


@pytest.mark.parametrize("format", ["f32", "i64"])
@on_backends
def test_sorting_is_stable_and_searching_agrees_with_it(runner, format):
    random = np.random.default_rng(1)
    choices = special_floats(format) if format == "f32" else edge_integers(format)
    values = random.choice(choices, 1500)
    ordered, order = np.sort(values, stable=True), np.argsort(values, stable=True)
    x, table, wanted = given(values, format), given(ordered, format), given(choices, format)
    cases = [
        (node("sort", x, axes=[0]), ordered),
        (node("argsort", x, axes=[0], format="i64"), order),
        (
            node("argsort", x, axes=[0], format="i64", descending=True),
            1499 - np.argsort(values[::-1], stable=True)[::-1],
        ),
        (node("searchsorted", table, wanted, format="i64"), ordered.searchsorted(choices)),
        (
            node("searchsorted", table, wanted, format="i64", right=True),
            ordered.searchsorted(choices, "right"),
        ),
    ]
    for actual, (_, expected) in zip(runner.run([lazy for lazy, _ in cases]), cases, strict=True):
        assert actual.tobytes() == expected.tobytes()


@on_backends
def test_the_last_write_wins_and_an_index_outside_writes_nothing(runner):
    indices = np.random.default_rng(1).integers(-300, 300, 1000)
    expected = np.full(300, -1)
    for update, index in enumerate(indices):
        expected[index] = update
    indices = given([*indices, 300, -301, 1 << 32, -(1 << 40)], "i64")
    updates = node("iota", format="i16", shape=[1004])
    written = node("scatter", given([-1] * 300, "i16"), indices, updates, axes=[0])
    actual, sums = runner.run([written, node("cumulative_sum", written, axes=[0])])
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(sums, expected.cumsum(dtype="i2"))


@on_backends
def test_random_numbers_are_threefrys(runner):
    # The known answers of Random123.
    seeds = given(np.uint64([0, 2**64 - 1, 0x03707344_13198A2E]), "u64")
    counters = given(np.uint64([0, 2**64 - 1, 0x85A308D3_243F6A88]), "u64")
    known = [0x99BA4EFE_6B200159, 0xBB002BE7_1CB996FC, 0x483DF7A0_C4923A9C]
    digits = {"u64": 64, "f64": 53, "f32": 24, "bf16": 8}
    if "f64" not in runner.floats:
        del digits["f64"]
    bits, *fractions = runner.run([node("random", seeds, counters, format=each) for each in digits])
    assert bits.tolist() == known
    for actual, count in zip(fractions, [*digits.values()][1:], strict=True):
        assert actual.tolist() == [(each >> 64 - count) / 2**count for each in known]


def test_mistakes_in_a_message_are_named(open_device):
    x, n = node("input", format="f32", shape=[8]), node("input", format="i64", shape=[3])
    endless = node("input", format="i64", shape=[2**31 - 1])
    for _ in range(100):
        endless = node("sort", endless, axes=[0])
    mistakes = {
        r"node 1 \(xor\): it does not take f32": node("xor", x, x),
        "are f32 and i64; cast one": node("add", x, n),
        "no slice of axis 0": node("slice", x, shape=[3], starts=[4], steps=[2]),
        "8 elements from 3 on": node("pad", x, given(0, "f32"), shape=[10], starts=[3]),
        "more than 2147483647 elements": node("broadcast", x, shape=[1 << 40, 8]),
        "reaches element -1": node("input", format="u8", shape=[3], starts=[1], steps=[-1]),
        "128 is not a value of i8": node("constant", format="i8", integer=128),
        "is not a value of i64": node("constant", format="i64", value=2.0**63),
        "bits of f32 cannot be i64": node("bitcast", x, format="i64"),
        "must be u64": node("random", n, n, format="f32"),
        "indices must be integers": node("scatter", x, x, x, axes=[0]),
        r"\(8\) cannot become \(3\)": node("scatter", x, n, x, axes=[0]),
        "it takes one axis": node("sort", x),
        "basic operations; split it": endless,
    }
    with runner_for(open_device("cpu")) as runner:
        for message, mistake in mistakes.items():
            with pytest.raises(grpc.RpcError, match=message):
                runner.load(program_of([mistake])[0])
