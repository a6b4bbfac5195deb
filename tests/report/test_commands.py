"""A command that an answer offers must mean the workload of the run that offers it."""

import shlex
from dataclasses import replace

import pytest

from support.runs import empty_run
from torchmatrix.matrix.typed import workload_for
from torchmatrix.report.commands import bisect_command, command_of


@pytest.mark.parametrize("runs_tests", [False, True])
@pytest.mark.parametrize(
    "typed",
    [
        "python train.py",
        "python src/train.py --epochs=2 --lr 1e-3",
        "python train.py --name 'two words'",
        "python -u train.py",
        "python -m project.train",
        "./train.py",
        "pytest",
        "pytest tests/unit -k 'not slow'",
        "python -m pytest tests",
        "python -c pass",
    ],
)
def test_an_offered_command_gives_the_same_workload_again(typed, runs_tests):
    workload = workload_for(shlex.split(typed), runs_tests=runs_tests)
    run = replace(empty_run(["a", "b"]), arguments={"workload": [workload]})
    words = shlex.split(bisect_command(run, "a", "case") if runs_tests else command_of(run))
    if "--" in words:
        assert workload_for(words[words.index("--") + 1 :], runs_tests=runs_tests) == workload
    else:
        assert f"--workload={workload}" in words
