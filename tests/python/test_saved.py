"""Saving arrays to a file, and restoring them."""

from pathlib import Path

import acceld
import numpy as np
import pytest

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
    for bad, message in ((x.T, "takes an Array"), (cpu.zeros(1), "another session")):
        with pytest.raises(acceld.InvalidArgument, match=message):
            dummy.session.save(path, {"x": bad})
    assert [each.read_text() for each in folder.iterdir()] == ["old"]
