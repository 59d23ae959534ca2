"""Random programs against NumPy on every backend. $ACCELD_TEST_PROGRAMS asks for more of them."""

import os

import acceld
import numpy as np
import pytest
from array_programs import Program

# Those that compile slowly get fewer. Level Zero's test driver is PoCL again.
PROGRAMS = {
    "cuda": 8,
    "vulkan": 8,
    "opengl": 3,
    "wgpu": 3,
    "cpu": 2,
    "pjrt": 4,
    "opencl": 1,
    "level_zero": 1,
    "webgpu": 2,
    "metal": 1,
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("backend", PROGRAMS)
def test_random_programs_match_numpy(open_device, backend):
    device = open_device(backend)
    standard = acceld.__array_namespace_info__().dtypes(device=device)
    dtypes = [*standard.values(), np.dtype(np.float16)]
    first = 1000 * list(PROGRAMS).index(backend)
    for seed in range(first, first + int(os.getenv("ACCELD_TEST_PROGRAMS", PROGRAMS[backend]))):
        program = Program(device, seed, dtypes)
        while len(program.lines) < 25:
            program.step()
        for pair in reversed(program.pool):
            program.check(pair)
