"""Checks and times kernels that may be wrong, crash, hang or cheat. See docs/evaluating.md.

What the user describes is in `problems`, `recorded` and `candidates`. `_trials` turns a problem
into data, which `_checker` keeps out of the kernels' reach. `_judge` takes one kernel through the
trials with a runner of `_runners`, and `evaluators` does so for many kernels at once.
"""

from acceld.evaluator.candidates import Candidate, find_kernels
from acceld.evaluator.evaluators import Evaluator, evaluate
from acceld.evaluator.problems import (
    InOut,
    Launch,
    Output,
    Problem,
    ProblemError,
    Scratch,
    load_problem,
)
from acceld.evaluator.recorded import RecordedProblem
from acceld.evaluator.results import CaseTime, Result
from acceld.evaluator.torch_references import torch_reference

__all__ = [
    "Candidate",
    "CaseTime",
    "Evaluator",
    "InOut",
    "Launch",
    "Output",
    "Problem",
    "ProblemError",
    "RecordedProblem",
    "Result",
    "Scratch",
    "evaluate",
    "find_kernels",
    "load_problem",
    "torch_reference",
]
