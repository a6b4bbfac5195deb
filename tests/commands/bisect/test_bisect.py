import json
import signal
import subprocess
from pathlib import Path

import pytest

from support.cli import COMMAND, ROOT, bench, conclusion, torchmatrix, wait_until, write
from support.repos import commit, git, toy_torch
from support.servers import served, wheel

FLAGS = ("--engine", "local", "--out", "out", "--budget", 60)


@pytest.fixture
def releases(tmp_path, sandbox):
    """Small wheels on an index of their own. 2.3.1 is broken, and there is no 2.2."""
    for version in ("2.0.1", "2.1.2", "2.4.1", "2.5.1", "2.6.0"):
        wheel(tmp_path / "index/torch", version, python="311")
    wheel(tmp_path / "index/torch", "2.3.1", python="311").write_text("not a zip file")
    write(
        "work.py",
        """
        import time, torch

        def setup(device, what):
            is_new, calls = torch.__version__ >= ("2.5" if what == "failure" else "2.3"), []

            def step():
                assert not (is_new and what == "failure")
                is_slow = is_new and (what == "time" or not calls)
                calls.append(1)
                time.sleep(0.001 + is_slow * (0.01 if what == "time" else 0.1))
            return step
        """,
    )
    with served(tmp_path / "index") as url:
        write("matrix.yaml", f"builds: {{own: {{index: '{url}'}}}}\nworkloads: work.py")
        yield ("bisect", "own", "--good", "2.0", "--bad", "2.6.0", *FLAGS)


@pytest.mark.slow
def test_releases_that_cannot_be_installed_leave_a_range_and_a_bisection_resumes(releases):
    command = [*COMMAND, *map(str, releases), "--sweep", "what=time"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        state = Path("out/bisection.json")
        wait_until(lambda: state.exists() and json.loads(state.read_text())["steps"], 300)
        process.send_signal(signal.SIGKILL)
    ends = Path("out/2.6.0/run.json").read_text()
    said = conclusion(torchmatrix("bisect", "--resume", "out"))
    assert "× slower after 2.1.2 and by 2.4.1" in said and "no result for 2.2.2, 2.3.1" in said
    assert Path("out/2.6.0/run.json").read_text() == ends


def test_an_interrupted_bisection_says_what_it_has_found_and_resumes_with_its_budget(releases):
    command = [*COMMAND, *map(str, releases), "--sweep", "what=failure", "--budget=7"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **streams) as process:
        next(line for line in process.stdout if line.startswith("Trying"))
        process.send_signal(signal.SIGINT)
        printed = " ".join(process.stdout.read().split())
    assert process.returncode == 130
    assert "So far, the change lies after 2.0.1 and by 2.6.0" in printed
    assert "began to fail in 2.5.1" in conclusion(torchmatrix("bisect", "--resume", "out"))
    assert json.loads(Path("out/2.5.1/run.json").read_text())["plan"]["budget"] == 7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("what", "words"),
    [
        ("failure", "began to fail in 2.5.1, the first release after 2.4.1"),
        ("cold", "slower in its first call after 2.1.2"),
    ],
)
def test_other_kinds_of_change_are_found_without_being_named(releases, what, words):
    assert words in conclusion(torchmatrix(*releases, "--sweep", f"what={what}"))


@pytest.mark.slow
def test_the_releases_answer_is_given_even_if_the_commits_cannot_be_had(releases, tmp_path):
    printed = torchmatrix(
        *releases, "--sweep", "what=failure", "--repo", toy_torch(tmp_path), status=2
    )
    assert "began to fail in 2.5.1" in printed and 'unknown ref "v2.4.1"' in printed


@pytest.mark.slow
def test_the_commit_with_a_planted_slowdown_is_found(tmp_path, sandbox):
    repo = toy_torch(tmp_path)
    source = repo / "module.c"
    commit(repo, "before")
    source.write_text(source.read_text().replace("spin(100000)", "spin(300000)"))
    planted = commit(repo, "spin longer")
    commit(repo, "after")
    write("work.py", "import torch\n\ndef setup(device): return torch.work")
    write("matrix.yaml", "builds: {toy: {source: source, blas: openblas}}\nworkloads: work.py")
    ends = "--good", "2.7.1", "--bad", git(repo, "rev-parse", "HEAD")
    printed = torchmatrix("bisect", "toy", "--repo", repo, *ends, *FLAGS)
    print(printed)
    assert f"× slower in {planted[:12]} (spin longer), the first commit" in conclusion(printed)


@pytest.mark.slow
def test_real_releases_show_where_unique_became_faster():
    workload = "--workload", "ops", "--sweep", "op=unique"
    printed = torchmatrix("bisect", "--good", "2.0.0", "--bad", "2.10.0", *workload, *FLAGS)
    print(printed)
    assert "× faster after 2.1.2 and by 2.3.0" in conclusion(printed)


@pytest.mark.slow
def test_a_change_of_output_is_found_in_real_releases():
    write(
        "work.py", "import torch\ndef setup(device): return lambda: int(torch.__version__ >= '2.3')"
    )
    printed = torchmatrix(
        "bisect", "--good", "2.1.0", "--bad", "2.3.0", "--workload", "work.py", *FLAGS
    )
    assert "gave other outputs after 2.1.2 and by 2.3.0" in conclusion(printed)


@pytest.mark.slow
def test_the_gate_and_the_history_see_a_real_slowdown_of_a_fifth(quick):
    workload = ROOT / "benchmarks/steps.py"
    for night, units, status in ((1, 10, 0), (2, 12, 4)):
        write(
            "matrix.yaml",
            f"builds: {{old: {{{quick}}}, new: {{{quick}, env: {{UNITS: {units}}}}}}}",
        )
        bench("--workload", workload, "--sweep", "step=conv", budget=150, out=f"results/{night}")
        print(torchmatrix("gate", status=status))
    printed = torchmatrix("history")
    print(printed)
    said = " ".join(printed.split())
    assert "In 2, new is 1." in said and "× slower on steps" in said
    assert "new: UNITS 10 → 12" in said
