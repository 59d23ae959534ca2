"""A signed % has the sign of its left operand. Only NVIDIA's driver shows one that was missed."""

import acceld
import numpy as np
import pytest

A, B = np.int32([-7, 7, -9, 5, -(2**31)]), np.int32([4, -4, -2, 3, 7])
rem = np.fmod
# Each leaves its result in r.
STATEMENTS = {
    "r = a % b;": rem(A, B),
    "r = a%b%3%-2;": rem(rem(rem(A, B), 3), -2),
    "r = 1 - a / 2 * 3 % b * 2;": 1 - rem((A / 2).astype(np.int32) * 3, B) * 2,
    "r = -b % ~(a % 5) + 20 % b;": rem(-B, ~rem(A, 5)) + rem(20, B),
    "r = (vec2<i32>(b, a) % 3).y + (a % vec3i(b)).z;": rem(A, 3) + rem(A, B),
    "r = bitcast<i32>(u32(a)) % array<i32, 2>(1, b)[1];": rem(A, B),
    "let p = &r; r = a; r = *p /* % */ % vec4(b).w;": rem(A, B),
    "if a % b < 0 && b % 3 != 0 { r = 1; }": (rem(A, B) < 0) & (rem(B, 3) != 0),
    "r = a; r %= b + b;": rem(A, B + B),
    "var v = vec2(a); for (; r == 0; v.y %= b) { r = 1; } r = v[1];": rem(A, B),
    "r = next() % b; r += calls;": rem(-5, B) + 1,
    "r = a % (b - b);": 0 * A,
    "r = i32(u32(a) % u32(abs(b))) + i32(f32(b) % 3);": A.view("u4") % abs(B) + rem(B, 3),
    "const c = 7 % 4; var s: array<i32, 9 % 5>; s[c] = a; r = s[c] % c;": rem(A, 3),
}
HEAD = """@group(0) @binding(0) var<storage, read_write> x: array<i32>;
    var<private> calls: i32;
    fn next() -> i32 { calls++; return -5; }
    @compute @workgroup_size(5) fn k(@builtin(local_invocation_index) i: u32) {"""


@pytest.mark.parametrize("backend", ["wgpu", "webgpu"])
def test_remainders_of_negative_numbers(open_device, backend):
    device = open_device(backend)
    blocks = "".join(
        f"{{ var r = 0; {each} x[{10 + 5 * row} + i] = r; }}\n"
        for row, each in enumerate(STATEMENTS)
    )
    x = device.array(np.int32([A, B, *[0 * A] * len(STATEMENTS)]))
    source = f"{HEAD} let a = x[i]; let b = x[5 + i]; {blocks} }}"
    device.compile(source, "wgsl").kernel()(x, grid=1)
    for (statement, expected), result in zip(STATEMENTS.items(), x.numpy()[2:], strict=True):
        np.testing.assert_array_equal(result, expected, statement)


def test_a_call_is_never_made_twice(open_device):
    with pytest.raises(acceld.Unsupported, match="has a call"):
        open_device("wgpu").compile(HEAD + "x[next() + 5] %= 3; }", "wgsl")
