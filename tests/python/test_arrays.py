"""Arrays give what NumPy gives for the same lines, or a clear error."""

import ast
import copy
import graphlib
import operator
import pickle
from pathlib import Path

import acceld
import numpy as np
import pytest
from acceld.arrays import reading


@pytest.fixture
def reads(monkeypatch):
    """The size of each read from a device."""
    sizes, read = [], reading.read_place

    def counted(place, *options):
        sizes.append(place.end - place.start)
        return read(place, *options)

    monkeypatch.setattr(reading, "read_place", counted)
    return sizes


def assert_same(actual, expected):
    assert isinstance(actual, acceld.Array)
    np.testing.assert_array_equal(actual.numpy(), np.asarray(expected), strict=True)


def test_an_update_in_place_changes_the_array_and_no_copy(vulkan):
    weights = [vulkan.array(np.float32([1, 2, 3]))]
    before, view = copy.copy(weights[0]), weights[0][1:]
    for each in weights:
        each -= 0.5 * each
    assert (weights[0].tolist(), view.tolist()) == ([0.5, 1, 1.5], [1, 1.5])
    assert before.tolist() == [1, 2, 3]


def test_a_pending_expression_has_one_identity(vulkan):
    def lines(x):
        y = x + 1
        row, turned, before = y[1], y.T, y * 1
        y *= 2
        row += 1
        turned[0] = -1
        return y, row, turned, before

    values = np.arange(6, dtype=np.int32).reshape(2, 3)
    for actual, expected in zip(lines(vulkan.array(values)), lines(values), strict=True):
        assert_same(actual, expected)


def test_an_update_keeps_the_type_and_the_shape_or_raises(vulkan):
    x = vulkan.array(np.int32([1, 2]))
    x += np.int64([1, 1])
    for error, update in [
        (TypeError, lambda: x.__iadd__(0.5)),
        (TypeError, lambda: x.__itruediv__(2)),
        (OverflowError, lambda: x.__iadd__(2**40)),
        (OverflowError, lambda: x.__setitem__(0, 2**40)),
        (ValueError, lambda: x.__iadd__(np.int32([[1], [2]]))),
        (ValueError, lambda: acceld.broadcast_to(x, (2, 2)).__iadd__(1)),
    ]:
        with pytest.raises(error) as caught:
            update()
        assert isinstance(caught.value, acceld.Error)
    assert_same(x, np.int32([2, 3]))


def test_an_element_is_a_scalar_unless_it_is_a_target(dummy):
    x = dummy.array(np.int32([1, 2, 3]))
    x[0], x[2] = x[2], x[0]
    first, slot = x[0], x[1]
    x.fill(7)
    slot.fill(8)
    assert (int(first), x.tolist()) == (3, [7, 8, 7])


def test_a_scalar_is_replaced_by_an_update(vulkan):
    x = vulkan.array(np.int32([1, 2]))
    total, first = x.sum(), x[0]
    history = [total]
    total += 1
    first += 1
    x[1] += 5
    assert [int(each) for each in (history[0], total, first)] == [3, 4, 2]
    assert x.tolist() == [1, 7]


@pytest.mark.parametrize("backend", ["dummy", "vulkan"])
def test_overlapping_interleaved_and_reversed_views_are_copied_as_in_numpy(open_device, backend):
    device, values = open_device(backend), np.arange(120, dtype=np.int16).reshape(4, 5, 6)
    x, s = device.array(values), np.s_
    for target, source in [
        (s[1:], s[:-1]),
        (s[..., ::2], s[..., 1::2]),
        (s[::-1], s[:]),
        (s[:, ::-1, ::-2], s[::-1, :, :3]),
        (s[::2, ::2, ::2], s[1::2, 1:4, 3:]),
    ]:
        x[target] = x[source]
        device.copy(x[source], x[target])
        values[target] = values[source]
        values[target] = values[source]
        assert_same(x, values)
    x[0, :, :5] = x[0, :, :5].T
    x[1, ::2, 1] = -1
    x[2, ::-1, 0].write([1, 2, 3, 4, 5])
    x[3] = [1, 2, 3, 4, 5, 6.7]
    values[0, :, :5] = values[0, :, :5].T
    values[1, ::2, 1] = -1
    values[2, ::-1, 0] = [1, 2, 3, 4, 5]
    values[3] = [1, 2, 3, 4, 5, 6.7]
    assert_same(x, values)
    assert_same(x[::-1, 1:, ::-4], values[::-1, 1:, ::-4])


def test_numbers_that_compare_equal_stay_different_operands(cpu):
    for values in (np.float32([1, -2]), np.int8([1, -2])):
        x = cpu.array(values)
        for number in (0, 0.0, -0.0, False, 1, 1.0, True) * 2:
            for function in (operator.mul, operator.gt, lambda a, b: b - a):
                actual, expected = function(x, number).numpy(), function(values, number)
                assert (actual.dtype, actual.tobytes()) == (expected.dtype, expected.tobytes())


def test_an_expression_has_one_program_whether_it_is_read_or_evaluated(cpu):
    def expression(x):
        shifted = x + 1
        return (shifted * shifted - x.T * x[1]).sum(0)

    values = np.float32([[1, 2], [3, 4]])
    x = cpu.array(values)
    assert_same(expression(x), expression(values))
    assert_same(acceld.evaluate(expression(x))[0], expression(values))
    assert cpu._recent_programs.cache_info().misses == 1


def test_masks_and_arrays_of_indices(vulkan, reads):
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    x, rows = vulkan.array(values), np.int32([[2], [0]])
    x[x > 20] = -1
    x[:, vulkan.array(rows), [1, -1]] += 100
    assert not reads
    values[values > 20] = -1
    values[:, rows, [1, -1]] += 100
    assert_same(x[x % 2 == 1], values[values % 2 == 1])
    assert_same(x[0, :, [3, 1]], values[0, :, [3, 1]])
    assert_same(x[[True, False], None, ..., 1], values[[True, False], None, ..., 1])
    for index in ([0.5], np.s_[[0, 1], [0, 1, 2]], [True], np.s_[..., 0, ...], "a", 2):
        with pytest.raises(IndexError):
            x[index]


def test_truth_numbers_and_text_are_the_values(dummy, reads):
    x = dummy.array(np.float32([1.5, 0, 3]))
    assert not dummy.zeros(1)
    assert (bool(x[0]), float(x[0]), int(x[2]), x.item(-1), f"{x[0]:.2f}") == (
        True,
        1.5,
        3,
        3,
        "1.50",
    )
    assert "abc"[dummy.array(1)] == "b"
    assert (str(x), repr(x)) == (
        "[1.5 0.  3. ]",
        "Array([1.5, 0. , 3. ], dtype=float32, device=dummy:0)",
    )
    for error, convert in [(ValueError, bool), (TypeError, float), (TypeError, range)]:
        with pytest.raises(error):
            convert(x)
    large = np.arange(4_000_000, dtype=np.int32).reshape(2000, 2000)
    assert str(dummy.array(large)) == str(large)
    assert sum(reads) < 100_000


def test_copies_and_pickles_have_the_values_and_share_nothing(dummy):
    records = np.array([(1, 2.5), (3, 4.5), (5, 6.5)], "u2, f8")
    x = dummy.array(records)
    copies = [copy.copy(x[::-2]), copy.deepcopy([x[::-2]])[0], pickle.loads(pickle.dumps(x[::-2]))]
    x.fill(0)
    for each in copies:
        assert_same(each, records[::-2])


def test_numpys_default_types_compute(cpu):
    assert (cpu.array([1.0, 2.0]) + 1e-12).tolist() == [1 + 1e-12, 2 + 1e-12]
    assert cpu.array(np.uint8([255])).astype("f4").tolist() == [255]


def test_integers_are_exact(cpu):
    assert (cpu.array(np.int32([1, 1])) + np.array([1, 2**40])).tolist() == [2, 2**40 + 1]
    assert int(cpu.array(np.full(10**7, 255, "i4")).sum()) == 2_550_000_000
    assert (cpu.array(np.int32([3])) ** cpu.array(np.int32([19]))).tolist() == [3**19]
    large, signed = cpu.array(np.uint64([2**63, 2**53 + 1])), cpu.array([-1, 2**53])
    assert ((large > signed) & (large != -1) & (signed < 2**70)).tolist() == [True, True]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_result_types_are_those_of_numpy_2(dummy):
    arrays = [np.ones(2, code) for code in "?bhiqBHIQefd"]
    pairs = [(each, dummy.array(each)) for each in arrays]
    scalars = [(each, each) for each in (True, 2, 2.5, np.int8(2), np.float64(2))]
    binary = "add subtract divide floor_divide power left_shift bitwise_or hypot less maximum"
    unary = "abs negative sqrt square floor rint sign sum mean cumsum var argmax any round"
    cases = [(name, [a, b]) for name in binary.split() for a in pairs for b in pairs + scalars]
    for name, operands in cases + [(name, [a]) for name in unary.split() for a in pairs]:
        function, (on_host, on_device) = getattr(np, name), zip(*operands, strict=True)
        try:
            expected = function(*on_host).dtype
        except TypeError:
            with pytest.raises(acceld.InvalidType):
                function(*on_device)
        else:
            assert function(*on_device).dtype == expected, (name, on_host)


@pytest.mark.parametrize("on_device", [False, True])
def test_an_index_outside_its_axis_raises(cpu, on_device):
    index = cpu.array(np.int32([7])) if on_device else [7]
    with pytest.raises(IndexError):
        cpu.array(np.float32([10, 20, 30]))[index].numpy()


def test_a_bad_index_follows_the_data_and_costs_no_round_trip(vulkan, reads):
    table, out = vulkan.array(np.float32([10, 20, 30])), vulkan.zeros(4)
    good, bad = vulkan.array([0, -3]), vulkan.array([0, 2**32])
    out[:2], out[2:] = table[good], table[bad]
    total = vulkan.zeros(2)
    for step in range(40):
        total += table[bad if step == 3 else good]
    derived = acceld.jit(lambda x: x * 2)(total)
    assert not reads
    for spoiled in (out, out[3:], total, total, derived, derived.sum()):
        with pytest.raises(acceld.InvalidIndex, match="outside an axis of length 3"):
            spoiled.numpy()
    assert out[:2].tolist() == [10, 10]
    out[2:].fill(1)
    total.recover()
    assert (out.tolist(), total.numpy()[0]) == ([10, 10, 1, 1], 400)
    with pytest.raises(acceld.InvalidIndex):
        derived.share("name")
    with pytest.raises(ValueError, match="negative power"):
        (bad**good).numpy()


def test_each_replay_checks_its_own_indices(vulkan):
    table, index, out = vulkan.array(np.float32([10, 20])), vulkan.array([1]), vulkan.zeros(1)
    with vulkan.record() as graph:
        out[...] = table[index]
    for value in (1, 2, 0):
        index.fill(value)
        graph.replay()
        if value == 2:
            with pytest.raises(IndexError):
                out.numpy()
        else:
            assert out.tolist() == [10 + 10 * value]


def test_numpys_functions_run_on_the_device_or_raise(vulkan, reads):
    values = np.float32([[3, 4, 1], [0, -2, 5]])
    x, host = vulkan.array(values), values.copy()
    functions = [
        lambda a: np.maximum(values, np.abs(a)),
        lambda a: np.sum(a, 0),
        lambda a: np.add.reduce(a),
        lambda a: np.concatenate([a, values], axis=1),
        lambda a: np.where(a > 0, a, 0),
        lambda a: np.sort(a, axis=None),
        lambda a: np.pad(a, ((1, 0), (0, 2))),
        lambda a: np.linalg.norm(a[0, :2]),
        lambda a: np.multiply(a, 2, out=a.copy()),
    ]
    results = [function(x) for function in functions]
    for refused in (
        lambda: np.median(x),
        lambda: np.fft.fft(x),
        lambda: np.add.at(x, 0, 1),
        lambda: np.add(x, 1, where=False),
        lambda: np.add(host, x, out=host),
        lambda: x.sum(0, np.float64),
    ):
        with pytest.raises(TypeError):
            refused()
    assert not reads
    for result, function in zip(results, functions, strict=True):
        assert_same(result, function(values))
    assert np.asarray(x).tolist() == values.tolist()


def test_the_standards_functions_are_in_the_namespace(vulkan):
    values = np.int32([[3, 1, 3], [0, 1, 7]])
    x = vulkan.array(values)
    assert x.__array_namespace__() is acceld
    for function in [
        lambda xp, a: xp.concat(xp.unique_all(xp.reshape(a, -1)), axis=None),
        lambda xp, a: xp.stack(xp.nonzero(a)),
        lambda xp, a: xp.take_along_axis(a, xp.argsort(a, axis=1, stable=True), axis=1),
        lambda xp, a: xp.repeat(a, a[1], axis=1),
        lambda xp, a: xp.roll(xp.tile(xp.triu(a), (2, 1)), (1, -1), axis=(0, 1)),
        lambda xp, a: xp.isin(a, xp.arange(1, 8, 3)),
        lambda xp, a: xp.diff(xp.cumulative_sum(a, axis=1, include_initial=True), n=2),
        lambda xp, a: xp.tensordot(a, xp.eye(3, dtype=xp.int32), axes=1),
    ]:
        assert_same(function(acceld, x), function(np, values))


def test_scikit_learn_computes_on_the_device(vulkan, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    sklearn = pytest.importorskip("sklearn", "1.8")
    values = np.random.default_rng(0).random((7, 4), np.float32)
    for function in (
        sklearn.preprocessing.StandardScaler().fit_transform,
        sklearn.preprocessing.MinMaxScaler().fit_transform,
        sklearn.metrics.pairwise.euclidean_distances,
        sklearn.metrics.pairwise.cosine_similarity,
    ):
        with sklearn.config_context(array_api_dispatch=True):
            result = function(vulkan.array(values))
        np.testing.assert_allclose(result.numpy(), function(values), atol=1e-4)


def test_an_array_without_a_device_goes_to_the_one_that_it_meets(start, monkeypatch):
    daemon = start("--backends=cpu,dummy")
    with acceld.connect(daemon.address) as session:
        first, second = session.device("cpu"), session.device("dummy")
        with pytest.raises(acceld.InvalidArgument, match="no operand is on a device"):
            acceld.ones(2).numpy()
        x = second.zeros(2, np.float64)
        x[...] = acceld.ones(2)
        assert (x.to_device(first).device, x.to_device(first).tolist()) == (first, [1, 1])
        acceld.set_default_device(second)
        assert acceld.ones(2).device is second
    monkeypatch.setenv("ACCELD_ADDRESS", daemon.address)
    monkeypatch.setenv("ACCELD_DEVICE", "dummy")
    with acceld.default_device().session:
        assert (acceld.ones(2).tolist(), acceld.ones(2).device.name) == ([1, 1], "dummy:0")


def test_random_numbers_are_seeded_and_have_their_distributions(vulkan):
    first, again, other = (acceld.random.default_rng(seed, device=vulkan) for seed in (1, 1, 2))
    draws = [each.random(20_000, np.float32).numpy() for each in (first, again, other, first)]
    assert [np.array_equal(draws[0], each) for each in draws[1:]] == [True, False, False]
    assert np.histogram(draws[0], 4, (0, 1))[0] == pytest.approx(5000, abs=250)
    normal = first.normal(3, 2, 20_000, dtype=np.float32).numpy()
    assert (normal.mean(), normal.std()) == pytest.approx((3, 2), abs=0.06)
    assert set(first.integers(-2, 3, 1000, np.int8).tolist()) == {-2, -1, 0, 1, 2}
    order = first.permutation(100).tolist()
    assert sorted(order) == list(range(100)) != order


@pytest.mark.parametrize("backend", ["vulkan", "opengl", "wgpu"])
def test_a_long_chain_of_reductions_compiles(open_device, backend):
    y = open_device(backend).array(np.ones((4, 64), "f4"))
    for _ in range(10):
        y = y * 64 / y.sum(-1, keepdims=True)
    assert y.numpy()[0, 0] == pytest.approx(1)


def test_the_sine_of_a_large_number_on_a_shader(vulkan):
    x = np.float32([1e4, 1e7, 1e10])
    np.testing.assert_allclose(acceld.sin(vulkan.array(x)).numpy(), np.sin(x), atol=1e-5)


def imports_by_module():
    root, imports = Path(acceld.__file__).parent, {}
    for path in root.rglob("*.py"):
        tree, name = ast.parse(path.read_text()), path.relative_to(root.parent).with_suffix("")
        # An import under `if TYPE_CHECKING` does not run.
        running = [each for each in tree.body if not isinstance(each, ast.If)]
        found = [n for each in running for n in ast.walk(each) if isinstance(n, ast.ImportFrom)]
        imports[".".join(name.parts)] = {
            module for n in found for x in n.names for module in (n.module, f"{n.module}.{x.name}")
        }
    return imports


def test_the_packages_modules_import_each_other_in_no_circle():
    imports = imports_by_module()
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > len(imports) > 60


def test_a_private_subpackage_imports_only_from_those_before_it():
    order = ["v1", "errors", "_wire", "_util", "_data", "_connection", "_shared_memory"]
    order += ["_stream", "_session"]
    for module, imported in imports_by_module().items():
        if (own := module.split(".")[1]) in order:
            used = {each.split(".")[1] for each in imported if each.startswith("acceld.")}
            assert used <= set(order[: order.index(own) + 1]), module
