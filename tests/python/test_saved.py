"""Saving arrays to a file, and restoring them."""

import hashlib
import struct
import sys
from pathlib import Path

import acceld
import ml_dtypes
import numpy as np
import pytest
from acceld.v1 import saved_pb2

RECORD = np.dtype([("id", "u2"), ("at", "f4", (2,))], align=True)
# As version 1 of the format has them. That file must open for ever, so it never changes.
VERSION_ONE = {
    "matrix": np.arange(1, 7, dtype=np.uint32).reshape(2, 3),
    "records": np.array([(7, (0.5, -1))], RECORD),
    "nothing": np.zeros((0, 4), np.float16),
}


@pytest.fixture
def version_one(tmp_path):
    digits = (Path(__file__).parents[1] / "support/saved_v1.hex").read_text()
    (tmp_path / "v1").write_bytes(bytes.fromhex(digits))
    return tmp_path / "v1"


def assert_same(restored, expected):
    assert list(restored) == list(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(restored[name].numpy(), values, strict=True)


def test_arrays_come_back_on_another_daemon_and_backend(dummy, cpu, tmp_path):
    large = np.random.default_rng(1).integers(0, 256, (64 << 20) + 3, np.uint8)
    expected = VERSION_ONE | {"large": large, "scalar": np.array(2.5), "größe": large[5:9]}
    arrays = {name: dummy.array(values) for name, values in expected.items()}
    arrays["größe"] = arrays["large"][5:9]
    arrays["scalar"] = dummy.empty((), np.float64, memory="host_cached")
    arrays["scalar"].fill(2.5)
    dummy.session.save(tmp_path / "saved", arrays)

    with pytest.raises(acceld.NoDevice, match="dummy"):
        cpu.session.restore(tmp_path / "saved")
    restored = cpu.session.restore(tmp_path / "saved", cpu)
    assert_same(restored, expected)
    assert restored["scalar"].map().array == 2.5


def table_of(path):
    data = path.read_bytes()
    return saved_pb2.SavedBuffers.FromString(data[16:][: struct.unpack_from("<I", data, 12)[0]])


def test_saved_and_shared_arrays_keep_their_types(dummy, tmp_path):
    extended = [name for name in ml_dtypes.__all__ if name[-1].isdigit() or "_e" in name]
    inner = [("scale", ml_dtypes.float8_e5m2), ("opaque", "V2"), ("when", "M8[ms]")]
    record = np.dtype([("tag", "u1"), ("w", "bfloat16", (2, 3)), ("inner", inner)], align=True)
    titled = np.dtype([(("the weight", "w"), "bfloat16")])
    dtypes = [*extended, record, titled, "M8[ns]", "m8[25s]", "c8", "?", "S3", "V2", ">f4", ">c8"]
    noise = dummy.array(np.random.default_rng(2).integers(0, 2, 6 * record.itemsize, np.uint8))
    arrays = {
        str(index): noise[: 6 * np.dtype(dtype).itemsize].view(dtype).reshape(2, 3)
        for index, dtype in enumerate(dtypes)
    }
    dummy.session.save(tmp_path / "saved", arrays)
    restored = dummy.session.restore(tmp_path / "saved")
    for (name, x), dtype in zip(arrays.items(), dtypes, strict=True):
        for again in (restored[name], x.share(name), dummy.shared(name)):
            assert (again.shape, again.dtype) == ((2, 3), np.dtype(dtype))
            assert again.numpy().tobytes() == x.numpy().tobytes()


def test_without_ml_dtypes_its_types_are_not_opened_as_others(dummy, tmp_path, monkeypatch):
    x = dummy.array([1.5, 2], ml_dtypes.float8_e5m2)
    dummy.session.save(tmp_path / "saved", {"plain": dummy.zeros(1), "x": x})
    plain, extended = (entry.layout for entry in table_of(tmp_path / "saved").entries)
    assert (plain.element, plain.extended_element) == ("'<f4'", "")
    assert (extended.element, extended.extended_element) == ("'|V1'", "'float8_e5m2'")
    offered = x.share("x")
    used = dummy.session.info().budget.used_bytes
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    for open_it in (lambda: dummy.session.restore(tmp_path / "saved"), lambda: dummy.shared("x")):
        with pytest.raises(acceld.Unsupported, match=r"float8_e5m2.*install the ml_dtypes"):
            open_it()
    assert dummy.session.info().budget.used_bytes == used
    assert offered.numpy().tolist() == [1.5, 2]


def test_another_clients_big_endian_file_keeps_its_numbers(dummy, tmp_path):
    data = np.array([1, 2], ">u4").tobytes()
    entry = {"name": "x", "size": 8, "layout": {"element": "'>u4'", "shape": [2]}}
    table = saved_pb2.SavedBuffers(entries=[entry]).SerializeToString()
    head = b"\x89acceld\n" + struct.pack("<II", 1, len(table)) + table
    (tmp_path / "f").write_bytes(b"".join(p + hashlib.sha256(p).digest() for p in (head, data)))
    assert dummy.session.restore(tmp_path / "f", dummy)["x"].numpy().tolist() == [1, 2]


def test_a_file_of_the_first_version_opens(dummy, version_one):
    assert_same(dummy.session.restore(version_one), VERSION_ONE)


def test_no_damage_passes_or_leaves_anything_behind(dummy, version_one):
    good = version_one.read_bytes()
    for at in range(len(good)):
        for bad in (
            good[:at],
            good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :],
            good + good[at:],
        ):
            version_one.write_bytes(bad)
            with pytest.raises((acceld.DamagedFile, acceld.InvalidArgument), match="v1 is"):
                dummy.session.restore(version_one)
    version_one.write_bytes(good[:8] + b"\2" + good[9:])
    with pytest.raises(acceld.InvalidArgument, match="of version 2"):
        dummy.session.restore(version_one)
    dummy.array([1]).numpy()
    assert dummy.session.info().buffer_count <= 1


def test_a_save_that_fails_leaves_the_old_file(dummy, cpu, tmp_path):
    (folder := tmp_path / "files").mkdir()
    (path := folder / "saved").write_text("old")
    x = dummy.zeros((2, 2))
    dummy.compile("k(buffer) fail", "dummy").kernel()(x, grid=1, block=1)
    with pytest.raises(acceld.Error, match="injected"):
        dummy.session.save(path, {"x": x})
    for bad, message in (([1.0], "takes an Array"), (cpu.zeros(1), "another session")):
        with pytest.raises(acceld.InvalidArgument, match=message):
            dummy.session.save(path, {"x": bad})
    assert [each.read_text() for each in folder.iterdir()] == ["old"]
