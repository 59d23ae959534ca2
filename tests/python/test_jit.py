"""Jitted functions give what the plain function gives, with few traces."""

import collections
import dataclasses
import gc
import math
import weakref

import acceld
import numpy as np
import pytest
from acceld.arrays.jit import MAX_TRACES

Pair = collections.namedtuple("Pair", "left right")
OFFSET = 1


@dataclasses.dataclass
class Layer:
    weights: object
    name: str


@pytest.fixture
def x(vulkan):
    return vulkan.array(np.float32([3, 4]))


def test_it_does_not_keep_the_first_calls_data(x):
    unit = acceld.jit(lambda x: x / np.linalg.norm(x))
    for values in ([3, 4], [30, 40], [0, 2]):
        x.write(values)
        np.testing.assert_allclose(unit(x).numpy(), values / np.linalg.norm(values), rtol=1e-6)


def test_reading_a_value_while_tracing_raises(x):
    leaked = []
    for read in (
        float,
        bool,
        np.asarray,
        lambda a: a.item(),
        lambda a: x[x > 0],
        lambda a: x.numpy(),
    ):
        with pytest.raises(acceld.InvalidType, match="jitted function cannot read"):
            acceld.jit(lambda a, read=read: read(a.sum()))(x)
    with pytest.raises(acceld.InvalidType, match="cannot launch"):
        acceld.jit(lambda a: a.device.barrier())(x)
    acceld.jit(leaked.append)(x)
    for use in (leaked[0].numpy, lambda: leaked[0] + 1):
        with pytest.raises(acceld.InvalidType, match="no value outside"):
            use()


def test_it_takes_keywords_containers_expressions_and_the_hosts_arrays(x):
    @acceld.jit
    def function(layers, *, pair, after=None):
        total = sum(layer.weights for layer in layers["all"]) + pair.left
        return {
            "total": [total, None],
            "pair": Pair(pair.right, layers["all"][0].name),
            "after": after,
        }

    for value in (1, 2):
        layers = {"all": [Layer(x, "first"), Layer(x * value, "second")]}
        result = function(layers, pair=Pair(np.float32([value, 0]), x), after=value)
        assert result["total"][0].tolist() == [3 + 4 * value, 4 + 4 * value]
        assert result["pair"].left is x
        assert (result["total"][1], result["pair"].right, result["after"]) == (None, "first", value)
    with pytest.raises(acceld.InvalidType, match="cannot change a container"):
        acceld.jit(lambda state: state.update(x=state["x"] + 1))({"x": x})


def test_a_changing_number_is_an_argument(x):
    traces = []

    @acceld.jit
    def step(x, rate, count):
        traces.append(1)
        assert isinstance(count, int)
        return (
            x * (1 - rate**count) + np.sqrt(count).astype("f4") * 0
            if rate > 1
            else x * (rate / count)
        )

    for count in range(1, 9):
        assert step(x, 0.1 * count, count).tolist() == pytest.approx([0.3, 0.4])
    assert len(traces) == 1
    assert step(x, 2.0, 2).tolist() == [-9, -12]
    with pytest.raises(OverflowError):
        [acceld.jit(lambda a, n: a.astype("u1") + n)(x, n) for n in (1, 256)]


def test_a_number_can_be_a_size_an_axis_or_anything_else(x):
    traces = []

    @acceld.jit
    def function(x, count, axis, scale):
        traces.append(1)
        return acceld.stack([x] * count).sum(axis) * math.sqrt(scale)

    for _ in range(2):
        assert function(x, 2, 0, 1.0).tolist() == [6, 8]
        assert function(x, 3, 1, 1.0).tolist() == [7, 7, 7]
        assert function(x, 2, 0, 4.0).tolist() == [12, 16]
    assert len(traces) == 3


def test_a_changing_index_is_an_argument_unless_its_view_is_updated(vulkan):
    def store(table, at):
        traces.append(1)
        table[at, 1:] = table[at - 1, :2] + table[0, at % 3]

    def update_view(table, at):
        row = table[at]
        row += 1

    values, traces = np.arange(12, dtype=np.float32).reshape(4, 3), []
    table = vulkan.array(values)
    for function in (store, update_view):
        jitted = acceld.jit(function)
        for at in (1, 3, -2):
            jitted(table, at)
        with pytest.raises(IndexError):
            jitted(table, 4)
        # The second is the one that raised.
        assert len(traces) == (2 if function is store else 5)
        for at in (1, 3, -2):
            function(values, at)
        assert table.tolist() == values.tolist()


def test_the_cache_tells_apart_what_compares_equal(x):
    scale = acceld.jit(lambda x, factor: x.astype("i4") * factor)
    assert [scale(x, each).dtype for each in (1, 1.0, True, np.int64(1))] == [
        "i4",
        "f8",
        "i4",
        "i8",
    ]
    invert = acceld.jit(lambda x, zero: x / float(zero))
    assert [invert(x, zero).tolist()[0] for zero in (0.0, -0.0)] == [np.inf, -np.inf]


def test_the_cache_is_bounded(x):
    traces = []
    function = acceld.jit(lambda x, name: traces.append(name) or -x)
    for name in [*map(str, range(MAX_TRACES + 1)), "1", "0"]:
        function(x, name)
    assert traces[MAX_TRACES:] == [str(MAX_TRACES), "0"]


def test_what_it_takes_from_elsewhere_is_never_stale(x, monkeypatch):
    settings, host, other = {"scale": 1}, np.float32([0, 0]), x.copy()
    function = acceld.jit(lambda x: x * settings["scale"] + host + other + OFFSET)

    def first():
        return function(x).tolist()[0]

    assert first() == 7
    settings["scale"] = 2
    assert first() == 10
    host[0] = 10
    assert first() == 20
    other.fill(0)
    assert first() == 17
    other = x * 2
    assert first() == 23
    monkeypatch.setitem(globals(), "OFFSET", 2)
    assert first() == 24


class Model:
    def __init__(self, weights):
        self.weights, self.rate, self.traces, self.steps = weights, 1, 0, 0

    @acceld.jit
    def train(self, x):
        self.traces += 1
        self.weights -= self.scaled(x)
        return self.weights.sum()

    def scaled(self, x):
        return x * self.rate

    @acceld.jit
    def count(self, x):
        self.steps += 1
        return x * self.steps

    @acceld.jit
    def rebind(self, x):
        self.weights = self.weights - x


def test_a_method_updates_its_own_object_and_does_not_keep_it(x):
    first, second = Model(x * 10), Model(x * 0)
    before = first.weights + 0
    assert [float(model.train(x)) for model in (first, second, first, first)] == [63, -7, 56, 49]
    assert (first.traces, first.weights.tolist(), before.tolist()) == (1, [21, 28], [30, 40])
    first.rate = 7
    assert float(first.train(x)) == 0
    assert [first.count(x).tolist()[0] for _ in range(3)] == [3, 6, 9]
    with pytest.raises(acceld.InvalidType, match="cannot bind 'weights'"):
        second.rebind(x)
    gone = weakref.ref(first.weights._storage.buffer)
    del first
    gc.collect()
    assert gone() is None


def test_it_updates_its_arguments_even_if_they_overlap(vulkan):
    def update(a, b):
        scratch = a.device.zeros(2) if isinstance(a, acceld.Array) else np.zeros(2, "f4")
        scratch += 1
        a[::-2] += b[:2] * scratch
        a[a > 6] = 0
        return b * 1

    values, jitted = np.arange(8, dtype=np.float32), acceld.jit(update)
    x = vulkan.array(values)
    for a, b in [np.s_[:4, 4:], np.s_[:4, 4:], np.s_[:4, :4], np.s_[::2, 1::2]]:
        assert jitted(x[a], x[b]).tolist() == update(values[a], values[b]).tolist()
        assert x.tolist() == values.tolist()


def test_each_call_draws_new_random_numbers(x):
    inside, outside = (acceld.random.default_rng(3, device=x.device) for _ in range(2))
    noise = acceld.jit(lambda x: x * inside.random(2, np.float32))
    for _ in range(3):
        assert noise(x).tolist() == (x * outside.random(2, np.float32)).tolist()
