"""Arrays that failed work was to write: `recover`, saves, and the results of lazy arrays."""

import acceld
import numpy as np
import pytest


def spoil(x):
    """Leaves `x` as the output of a fill that failed, and has that reported."""
    gate = x.device.session.gate()
    point = x.fill(9, after=gate.point)
    gate.fail("no input")
    with pytest.raises(acceld.GateFailed):
        point.wait()


def assert_unreadable(x, error=acceld.GateFailed):
    for _ in range(3):
        with pytest.raises(error):
            x.numpy()


def test_recover_takes_the_bytes_of_an_array_or_a_view_as_they_are(dummy):
    values = np.arange(16, dtype=np.int32).reshape(4, 4)
    x = dummy.array(values)
    spoil(x)
    assert_unreadable(x)
    x[0].recover()
    x[1:3, 1].recover().wait()
    assert (x[0].numpy().tolist(), x[1:3, 1].numpy().tolist()) == ([0, 1, 2, 3], [5, 9])
    for rest in (x[1, :1], x[2, 2:], x):
        assert_unreadable(rest)
    x.T.recover()
    np.testing.assert_array_equal(x.numpy(), values)
    x[:0].recover().wait()
    with pytest.raises(acceld.InvalidArgument, match="graph takes no"), dummy.record():
        x.recover()


def test_a_save_of_failed_bytes_raises_each_time_and_keeps_the_old_file(dummy, tmp_path):
    (folder := tmp_path / "files").mkdir()
    x, y = dummy.array([1, 2]), dummy.array([3, 4])
    dummy.session.save(folder / "f", {"x": x})
    old = (folder / "f").read_bytes()
    spoil(y[1:])
    for _ in range(2):
        with pytest.raises(acceld.GateFailed):
            dummy.session.save(folder / "f", {"x": x, "y": y})
        assert [each.read_bytes() for each in folder.iterdir()] == [old]
    y.recover()
    dummy.session.save(folder / "f", {"y": y})
    assert dummy.session.restore(folder / "f")["y"].numpy().tolist() == [3, 4]


def test_a_result_of_failed_input_is_never_read_and_a_new_call_works(cpu):
    x, double = cpu.array(np.float32([1, 2])), acceld.jit(lambda x: x * 2)
    spoil(x)
    result = double(x)
    for failed in (result, result, x + 1, result + 1, double(result)):
        assert_unreadable(failed)
    x.write([3, 4])
    assert double(x).numpy().tolist() == [6, 8]
    assert_unreadable(result)


def test_a_result_that_had_no_memory_for_its_work_is_never_read(open_device):
    device = open_device("cpu", "--budget=session=20MiB")
    x = device.zeros(3 << 20)
    (total,) = acceld.evaluate(acceld.exp(x).sum(), fuse=False)
    with pytest.raises(acceld.OutOfMemory):
        device.synchronize()
    for failed in (total, total + 1):
        assert_unreadable(failed, acceld.OutOfMemory)
    assert acceld.exp(x).sum().numpy() == 3 << 20


def test_a_result_that_the_daemon_refused_to_compute_is_never_read(cpu):
    x, freed = cpu.array(np.float32([1, 2])), cpu.zeros(2)
    freed.free()
    first, second = acceld.evaluate(x + freed, x * 2)
    with pytest.raises(acceld.UnknownObject):
        cpu.synchronize()
    second.fill(0)
    for failed in (first, first + 1):
        assert_unreadable(failed, acceld.UnknownObject)
    assert (x + x).numpy().tolist() == [2, 4]


def test_a_result_that_was_only_recorded_is_not_read(cpu):
    x = cpu.zeros(2)
    with pytest.raises(acceld.InvalidArgument, match="being recorded"), cpu.record():
        float(x.sum() + 1)
