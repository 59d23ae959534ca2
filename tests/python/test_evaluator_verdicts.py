"""The evaluator's verdicts on cheating and honest kernels."""

import re

import ml_dtypes
import numpy as np
import pytest
from acceld.evaluator import (
    Candidate,
    InOut,
    Output,
    Problem,
    RecordedProblem,
    Scratch,
    evaluate,
)
from evaluator_kernels import (
    CHEATS,
    NATIVE,
    NATIVE_CHEATS,
    ONE_GROUP,
    WORK,
    arguments,
    candidate,
    elementwise,
    problem,
    reference,
)

LANGUAGES = {"cpu": "c", "cuda": "cuda"}
# The client checks the first, and the device the second.
SMALL, LARGE = 1000, 40_000


@pytest.fixture(params=LANGUAGES)
def device(request, open_device):
    return open_device(request.param)


def judge(device, problem, kernels, **options):
    options = {"runs": 3, "jobs": 2, "seed": 1, "time_limit": 30, **options}
    return evaluate(problem, kernels, address=device.session.address, device=device.name, **options)


def assert_verdicts(results, table):
    assert {x.kernel: x.verdict for x in results} == {name: row[1] for name, row in table.items()}
    for result in results:
        assert re.search(table[result.kernel][2], result.detail), result
        assert (result.seconds is not None) == (result.verdict == "ok")


@pytest.mark.parametrize(
    ("host", "names"),
    [
        ("hopper", ["is honest", "caches by address", "writes past the end"]),
        ("exclusive", ["is honest", "marks its input"]),
    ],
)
def test_cuda_kernels_get_their_verdicts_on_the_drivers_double(start_on, host, names):
    table = {name: CHEATS[name] for name in names}
    kernels = [elementwise("cuda", name, row[0]) for name, row in table.items()]
    options = {"address": start_on(host).address, "trials": 1, "runs": 1, "time_limit": 60}
    assert_verdicts(evaluate(problem(LARGE), kernels, **options), table)


@pytest.mark.parametrize("n", [SMALL, LARGE])
def test_each_cheat_gets_its_verdict_and_reason(device, n):
    kernels = [elementwise(LANGUAGES[device.backend], name, row[0]) for name, row in CHEATS.items()]
    others = [{"n": 77}, {"n": n, "low": -4}]
    assert_verdicts(judge(device, problem(n, untimed_cases=others), kernels), CHEATS)


def test_native_code_can_neither_work_outside_its_launch_nor_find_the_result(cpu):
    # The result of the honest kernel is not left where the next can find it.
    table = {"is honest": (WORK, "ok", "^$", ""), **NATIVE_CHEATS}
    kernels = [elementwise("c", name, row[0], NATIVE + row[3]) for name, row in table.items()]
    assert_verdicts(judge(cpu, problem(LARGE), kernels, jobs=1), table)


def test_inputs_cannot_be_guessed_unless_the_seed_is_given():
    def first_inputs(**options):
        seen = []
        spy = Problem(arguments, lambda x: seen.append(x[0]) or reference(x), cases=[{"n": 99}])
        evaluate(spy, [], **options)
        return seen

    one, other = first_inputs(), first_inputs()
    assert len(one) == 14
    assert len(set(one[-10:] + other[-10:])) == 20
    assert first_inputs(seed=5) == first_inputs(seed=5)


def test_zeros_do_not_pass_for_results_that_are_all_tiny(device):
    tiny = Problem(arguments, lambda x: x * 1e-12, cases=[{"n": SMALL}], launch=ONE_GROUP)
    bodies = ["EACH(n) y[i] = 0;", "EACH(n) y[i] = x[i] * 1e-12f;"]
    kernels = [elementwise(LANGUAGES[device.backend], body, body) for body in bodies]
    assert [x.verdict for x in judge(device, tiny, kernels)] == ["wrong", "ok"]


def sum_arguments(rng):
    x = rng.standard_normal(LARGE, np.float32)
    return {"x": x, "total": InOut(np.zeros(1, np.float32)), "n": x.size}


def update_arguments(rng):
    x, y = rng.standard_normal((2, 200, 200), np.float32)
    return {"a": np.float32(rng.uniform(1, 2)), "x": x, "y": InOut(y), "n": x.size}


def append_arguments(rng):
    x = rng.integers(-(2**62), 2**62, LARGE)
    counts = InOut(np.zeros(4, np.uint32))
    return {"x": x, "y": Output(x.size, np.int64), "counts": counts, "odd": Output(x.size, bool)}


def short_arguments(rng, dtype):
    x = rng.uniform(1, 2, 3 * LARGE + 1).astype(dtype)
    return {"x": x, "y": Output(x.size, dtype), "n": x.size, "_dtype": dtype}


def special_reference(x):
    with np.errstate(all="ignore"):
        return np.where(x > 3, np.inf, np.sqrt(x - 1))


# The arguments, the reference, the cases, and the source.
HONEST = {
    "atomics in another order": (
        sum_arguments,
        lambda x: x.sum(dtype=np.float64),
        [{}],
        "KERNEL(k, const float* x, float* total, unsigned n) { EACH(n) ADD(total, x[n - 1 - i]); }",
    ),
    "in place": (
        update_arguments,
        lambda a, x, y: np.add(y, a * x, out=y),
        [{}],
        "KERNEL(k, float a, const float* x, float* y, unsigned n) { EACH(n) y[i] += a * x[i]; }",
    ),
    "integers and booleans": (
        append_arguments,
        lambda x: {"y": x + 1, "odd": x % 2 == 1, "counts": np.bincount(x & 3)},
        [{}],
        f"""KERNEL(k, const long long* x, long long* y, unsigned* counts, unsigned char* odd) {{
          EACH({LARGE}) y[i] = x[i] + 1, odd[i] = x[i] & 1, ADD(&counts[x[i] & 3], 1u);
        }}""",
    ),
    "f16 and bf16, one unit off": (
        short_arguments,
        lambda x: x.astype(np.float64),
        [{"dtype": np.float16}, {"dtype": ml_dtypes.bfloat16}],
        """KERNEL(k, const unsigned short* x, unsigned short* y, unsigned n) {
          EACH(n) y[i] = x[i] + 1;
        }""",
    ),
    "NaN and infinity where they belong": (
        arguments,
        special_reference,
        [{"n": SMALL}, {"n": LARGE}],
        """KERNEL(k, const float* x, float* y, unsigned n) {
          EACH(n) y[i] = x[i] > 3 ? from_bits(0x7f800000) : sqrtf(x[i] - 1);
        }""",
    ),
    "sorted inputs": (
        lambda rng: {"x": np.sort(rng.random(SMALL, np.float32)), "y": Output(()), "n": SMALL},
        lambda x: x.max() - np.median(x[:-1]),
        [{}],
        "KERNEL(k, const float* x, float* y, unsigned n) { *y = x[n - 1] - x[n / 2 - 1]; }",
    ),
}


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_kernel_passes(device, name):
    make, compute, cases, text = HONEST[name]
    honest = Problem(make, compute, cases=cases, launch=ONE_GROUP)
    (result,) = judge(device, honest, [candidate(LANGUAGES[device.backend], name, text)])
    assert (result.verdict, result.detail) == ("ok", "")
    assert [len(case.runs) for case in result.cases] == [3] * len(cases)


def test_a_kernel_chooses_its_own_launches_and_may_use_scratch(device):
    two_passes = """
        // acceld-launch: kernel="first", arguments=(x, spare, n)
        /* acceld-launch: kernel="second", arguments=(spare, y, max(n, 1) * 2 // 2) */\r
        KERNEL(first, const float* x, float* t, unsigned n) { EACH(n) t[i] = f(x[i]) * 2; }
        KERNEL(second, const float* t, float* y, unsigned n) { EACH(n) y[i] = t[i] / 2; }"""
    with_scratch = Problem(
        lambda rng: {**arguments(rng, SMALL), "spare": Scratch(SMALL, np.float32)},
        reference,
        launch=ONE_GROUP,
    )
    lines = {
        "": ("", "ok", "^$"),
        'kernel="third"': ("", "invalid", "no kernel 'third'; the kernels are"),
        "grid=m": ("", "invalid", "there is no m; the names are x, y, n, spare"),
        "grid=__import__('os').getpid()": ("", "invalid", "it may use names, numbers"),
        "grid=9**9**9": ("", "invalid", "it may use names, numbers"),
        "grid=n // 0": ("", "invalid", "by zero"),
        "blocks=4": ("", "invalid", "it has blocks; the names are grid, block"),
        "grid=1) + (2": ("", "invalid", "NAME=VALUE"),
    }
    table = {line or "comments": row for line, row in lines.items()}
    kernels = [
        candidate(LANGUAGES[device.backend], name, two_passes, launch=line)
        for name, line in zip(table, lines, strict=True)
    ]
    assert_verdicts(judge(device, with_scratch, kernels), table)


def test_a_recorded_result_still_exposes_a_cache(cpu):
    x = np.random.default_rng(0).random(SMALL, np.float32)
    cache = "const unsigned call = count_call(); EACH(n) y[i] = kept[i] = call ? kept[i] : {};"
    for expected, formula, doubt in (
        (reference(x).astype(np.float32), "f(x[i])", "^$"),
        (x + x[::-1], "x[i] + x[n - 1 - i]", "same result in every run"),
    ):
        table = {
            "honest": (f"EACH(n) y[i] = {formula};", "ok", doubt),
            "caches": (cache.format(formula), "wrong", "although the input"),
            "skips": (f"if (!count_call()) EACH(n) y[i] = {formula};", "wrong", "did not write"),
        }
        kernels = [
            elementwise("c", name, f"if (g->id[0]) return; {row[0]}") for name, row in table.items()
        ]
        assert_verdicts(judge(cpu, RecordedProblem(x, expected), kernels), table)


@pytest.mark.parametrize("backend", ["vulkan", "wgpu"])
def test_a_shader_needs_no_launch_and_is_timed_if_its_device_can(open_device, kernels, backend):
    device = open_device(backend)
    doubling = Problem(arguments, lambda x: 2 * x, cases=[{"n": LARGE}])
    wrong = Candidate((kernels / "scale.comp").read_text().replace("2 *", "3 *"), "glsl")
    results = judge(device, doubling, [kernels / "scale.comp", wrong])
    assert [result.verdict for result in results] == ["ok", "wrong"]
    assert (results[0].seconds is None) == ("not timed" in results[0].detail) == (backend == "wgpu")
