"""The arrays and numbers that `accelctl run` hands to a kernel are those that were meant."""

import io

import numpy as np
import pytest

SOURCE = """
ACCELD_KERNEL void copy(const acceld_group* g, const void* x, void* y, uint32_t n) {
  __builtin_memcpy(y, x, n); }
ACCELD_KERNEL void add_index(const acceld_group* g, float* x, uint32_t n) {
  for (uint32_t i = 0; i < n; ++i) x[i] += i; }
ACCELD_KERNEL void twice(const acceld_group* g, const float* x, float* y) {
  for (int i = 0; i < 4; ++i) y[i] = 2 * x[i]; }
ACCELD_KERNEL void keep(const acceld_group* g, double* y, float f, _Float16 h, int8_t c, int i) {
  y[0] = f, y[1] = h, y[2] = c, y[3] = i; }
"""
CUBE = np.arange(24).reshape(2, 3, 4)
RECORD = np.dtype(
    [("descr", ">i2"), ("shape", ">f4", (2,)), ("it's '>O", [("'fortran_order': True", ">u8")])]
)


@pytest.fixture
def run(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.c").write_text(SOURCE)
    daemon = start("--backends=cpu")

    def run_kernel(entry, *arguments, check=True):
        return daemon.ctl("run", "k.c", "--block=1", f"--entry={entry}", *arguments, check=check)

    return run_kernel


def save(name, array, version=None):
    """Under exactly that name."""
    with open(name, "wb") as file:
        np.lib.format.write_array(file, array, version)


def records():
    array = np.zeros((2, 3), RECORD)
    array.view(np.uint8)[:] = np.arange(array.nbytes).reshape(2, -1) % 60
    return array


def test_a_kernel_sees_little_endian_rows_whatever_the_file_has(run):
    padded = np.dtype([("a", "u1"), ("b", ">i4")], align=True)
    for array, version in [
        (np.asfortranarray(CUBE, "<f4"), (1, 0)),
        (np.asfortranarray(CUBE.reshape(3, 1, 8), ">f8"), (2, 0)),
        (CUBE.astype(">i2"), (3, 0)),
        (CUBE.astype(">f2").T, None),
        ((CUBE + 0.5j).astype(">c8"), None),
        (np.array(7, ">u4"), None),
        (np.asfortranarray(records()), None),
        (np.arange(16, dtype="u1").view(padded), None),
    ]:
        save("x.npy", array, version)
        run("copy", "in:x.npy", f"out:y.bin:u8:{array.nbytes}", f"u32:{array.nbytes}")
        seen = np.fromfile("y.bin", array.dtype.newbyteorder("<")).reshape(array.shape)
        assert np.array_equal(seen, array), array.dtype


def test_inout_keeps_the_values_the_type_and_the_order(run):
    for name, array in [
        ("x.npy", np.asfortranarray(CUBE, ">f4")),
        ("X.NPY", np.asfortranarray(CUBE, "<f4")),
        ("x.dat", CUBE.astype(">f4")),
    ]:
        save(name, array)
        run("add_index", f"inout:{name}:y.npy", "u32:24")
        run("add_index", f"inout:{name}", "u32:24")
        for result in map(np.load, (name, "y.npy")):
            assert result.tolist() == (2 * CUBE).tolist()
            assert (result.dtype, result.flags.f_contiguous) == (array.dtype, array.flags.fortran)


def test_what_is_no_array_of_numbers_is_refused_by_name(run, tmp_path):
    def archive(write, **arrays):
        write(file := io.BytesIO(), **arrays)
        return file.getvalue()

    x = np.ones(4, "f4")
    for name, contents, complaint in [
        ("x.npz", archive(np.savez, x=x), "numpy.save"),
        ("x.bin", archive(np.savez_compressed, x=x), "numpy.save"),
        ("x.npy", archive(np.savez, x=x), "numpy.save"),
        ("empty", archive(np.savez), "numpy.save"),
        ("x.npy", archive(np.save, arr=np.array([None])), "Python objects"),
        ("x.raw", archive(np.save, arr=np.zeros(2, [("a", "f4"), ("b", "O")])), "Python objects"),
        ("x.npy", archive(np.save, arr=np.array(["1.0"])), "astype"),
        ("x.npy", archive(np.save, arr=x.astype(np.longdouble)), "astype"),
        ("x.npy", archive(np.save, arr=records())[:-1], "promises"),
        ("x.npy", x.tobytes(), "not an .npy file"),
    ]:
        (tmp_path / name).write_bytes(contents)
        error = run("twice", f"in:{name}", "out:y.npy:f32:4", check=False)
        assert name in error
        assert complaint in error
    assert "end the output's name" in run("twice", "zeros:f32:4", "out:y.npz:f32:4", check=False)
    assert not list(tmp_path.glob("y.*"))


def test_an_array_of_another_type_is_refused_with_both_types_and_the_remedy(run, tmp_path):
    for name, array, held in [
        ("doubles.npy", np.arange(4.0), "f64"),
        ("whole.dat", np.arange(4, dtype=">i4"), "i32"),
        ("image.npy", np.zeros((4, 4), "u1"), "u8"),
    ]:
        save(name, array)
        error = run("twice", f"in:{name}", "out:y.npy:f32:4", check=False)
        assert all(part in error for part in (held, "f32", f"in@bytes:{name}")), error
    error = run("twice", "zeros:f32:4", "out:y.npy:f64:4", check=False)
    assert all(part in error for part in ("f64", "f32", "out@bytes:y.npy")), error
    assert not (tmp_path / "y.npy").exists()


def test_plain_bytes_and_reinterpreted_arrays_suit_any_kernel(run):
    x = np.float32([1, 2, 3, 4])
    x.tofile("raw.bin")
    save("bytes.npy", x.view("u1"))
    save("bits.npy", x.view("u4").astype(">u4"))
    save("pairs.npy", x.view("c8"))
    for given in (
        "in:raw.bin",
        "in:bytes.npy",
        "in:pairs.npy",
        "in@f32:bits.npy",
        "in@bytes:bits.npy",
    ):
        run("twice", given, "out@f32:y.npy:i32:4")
        assert np.load("y.npy").tolist() == (2 * x).view("i4").tolist()
    assert "f64" in run("twice", "in@f64:raw.bin", "zeros:f32:4", check=False)


def test_numbers_keep_their_values_or_are_refused(run):
    def keep(position=0, text="f32:0.1", check=True):
        numbers = ["f32:0.1", "f16:-inf", "u8:127", "u32:2147483647"]
        numbers[position] = text
        return run("keep", "out:y.npy:f64:4", *numbers, check=check)

    keep()
    assert np.load("y.npy").tolist() == [float(np.float32(0.1)), -np.inf, 127, 2**31 - 1]
    save("whole.npy", np.array([1, 2], "i2"))
    for position, text, complaint in [
        (0, "f32:1e39", "too large"),
        (0, "f64:1e999", "too large"),
        (0, "f32:1e-50", "too small"),
        (0, "f32:16777217", "16777216"),
        (0, "f16:1,2", "takes f32"),
        (0, "i32:3", "f32"),
        (0, "bytes:whole.npy", "takes f32"),
        (1, "f16:70000", "too large"),
        (1, "bf16:3", "takes f16"),
        (1, "i16:3", "takes f16"),
        (2, "u8:200", "takes i8"),
        (2, "i8:200", "not a value"),
        (2, "bool:2", "not a value"),
        (3, "u32:2147483648", "i32"),
        (3, "i32:1.5", "not a value"),
    ]:
        error = keep(position, text, check=False)
        assert text in error
        assert complaint in error
