"""An expression has the values that its operands had when it was written, whatever changes them."""

import gc
from concurrent.futures import ThreadPoolExecutor

import acceld
import numpy as np
import pytest
from interrupts import at_each_instruction

ONE = {"grid": 1, "block": 1}
SOURCE = """
float total[2];
struct Pointer { float* x; };
ACCELD_KERNEL void set(const acceld_group* g, float* x, float value) { x[0] = x[1] = value; }
ACCELD_KERNEL void move(const acceld_group* g, const float* x, float* y) {
  y[0] = x[0];
  y[1] = x[1];
}
ACCELD_KERNEL void set_through(const acceld_group* g, struct Pointer p) { p.x[0] = p.x[1] = 9; }
ACCELD_KERNEL void set_total(const acceld_group* g) { total[0] = total[1] = 9; }
"""


@pytest.fixture
def device(open_device):
    return open_device("cpu", local=True)


@pytest.fixture
def program(device):
    return device.compile(SOURCE, "c")


def test_every_way_to_write_a_buffer_leaves_earlier_expressions_alone(device, program):
    set_to, nines, queue = program.kernel("set"), device.array(np.float32([9, 9])), device.queue()
    pointer = np.zeros((), [("x", "u8")])

    def replay(x):
        with device.record() as graph:
            x.fill(9)
        graph.replay()

    def replay_patched(x):
        with device.record() as graph:
            step = set_to(recorded := device.zeros(2), 9, **ONE)
        graph.replay(arrays=[(recorded, x)])
        x.fill(1)
        kept = x + 1
        graph.replay(arguments={(step, 0): x})
        assert kept.tolist() == [2, 2]

    def through_mapping(x):
        with x.map() as values:
            values[:] = 9

    def on_thread(x):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(x.fill, 9).result()

    for write in (
        lambda x: x.write([9, 9]),
        lambda x: x.fill(9),
        lambda x: x.view(np.uint8).write(np.float32([9, 9]).tobytes()),
        lambda x: device.update(x, [9, 9]),
        lambda x: device.copy(nines, x),
        lambda x: device.copy(nines, x[::-1]),
        lambda x: x.__setitem__(slice(None), 9),
        lambda x: set_to(x, 9, **ONE),
        lambda x: set_to(x, 9, queue=queue, **ONE),
        lambda x: set_to(x.address(), 9, **ONE),
        lambda x: set_to.benchmark(x, 9, runs=1, warmup_runs=0, **ONE),
        lambda x: program.kernel("set_through")(acceld.Struct(pointer, x=x), **ONE),
        replay,
        replay_patched,
        through_mapping,
        on_thread,
    ):
        x = device.array(np.float32([1, 2]), memory="host_visible")
        before, element = x + 1, x[1]
        write(x)
        assert ((x + 1).tolist(), before.tolist(), float(element)) == ([10, 10], [2, 3], 2)
    before = x + 1
    x.free()
    assert before.tolist() == [10, 10]


def test_memory_that_can_change_unseen_is_read_when_the_expression_is_written(device, program):
    x, y = (device.array(np.float32([1, 2]), memory="host_visible") for _ in range(2))
    address, mapping, variable = x.address(), y.map(), program.symbol("total", np.float32)
    variable.write([1, 2])
    before = [each + 1 for each in (x, y, variable)]
    program.kernel("set")(address, 9, queue=device.queue(), **ONE)
    mapping.array[:] = 9
    program.kernel("set_total")(**ONE)
    assert [(each + 1).tolist() for each in (x, y, variable)] == [[10, 10]] * 3
    assert [each.tolist() for each in before] == [[2, 3]] * 3


def test_sums_and_the_hosts_arrays_are_taken_each_time(vulkan):
    x, sums, total, batch = vulkan.zeros(3), [], vulkan.zeros(2), np.empty(2, "f4")
    for value in (1, 2, 3):
        x.write(np.full(3, value, "f4"))
        sums.append(x.sum())
        batch[:] = value
        total = total + batch
    assert ([float(each) for each in sums], total.tolist()) == ([3, 6, 9], [6, 6])


def test_expressions_are_ordered_with_other_queues(device, program):
    x, y, queue = device.array(np.float32([1, 2])), device.zeros(2), device.queue()
    # The queue is held up, and expressions must wait for it.
    gate = device.session.gate()
    queue.fill(x, 5, after=gate.point)
    after = (x + 1).array()
    gate.signal()
    assert after.tolist() == [6, 6]
    # The device's own queue is held up, and the other must wait for the expressions.
    gate = device.session.gate()
    device.barrier(after=gate.point)
    before = x + 1
    program.kernel("move")(x + 1, y, queue=queue, **ONE)
    queue.fill(x, 0)
    gate.signal()
    assert (before.tolist(), y.tolist(), x.tolist()) == ([6, 6], [6, 6], [0, 0])


def test_a_move_to_another_device_is_ordered_with_the_work_on_both(start):
    with acceld.connect(start("--backends=cpu,dummy").address) as session:
        near, far = session.device("cpu"), session.device("dummy")
        x, gates = near.zeros(2), [session.gate(), session.gate()]
        x.fill(1, after=gates[0].point)
        far.barrier(after=gates[1].point)
        moved = x.to_device(far)
        x.fill(2)
        for gate in gates:
            gate.signal()
        assert (moved.tolist(), x.tolist()) == ([1, 1], [2, 2])


def test_an_expression_neither_waits_for_a_later_write_nor_fails_with_it(device):
    x, queue, gate = device.array(np.float32([1, 2])), device.queue(), device.session.gate()
    before = x + 1
    queue.fill(x, 5, after=gate.point)
    assert before.tolist() == [2, 3]
    gate.fail("no")
    spoiled = x + 1
    x.write([7, 8])
    with pytest.raises(acceld.GateFailed):
        spoiled.numpy()
    assert ((x + 1).tolist(), before.tolist()) == ([8, 9], [2, 3])


def test_an_expression_that_cannot_be_computed_keeps_the_error_to_itself(dummy):
    x = dummy.zeros(2)
    doomed = x + 1
    x.fill(3)
    assert x.tolist() == [3, 3]
    with pytest.raises(acceld.Unsupported):
        doomed.numpy()


def test_an_expression_goes_wherever_a_stored_array_does(device, program, tmp_path):
    x, y = device.array(np.float32([1, 2])), device.zeros(2)
    target = x + 1
    program.kernel("move")(x + 1, y, **ONE)
    program.kernel("set")(target, 7, **ONE)
    device.session.save(tmp_path / "f", {"a": x + 1, "b": x[::-1]})
    restored = device.session.restore(tmp_path / "f")
    assert [each.tolist() for each in (y, target, *restored.values())] == [
        [2, 3],
        [7, 7],
        [2, 3],
        [2, 1],
    ]
    assert (x + 1).share("name").tolist() == [2, 3]
    y.write(target + 1)
    device.copy(y + 1, target)
    assert (target.tolist(), device.array(target).tolist()) == ([9, 9], [9, 9])
    freed = x + 1
    freed.free()
    with pytest.raises(acceld.UnknownObject, match="freed"):
        freed.numpy()


def test_a_recording_has_its_own_expressions_and_not_earlier_ones(vulkan):
    x = vulkan.array(np.float32([1, 2]))
    earlier = x + 1
    with vulkan.record() as graph:
        before = x + 1
        x += earlier
        after = x + 1
    graph.replay()
    graph.replay()
    assert [each.tolist() for each in (earlier, before, x, after)] == [
        [2, 3],
        [4, 6],
        [5, 8],
        [6, 9],
    ]


def test_a_long_chain_flushes_by_itself_and_lets_its_inputs_go(vulkan):
    total, one = vulkan.zeros(2, np.int32), np.ones(2, np.int32)
    for _ in range(17_000):
        total = total + 1
    for _ in range(400):
        total += vulkan.array(one)
    gc.collect()
    vulkan.synchronize(60)  # A freed buffer counts until the work that uses it has ended.
    assert vulkan.session.info().buffer_count < 150
    assert total.tolist() == [17_400] * 2


def test_a_loop_that_reads_part_of_its_state_repeats_no_work(vulkan):
    state = vulkan.zeros(2)
    for step in range(1, 30):
        state = state + 1
        assert float(state.sum()) == 2 * step
    assert vulkan._recent_programs.cache_info().misses < 6


def test_threads_can_read_expressions_while_another_overwrites_their_operand(vulkan):
    x = vulkan.zeros(2)
    with ThreadPoolExecutor(3) as pool:
        results = []
        for step in range(150):
            shared = x + 1
            results += [pool.submit(lambda e: (e * 2).tolist(), shared) for _ in range(2)]
            x.fill(step + 1)
        assert [each.result() for each in results] == [[2 * (i // 2 + 1)] * 2 for i in range(300)]


def test_an_interrupted_update_happens_or_not_and_spares_earlier_expressions(vulkan):
    x = vulkan.zeros(2)
    kept = [x + 1]
    x += 1
    old, kept[0] = 1, x + 1
    for _ in at_each_instruction(lambda: x.__iadd__(1), step=101):
        new = x.numpy()[0]
        assert (kept[0].tolist(), new - old in (0, 1)) == ([old + 1] * 2, True)
        old, kept[0] = new, x + 1
