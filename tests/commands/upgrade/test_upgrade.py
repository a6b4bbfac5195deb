"""Most of these use wheels of a torch that is only a version number. A few use real ones."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from packaging.version import Version

from support.actions import run_steps
from support.cli import COMMAND, ROOT, Result, bench, offered, offered_last, torchmatrix, write
from support.repos import commit, git
from support.servers import served, wheel

WORK = """
    import time, warnings, torch

    def setup(device, how):
        is_new = torch.__version__ >= "2.2"
        warnings.warn("as ever, since " + torch.__version__)
        if is_new and how == "fails":
            raise ValueError("no longer taken")
        if is_new:
            warnings.warn("f is going away", DeprecationWarning)
        return lambda: time.sleep(0.002 if is_new else 0.004) or (is_new and how == "differs")
    """


@pytest.fixture
def project(tmp_path, sandbox, monkeypatch):
    for version in ("2.1.2", "2.2.2"):
        wheel(tmp_path / "index/torch", version, python="311")
    write("app/requirements.txt", "torch==2.1.2")
    write("app/work.py", WORK)
    monkeypatch.chdir("app")
    with served(tmp_path / "index") as url:
        write("matrix.yaml", f"builds: {{own: {{index: '{url}'}}}}\nworkloads: work.py")
        yield


def upgrade(how, *flags, status=0):
    flags = "--engine=local", f"--sweep=how={how}", "--out=run", "--budget=8", *flags
    return " ".join(torchmatrix("upgrade", *flags, status=status).split())


@pytest.mark.timed
def test_a_safe_upgrade_gives_its_gain_and_only_the_warnings_that_are_new(project):
    printed = upgrade("fine", "--to=2.2.2")
    assert "✓ Safe: torch 2.1.2 → 2.2.2." in printed and "× faster (" in printed
    assert "Identical. It ran for" in printed
    assert "New warning: DeprecationWarning: f is going away" in printed
    assert "as ever" not in printed
    assert len(Path("run/upgrade.md").read_text().splitlines()) < 15
    torchmatrix("bench", "--resume=run", "--budget=1")


def test_a_new_error_is_not_safe_and_its_command_finds_the_release(project):
    printed = upgrade("fails", "--to=2.2.2", status=4)
    assert "Not safe: torch 2.1.2 → 2.2.2. The new side fails." in printed
    assert "Only the new side fails: ValueError: no longer taken" in printed
    command = offered_last(printed, "bisect")
    assert "began to fail in 2.2.2" in " ".join(torchmatrix(*command).split())


def test_a_changed_lock_is_compared_with_the_one_at_a_ref(project):
    git(".", "init")
    commit(".")
    assert "Nothing to check" in upgrade("differs", "--base=HEAD", "--out=unchanged")
    assert 'no "absent"' in upgrade("differs", "--base=absent", status=2)
    write("requirements.txt", "torch==2.2.2")
    printed = upgrade("differs", "--base=HEAD", status=4)
    assert "Not safe: the change of the lock (torch 2.1.2 → 2.2.2)" in printed
    assert "explain old new --outputs" in printed


def loop(body, *flags, steps=600, status):
    """A script that counts its own steps, of 5 ms each."""
    script = f"""
        import time, torch
        is_new = torch.__version__ >= "2.2"
        def step(number):
            time.sleep(0.005)
            {body}
        for epoch in range(10):
            for number in range(epoch * {steps // 10}, (epoch + 1) * {steps // 10}):
                step(number)
        """
    write("s.py", script)
    flags = "--workload=loop:s.py", "--step=step", "--engine=local", "--to=2.2.2", *flags
    return torchmatrix("upgrade", *flags, status=status)


@pytest.mark.slow
def test_a_script_that_does_not_end_is_not_shown_until_its_advice_is_followed(project):
    printed = loop("return 1.0", "--budget=3", "--out=run", status=5)
    assert "it has no DataLoader to shorten" in " ".join(printed.split())
    seconds = float(printed.partition("The whole would take about ")[2].split()[0])
    assert 2.5 < seconds < 9
    assert "not shown" in torchmatrix("gate", "run", status=4)
    words = offered(printed, "--steps", "--budget=1")
    assert "steps that --steps asks for" in " ".join(torchmatrix(*words).split())
    printed = " ".join(torchmatrix(*offered(printed, "--resume")).split())
    assert "Safe: torch 2.1.2 → 2.2.2" in printed
    assert "It ran to its end, 600 steps." in printed


@pytest.mark.slow
def test_a_failure_on_both_sides_is_not_shown_and_the_steps_before_it_are_safe(project):
    printed = loop("assert number < 300", "--budget=20", status=5)
    assert "AssertionError: (after 300 steps)" in " ".join(printed.split())
    assert "Safe" in torchmatrix(*offered(printed, "--steps=300", "--budget=1"))


def test_a_late_error_ends_the_run_and_its_command_finds_the_release(project, tmp_path):
    wheel(tmp_path / "index/torch", "2.2.0", python="311")
    printed = loop("assert not (is_new and number == 299)", "--out=run", steps=300, status=4)
    assert "(after 299 steps)" in " ".join(printed.split())
    assert 'File "s.py", line 6, in step' in printed
    assert len(list(Path("run/rounds").iterdir())) == 1
    assert "began to fail in 2.2.0" in " ".join(torchmatrix(*offered(printed, "bisect")).split())


def test_a_suite_names_the_tests_that_newly_fail_and_not_the_flaky_ones(project):
    Path("count").mkdir()
    tests = """
        import os, torch
        is_new, seen = torch.__version__ >= "2.2", []

        def test_fine(): seen.append(1)
        def test_always(): assert 0
        def test_new(): assert not is_new, "no longer"
        def test_after_another(): assert not (is_new and seen)
        def test_flaky():
            if is_new and not os.listdir("count"):
                os.mkdir("count/once")
                assert 0
        """
    write("tests/test_it.py", tests)

    def run(flags, status):
        words = (
            f"--workload=tests:tests {flags}",
            "--engine=local",
            "--to=2.2.2",
            "--writable=count",
        )
        return torchmatrix("upgrade", *words, status=status)

    printed = run("", status=4)
    text = " ".join(printed.split())
    assert "test_it.py::test_new, tests/test_it.py::test_after_another newly fails" in text
    assert "test_flaky fails only now and then" in text
    assert "2.2.2" in torchmatrix(*offered(printed, "bisect"))
    assert "test_always fails in old too" in " ".join(run("-k 'fine or always'", 5).split())
    assert "It passes 1 test." in run("-k fine", status=0)


def test_a_project_that_does_not_pin_torch_is_told_what_to_do(project):
    write("requirements.txt", "torch>=2")
    assert "requirements.txt does not pin one version" in upgrade("fine", "--to=2.2", status=2)


def test_bench_takes_versions_from_a_flag(project):
    flags = "--torch=2.1.2,2.2.2", "--engine=local", "--sweep=how=fine", "--writable=."
    result = bench("own", *flags)
    assert result.compared("own-torch2.2.2")["baseline"] == "own-torch2.1.2"
    code = "import torch; print('it has', torch.__version__); open('written', 'w')"
    printed = torchmatrix("run", "own-torch2.2.2", "--run=run", "--", "python", "-c", code)
    assert "it has 2.2.2" in printed
    assert not Path("written").exists(), "only the run itself was allowed to write here"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "status", "texts"),
    [
        ("requirements.txt", 4, ["**✗ Not safe", "The cause is torch 2.1.2 → 2.2.2."]),
        ("requirements-gpu.txt", 5, ["**? Not shown", "disagree"]),
    ],
)
def test_the_action_judges_a_pull_request_and_names_the_cause(
    project, tmp_path, file, status, texts
):
    write("work.py", WORK.replace("how)", "how='fails')"))
    write("requirements-gpu.txt", "")
    git(".", "init")
    commit(".")
    write(file, "torch==2.2.2")
    action = yaml.safe_load((ROOT / ".github/actions/bench/action.yml").read_text())
    inputs = {name: value.get("default", "") for name, value in action["inputs"].items()}
    inputs |= {"matrix": "matrix.yaml", "base": "HEAD", "engine": "local", "token": ""}
    context = {"inputs": {**inputs, "bisect": "true"}, "github": {"job": "check"}}
    env = {"GITHUB_ACTION_PATH": ROOT / ".github/actions/bench"}
    statuses, _ = run_steps(action["runs"]["steps"], Path.cwd(), context, env, tmp_path)
    assert list(statuses.values()) == [0, 0, 0, status]
    summary = Path("../app-temp/STEP_SUMMARY").read_text()
    assert summary.startswith(texts[0])
    assert texts[1] in summary


@pytest.mark.slow_in_docker
def test_the_readmes_checkpoint_no_longer_loads(engine, monkeypatch):
    shutil.copy(ROOT / "pyproject.toml", ".")  # A clone has it above the example.
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/classifier", "examples/classifier"))
    flags = "cpu-conda", "--to=2.13.0", "--workload=loop:train.py", f"--engine={engine}"
    printed = " ".join(torchmatrix("upgrade", *flags, status=4).split())
    assert "Not safe: torch 2.5.1 → 2.13.0." in printed and "fails: UnpicklingError" in printed
    assert 'torch.load("best.pt")' in printed


@pytest.mark.slow
def test_a_checkpoint_that_a_later_release_refuses_is_not_safe(engine):
    write(
        "w.py",
        """
        import argparse, io, torch

        def setup(device):
            saved = io.BytesIO()
            torch.save({"flags": argparse.Namespace(rate=1), "weight": torch.ones(8)}, saved)
            return lambda: torch.load(io.BytesIO(saved.getvalue()))["weight"]
        """,
    )
    write("requirements.txt", "torch==2.3.1")
    flags = "cpu-conda", "--to=2.6.0", "--workload=w.py", f"--engine={engine}"
    printed = " ".join(torchmatrix("upgrade", *flags, status=4).split())
    assert "Not safe: torch 2.3.1 → 2.6.0" in printed
    assert "argparse.Namespace" in printed


@pytest.mark.slow
def test_a_pip_project_with_torchvision_goes_to_the_newest_torch(discarded):
    write(
        "w.py",
        """
        import torch, torchvision

        def setup(device):
            boxes = torch.tensor([[0.0, 0, 9, 9], [1, 1, 9, 9], [20, 20, 30, 30]])
            return lambda: torchvision.ops.nms(boxes, torch.tensor([0.9, 0.8, 0.7]), 0.5)
        """,
    )
    write("requirements.txt", "torch==2.8.0\ntorchvision==0.23.0")
    # Whether it is safe depends on that release's speed.
    flags = "--to=latest", "--workload=w.py", "--engine=local", "--out=run", "--budget=20"
    done = subprocess.run([*COMMAND, "upgrade", *flags], capture_output=True, text=True)
    assert "✓ Results" in done.stdout, done.stdout + done.stderr
    old, new = (build["fingerprint"]["packages"] for build in Result("run").builds.values())
    assert old["torchvision"] == "0.23.0"
    assert Version(new["torchvision"]) >= Version("0.29")
