"""The user's own command, after `--`, becomes a workload of the fitting kind."""

from pathlib import Path

import pytest

from support.cli import write
from torchmatrix.cli import parse_command
from torchmatrix.model.errors import InputError


def request_of(line):
    return parse_command(line.split()).args[0]


@pytest.mark.parametrize(
    ("command", "workload"),
    [
        ("python train.py --epochs 3 --out x", "loop:train.py --epochs 3 --out x"),
        (".venv/bin/python3.12 -u -m app.train", "loop:-u -m app.train"),
        ("uv run train.py", "loop:train.py"),
        ("poetry run torchrun --standalone train.py", "loop:torchrun --standalone train.py"),
        ("our-trainer fit", "loop:our-trainer fit"),
        ("pytest", "tests:-q"),
        ("python -m pytest -x tests", "tests:-x tests"),
        ("bash train.sh", "command:bash train.sh"),
        ("./train.sh 3", "command:./train.sh 3"),
    ],
)
def test_the_kind_of_workload_follows_from_the_command(command, workload):
    write("train.sh", "#!/bin/sh\npython train.py")
    request = request_of(f"upgrade --to 2.13.0 -- {command}")
    assert (request.workload, request.to, request.out) == ((workload,), ("2.13.0",), None)


@pytest.mark.parametrize("words", ["bench", "bisect", "explain a b", "tune a", "bench cpu-pip"])
def test_a_python_command_needs_no_dashes_since_nox_takes_the_first(words):
    request = request_of(f"{words} --accept python python train.py --budget 3")
    assert (request.workload, request.accept) == (("loop:train.py --budget 3",), ("python",))


def test_bench_times_a_suite_as_a_whole():
    assert request_of("bench -- pytest tests").workload == ("command:python -m pytest tests",)


def test_names_of_builds_after_the_dashes_are_no_command():
    request = request_of("bench -- cpu-pip cpu-conda*")
    assert (request.selectors, request.workload) == (("cpu-pip", "cpu-conda*"), ())


def test_assignments_in_front_of_a_command_are_its_variables():
    request = request_of("bench -- env SEED=1 MODE=fast python train.py A=2")
    assert (request.env, request.workload) == (("SEED=1", "MODE=fast"), ("loop:train.py A=2",))


@pytest.mark.parametrize(
    "line", ["source ~/venv/bin/activate", "conda activate prod", "/opt/env/bin/python train.py"]
)
def test_a_shell_script_that_chooses_its_own_python_is_refused(line):
    Path("train.sh").write_text(f"#!/bin/bash\n# conda activate old\n{line}\n")
    with pytest.raises(InputError, match=r"train\.sh:3 chooses a Python of its own"):
        request_of("bench -- bash train.sh")
