"""A launch from Python gives a kernel the numbers that it declares, or is refused at the call."""

import enum
import itertools
import re

import acceld
import ml_dtypes
import numpy as np
import pytest

ONE = {"grid": 1, "block": 1}
C_TYPES = {
    "int8": "signed char",
    "uint8": "uint8_t",
    "int16": "int16_t",
    "uint16": "uint16_t",
    "int32": "int32_t",
    "uint32": "uint32_t",
    "int64": "int64_t",
    "uint64": "uint64_t",
    "float16": "_Float16",
    "float32": "float",
    "float64": "double",
}
TWICE = {
    "cpu": (
        "c",
        """ACCELD_KERNEL void twice(const acceld_group* g, const float* x, float* y) {
          for (int i = 0; i < 4; ++i) y[i] = 2 * x[i];
        }""",
    ),
    "vulkan": (
        "glsl",
        """#version 450
        layout(binding = 0) readonly buffer X { float x[]; };
        layout(binding = 1) buffer Y { float y[]; };
        void main() { for (int i = 0; i < 4; ++i) y[i] = 2 * x[i]; }""",
    ),
}
SQUARE = np.float32([[1, 2], [3, 4]])


def twice(device):
    format, source = TWICE[device.backend]
    return device.compile(source, format).kernel()


def c_kernel(cpu, parameters, body="", before=""):
    source = f"{before}\nACCELD_KERNEL void k(const acceld_group* g, {parameters}) {{ {body} }}"
    return cpu.compile(source, "c").kernel()


def refused(message):
    return pytest.raises(acceld.InvalidArgument, match=message)


@pytest.mark.parametrize("backend", TWICE)
def test_a_wrong_array_is_refused_at_the_call_and_nothing_is_submitted(open_device, backend):
    device = open_device(backend)
    kernel, x, y = twice(device), device.array(SQUARE), device.zeros(4)
    wide = device.array(np.arange(16, dtype=np.float32).reshape(4, 4))
    mistakes = [
        ((device.array([1.0, 2, 3, 4]), y), r"0 \([xX]\): .*float64.*takes float32.*x\.view"),
        ((x, y.view(np.int32)), r"1 \([yY]\): it holds int32, but the kernel takes float32"),
        ((x.view(">f4"), y), "holds >f4"),
        ((x.T, y), r"argument 0.*strides \(4, 8\).*x\.span\(\)"),
        ((wide[:, 1], y), "argument 0.*gaps"),
        ((x, wide[:2, :2]), "argument 1.*gaps"),
        ((SQUARE, y), r"argument 0.*device\.array"),
        ((x.astype(np.int32), y), "argument 0.*holds int32"),
        ((y,), "takes 2 .*but got 1"),
        ((x, y, y), "takes 2 .*but got 3"),
    ]
    for launch, (arguments, message) in itertools.product((kernel, kernel.benchmark), mistakes):
        with refused(message):
            launch(*arguments, **ONE)
        with refused(message), device.record():
            kernel(*arguments, **ONE)
    device.synchronize()
    assert not y.numpy().any()
    kernel(x, y, **ONE)
    assert y.numpy().tolist() == [2, 4, 6, 8]


def test_what_holds_the_right_numbers_in_order_is_accepted(cpu):
    kernel, x, y = twice(cpu), cpu.array(SQUARE), cpu.zeros(4)
    point = np.dtype([("at", "f4", (3,)), ("more", [("mass", "f4")])])
    padded = cpu.array(np.float32([[9, 9, 9, 9, 9], [9, 1, 2, 3, 4]]))
    for same in (
        x.T.T,
        x.reshape(1, 4).T,
        padded[1:, 1:],
        x.view(np.complex64),
        x.reshape(4).view(point),
        x.view("V4"),
        cpu.array(SQUARE.tobytes()),
        cpu.array(SQUARE.view(np.int32)).view(np.float32),
    ):
        y.fill(0)
        kernel(same, y, **ONE)
        assert y.numpy().tolist() == [2, 4, 6, 8]


def test_each_pointer_takes_its_own_type_and_the_usual_carriers_of_bits(cpu):
    pointers = C_TYPES | {"bfloat16": "__bf16", "bool": "_Bool", "void": "void"}
    source = "".join(
        f"ACCELD_KERNEL void of_{name}(const acceld_group* g, {spelling}* x) {{}}\n"
        for name, spelling in pointers.items()
    )
    program, memory = cpu.compile(source, "c"), cpu.zeros((2, 16), np.uint8)
    held = {name: np.dtype(name) for name in pointers if name != "void"}
    held |= {
        "float8": np.dtype(ml_dtypes.float8_e5m2),
        "time": np.dtype("M8[s]"),
        "mixed": np.dtype("u4, f4"),
    }
    others = {
        "void": set(held),
        "uint8": set(held),
        "float16": {"uint16", "int16"},
        "bfloat16": {"uint16", "int16"},
        "uint16": {"float16", "bfloat16"},
        "bool": {"int8", "uint8"},
        "int8": {"bool"},
        "uint32": {"uint8"},
    }
    for declared, (name, dtype) in itertools.product(pointers, held.items()):
        kernel = program.kernel(f"of_{declared}")
        if name == declared or name in others.get(declared, ()):
            kernel(memory.view(dtype), **ONE)
        else:
            with refused(f"holds {re.escape(str(dtype))}, but the kernel takes {declared}"):
                kernel(memory.view(dtype), **ONE)
        kernel(memory.reshape(-1), **ONE)
    cpu.synchronize()


def test_a_span_gives_a_view_to_a_kernel_that_takes_its_strides(cpu):
    kernel = c_kernel(
        cpu,
        "const float* x, int row, int column, float* y",
        "for (int i = 0; i < 6; ++i) y[i] = x[i / 3 * row + i % 3 * column];",
    )
    values = np.arange(35, dtype=np.float32).reshape(5, 7)
    view, y = cpu.array(values)[1:4, 2:6:2].T, cpu.zeros((2, 3))
    kernel(view.span(), *(stride // 4 for stride in view.strides), y, **ONE)
    np.testing.assert_array_equal(y.numpy(), values[1:4, 2:6:2].T)
    np.testing.assert_array_equal(view.span().numpy(), values.ravel()[9:26], strict=True)


def test_a_number_arrives_with_its_value_or_is_refused(cpu):
    source = "".join(
        f"ACCELD_KERNEL void of_{name}(const acceld_group* g, {spelling} x, void* out) "
        "{ __builtin_memcpy(out, &x, sizeof(x)); }\n"
        for name, spelling in (C_TYPES | {"bfloat16": "__bf16", "bool": "_Bool"}).items()
    )
    program, out = cpu.compile(source, "c"), cpu.zeros(8, np.uint8)
    three = enum.IntEnum("Level", {"HIGH": 3}).HIGH
    threes = [3, three, np.int8(3), np.uint64(3), np.array(3), ml_dtypes.int4(3)]
    halves = [0.5, np.float16(0.5), np.float64(0.5), ml_dtypes.bfloat16(0.5), np.longdouble(0.5)]
    right = {name: [*threes, True, np.True_] for name in (*C_TYPES, "bfloat16")}
    right["bool"] = [True, np.False_, 1]
    wrong = {"bool": [2, -1, 0.5]}
    for name in right.keys() - {"bool"}:
        wrong[name] = [1j, np.complex64(1), np.timedelta64(3, "s"), "3", None, np.ma.masked]
        if "float" in name:
            right[name] += [*halves, 0.1, -1 / 3, -np.inf, np.nan]
            wrong[name] += [2**53 + 1, 10**400]
        else:
            limits = np.iinfo(name)
            right[name] += [limits.min, limits.max]
            wrong[name] += [*halves, 3.0, np.float32(3), limits.min - 1, limits.max + 1]
    wrong["uint32"] += [np.int32(-1)]
    wrong["int32"] += [np.uint32(2**31)]
    wrong["float32"] += [1e39, np.float64(-1e39), 2**24 + 1]
    wrong["float16"] += [65520.0, np.uint16(0x3C00), np.int16(1)]
    wrong["bfloat16"] += [3.4e38, 257, np.uint16(0x3F80)]
    for name, values in right.items():
        kernel, dtype = program.kernel(f"of_{name}"), np.dtype(name)
        for value in values:
            kernel(value, out, **ONE)
            expected = np.array(np.asarray(value).item()).astype(dtype)
            assert out.numpy()[: dtype.itemsize].tobytes() == expected.tobytes(), (name, value)
        for value in wrong[name]:
            with refused(r"argument 0 \(x\)"):
                kernel(value, out, **ONE)
    with refused("float32, not an integer, but the kernel takes int32"):
        program.kernel("of_int32")(np.float32(3), out, **ONE)


def test_a_vector_takes_numbers_that_it_can_hold(vulkan):
    source = """#version 450
      layout(binding = 0) buffer Out { vec4 seen; };
      layout(push_constant) uniform Values { vec2 pair; ivec2 counts; };
      void main() { seen = vec4(pair, counts); }"""
    kernel, out = vulkan.compile(source, "glsl").kernel(), vulkan.zeros(4)
    for values in (
        (np.array([1.5, 2]), np.array([3, -4])),
        (np.complex64(1.5 + 2j), 3, np.int8(-4)),
        (np.array((1.5, 2), "f4, f4"), np.int32([3, -4]).tobytes()),
        (np.array([1.5, 2], ">f4"), np.array([3, 0, -4], np.int32)[::2]),
    ):
        out.fill(0)
        kernel(out, *values, grid=1)
        assert out.numpy().tolist() == [1.5, 2, 3, -4]
    for message, values in {
        "counts.*float32, not an integer": (1, 2, np.float32([3, 4])),
        "counts.*cannot hold": (1, 2, np.array([3, 2**40])),
        "pair.*a record": (np.array((1, 2), "i4, i4"), 3, 4),
        r"pair.*\(3,\) of float32.*2 of float32": (np.float32([1, 2, 3]), 3, 4),
        "pair.*8 bytes": (1, np.float32([1, 2]), 3, 4),
        "pair.*an array on the device": (out, 3, 4),
        "a vector takes one argument, or one for each": (1, 2, 3),
    }.items():
        with refused(message):
            kernel(out, *values, grid=1)


def test_a_pointer_takes_an_address_but_no_other_number(cpu):
    kernel, x, y = twice(cpu), cpu.array(SQUARE), cpu.zeros(4)
    kernel(np.array(x.address(), np.uint64), y.address(), **ONE)
    assert y.numpy().tolist() == [2, 4, 6, 8]
    for value in (0.0, np.float64(0), np.int32(8), -8, True, np.zeros(1), np.zeros(1, np.int64)):
        with refused("argument 0.*device"):
            kernel(value, y, **ONE)


def test_structs_maps_and_grids_take_no_view_with_gaps_or_of_another_type(cpu):
    kernel, x = twice(cpu), cpu.array(SQUARE)
    job = np.zeros((), [("data", "u8")])
    counts = cpu.array(np.ones((3, 2), np.uint32))
    for message, mistake in {
        "field 'data'.*gaps": lambda: acceld.Struct(job, data=x.T),
        "field 'data' must be on the device": lambda: acceld.Struct(job, data=SQUARE),
        "last axis.*no gaps": lambda: acceld.TensorMap(x.T, (2, 2)),
        "must be on the device": lambda: acceld.TensorMap(SQUARE, (2, 2)),
        "float32 cannot be bf16": lambda: acceld.TensorMap(x, (2, 2), format="bf16"),
        "complex64 is not a type": lambda: acceld.TensorMap(x.view("c8"), (2, 1)),
        "argument 0.*128 bytes": lambda: kernel(acceld.TensorMap(x, (2, 2)), x, **ONE),
        "grid.*int64.*uint32": lambda: kernel(x, x, grid=cpu.array([1, 1, 1]), block=1),
        "grid.*gaps": lambda: kernel(x, x, grid=counts[:, 0], block=1),
    }.items():
        with refused(message):
            mistake()


def test_a_graphs_patches_are_checked_as_its_launches_were(cpu):
    kernel = c_kernel(cpu, "const float* x, int n, float* y", "*y = x[n];")
    x, y = cpu.zeros((2, 3)), cpu.zeros(1)
    other = cpu.array(np.arange(6, dtype=np.float32).reshape(2, 3))
    with cpu.record() as graph:
        step = kernel(x, 1, y, **ONE)
    for message, patch in {
        "type float32": {"arrays": [(x, other.view(np.int32))]},
        "in another order": {"arrays": [(x, other.reshape(3, 2).T)]},
        "shapes differ": {"arrays": [(x, other.reshape(3, 2))]},
        "on the device": {"arrays": [(x, other.numpy())]},
        "argument 0.*holds int32": {"arguments": {(step, 0): other.view(np.int32)}},
        "argument 0.*gaps": {"arguments": {(step, 0): other.T}},
        "argument 1.*not an integer": {"arguments": {(step, 1): np.float32(2)}},
    }.items():
        with refused(message):
            graph.replay(**patch)
    graph.replay(arrays=[(x, other.reshape(6))], arguments={(step, 1): np.int64(4)})
    assert y.numpy() == 4
    graph.replay(arguments={(step, 0): other[1]})
    assert y.numpy() == 4


def test_a_product_of_the_wrong_types_is_refused_at_the_call(dummy):
    x, half = dummy.zeros((2, 2)), dummy.zeros((2, 2), np.float16)
    bits = half.view(np.uint16)
    for message, (operands, options) in {
        "`a` holds float32, but `b` holds float16": ((x, half, x), {}),
        "hold int32, but it takes float32": ((x.view("i4"), x.view("i4"), x), {}),
        'hold uint16.*format="bf16"': ((bits, bits, x), {}),
        "`out` holds float16, but the product is bfloat16": (
            (bits, bits, half),
            {"format": "bf16"},
        ),
        "`out` holds int32": ((x, x, x.view("i4")), {}),
        "`out` has gaps or is transposed": ((x, x, x.T), {}),
        "alpha.*infinite": ((x, x, x), {"alpha": 1e39}),
        "on the device": ((SQUARE, x, x), {}),
    }.items():
        with refused(message):
            dummy.gemm(*operands, **options)
    dummy.synchronize()
