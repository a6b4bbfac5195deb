import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from support.actions import checkout, run_steps
from support.cli import ROOT, Result, called, write
from support.github import github
from support.machines import GTX_1070, H100, RTX_5090, plug_in
from torchmatrix.builder.builder import Builder

WORKFLOW = yaml.safe_load((ROOT / ".github/workflows/benchmark.yml").read_text())
ACTION = yaml.safe_load((ROOT / ".github/actions/bench/action.yml").read_text())
SLEEP = """
    import os, time

    def setup(device, n=0):
        return lambda: time.sleep(float(os.environ.get("SECONDS_PER_STEP", 0.005)))
    """


def test_no_expression_is_pasted_into_a_shell_line():
    steps = [step for job in (*WORKFLOW["jobs"].values(), ACTION["runs"]) for step in job["steps"]]
    assert [step["run"] for step in steps if "${{" in step.get("run", "")] == []


@pytest.fixture
def planned(capsys, monkeypatch):
    def planned(card, *args):
        plug_in(monkeypatch, *([card] if card else []))
        return json.loads(called(capsys, "plan", *args))["include"]

    return planned


def test_a_plan_has_the_builds_that_this_machine_can_take(planned):
    cards = None, replace(H100, driver="535.1"), H100
    [plain], [old], [new] = (planned(card, "*") for card in cards)
    assert "cuda" not in plain["builds"]
    assert "cuda12-source" in old["builds"] and "cuda13" not in old["builds"]
    assert "cuda13-pip" in new["builds"]
    assert "cuda13" not in planned(GTX_1070, "*")[0]["builds"]
    assert "cuda11" not in planned(RTX_5090, "*")[0]["builds"]
    assert planned(None)[0]["minutes"] < 360 < plain["minutes"] < new["minutes"] <= 7200
    assert [job["shard"] for job in planned(None, "--shards", 9)] == ["1/3", "2/3", "3/3"]


def test_the_nightly_fails_when_the_gpu_is_gone(planned, capsys):
    assert planned(None, "--require-gpu")  # the default builds want none
    printed = called(capsys, "plan", "*", "--require-gpu", status=3, stderr=True)
    assert "nvidia-smi finds no GPU" in printed
    assert "--require-gpu" in WORKFLOW["jobs"]["plan"]["steps"][-1]["run"]


def test_new_compiles_are_spread_over_nights_of_under_a_day(planned, monkeypatch):
    built, nights = set(), 0
    monkeypatch.setattr(Builder, "built_already", lambda *_: built)
    monkeypatch.setattr("torchmatrix.engines.choose.connect", lambda: None, raising=False)
    everything = set(planned(H100, "*")[0]["builds"].split())
    while built != everything:
        names = set(planned(H100, "*", "--compile-hours=18")[0]["builds"].split())
        compiles = [name for name in names - built if "source" in name]
        assert 0 < sum(12 if "cuda" in name else 6 for name in compiles) <= 18
        built |= names
        nights += 1
    assert nights > 1


def test_a_compile_that_keeps_failing_does_not_hold_up_the_others(planned, monkeypatch):
    monkeypatch.setattr(Builder, "built_already", lambda *_: set())
    everything, tried = set(planned(H100, "*")[0]["builds"].split()), set()
    for day in range(sum("source" in name for name in everything)):
        today = SimpleNamespace(today=lambda day=day: date(2030, 1, 1 + day))
        monkeypatch.setattr("torchmatrix.commands.fleet.plan.date", today)
        tried |= set(planned(H100, "*", "--compile-hours=18")[0]["builds"].split())
    assert tried == everything


@pytest.mark.parametrize(
    ("card", "kind"), [("1db4", "server"), ("1eb8", "server-open"), ("2901", "server-open")]
)
def test_a_runner_gets_the_driver_modules_that_its_card_takes(card, kind):
    programs = {"apt-get": 'echo "$*" >>log', "systemctl": "", "docker": "", "nvidia-smi": "exit 9"}
    programs["lspci"] = f"echo 01:00.0 0302: 10de:{card}; echo 01:00.1 0403: 10de:22ba"
    for name, text in programs.items():
        write(f"bin/{name}", f"#!/bin/sh\n{text}\n")
        Path("bin", name).chmod(0o755)
    env = {"PATH": f"{Path.cwd()}/bin:{os.environ['PATH']}"}
    command = [ROOT / ".github/runner/setup.sh", "https://example.invalid/o/r"]
    assert subprocess.run(command, env=env).returncode == 3
    assert Path("log").read_text().split()[-1] == f"nvidia-driver-580-{kind}"


@pytest.mark.skipif(not shutil.which("jq"), reason="no jq")
@pytest.mark.parametrize(
    ("event", "status"),
    [
        ({}, 0),
        (None, 1),
        ({"pull_request": {"head": {"repo": {"full_name": "o/r"}}}}, 0),
        ({"pull_request": {"head": {"repo": {"full_name": "fork/r"}}}}, 1),
        ({"pull_request": {"head": {"repo": None}}}, 1),
        ({"workflow_run": {"head_repository": {"full_name": "fork/r"}}}, 1),
    ],
)
def test_no_step_of_a_forks_job_runs_after_the_runners_hook(event, status):
    """The stand-in goes on after a hook that fails, as the real runner does for `if: always()`."""
    own = {"repository": {"full_name": "o/r"}}
    write("event.json", "{cut short" if event is None else json.dumps(own | event))
    shutil.copy(shutil.which("bash"), "Runner.Worker")
    job = 'bash -e "$0"; touch always-ran'
    env = {**os.environ, "GITHUB_EVENT_PATH": "event.json"}
    subprocess.call(
        ["./Runner.Worker", "-c", job, ROOT / ".github/runner/refuse-forks.sh"], env=env
    )
    assert Path("always-ran").exists() == (status == 0)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("jq"), reason="no jq")
def test_setting_a_runner_up_twice_does_each_step_once(tmp_path):
    """Every program that would change this machine or reach a server is a stand-in."""
    programs = {
        **dict.fromkeys(("apt-get", "systemctl", "useradd", "usermod", "chown", "nvidia-smi"), ""),
        "lspci": "echo a GPU",
        "nvidia-ctk": 'echo nvidia >"$ETC/docker/daemon.json"',
        "runuser": 'shift 3; "$@"',
        "curl": '[ "$2" = -o ] && tar -czf "$3" -C "$RELEASE" . || echo \'{"tag_name": "v2.0.0"}\'',
    }
    scripts = {f"bin/{name}": text for name, text in programs.items()}
    scripts |= {"release/config.sh": "touch .runner", "release/bin/installdependencies.sh": ""}
    scripts["release/svc.sh"] = "touch .service"
    for name, text in scripts.items():
        write(name, f'#!/bin/sh\necho "{Path(name).name} $*" >>"$LOG"\n{text}\n')
        Path(name).chmod(0o755)
    Path("etc/docker").mkdir(parents=True)
    places = {"ETC": "etc", "RUNNER_HOME": "home", "RELEASE": "release", "LOG": "log"}
    env = {name: str(tmp_path / place) for name, place in places.items()}
    env["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"
    command = [ROOT / ".github/runner/setup.sh", "https://example.invalid/o/r"]
    subprocess.run(command, env={**env, "RUNNER_TOKEN": "hunter22"}, check=True)
    subprocess.run(command, env=env, check=True)
    log = Path("log").read_text()
    once = ("\nconfig.sh", "svc.sh install", "restart docker", "runner.tar.gz")
    assert [log.count(step) for step in once] == [1] * 4
    assert "hunter22" not in log
    assert Path("home/.env").read_text().count("HOOK") == 1


@pytest.mark.slow
def test_the_workflows_jobs_run_in_order_and_the_action_runs_from_another_folder(quick, tmp_path):
    project, store = checkout(tmp_path / "project"), tmp_path / "store"
    write(project / "sleep.py", SLEEP)
    write(
        project / "matrix.yaml",
        f"builds: {{old: {{{quick}}}, 'new one': {{{quick}, env: {{SECONDS_PER_STEP: 0.01}}}}}}\n"
        "workloads: {file: sleep.py, params: {n: [1, 2]}}",
    )
    event = {"pull_request": {"number": 7}}
    context = {
        "github": {"event_name": "pull_request", "event": event, "token": "write", "run_id": 5},
        "vars": {"TORCHMATRIX_SHARDS": "2"},
    }
    context["github"] |= {"run_attempt": 1, "job": "check"}
    with github() as hub:
        env = {"GITHUB_API_URL": hub.url, "GITHUB_REPOSITORY": "o/r", **WORKFLOW["env"]}

        def run(name, label, **more):
            job, folder = WORKFLOW["jobs"][name], shutil.copytree(project, tmp_path / label)
            return run_steps(job["steps"], folder, context | more, env | job.get("env", {}), store)

        statuses, steps = run("plan", "plan")
        jobs = json.loads(steps["plan"]["outputs"]["jobs"])["include"]
        assert len(jobs) == 2 and not any(statuses.values())
        for job in jobs:
            assert not any(run("bench", f"bench-{job['index']}", matrix=job)[0].values())
        statuses, _ = run("report", "report")
        assert {name: status for name, status in statuses.items() if status} == {"Gate": 4}
        assert "old is fastest over 2 cases" in hub.comments[0]["body"]
        assert "old is fastest" in Path("report-temp/STEP_SUMMARY").read_text()
        assert (store / "report/history/history.md").exists()

        write(
            "theirs/my model.py",
            "import torch\ndef setup(device): return torch.rand(256, 256).sort",
        )
        inputs = {name: value.get("default", "") for name, value in ACTION["inputs"].items()}
        inputs |= {"workload": "my model.py", "baseline": "2.3.1", "candidate": "2.13.0"}
        inputs |= {"source": "conda", "engine": "local", "budget": "20", "token": "write"}
        env["GITHUB_ACTION_PATH"] = project / ".github/actions/bench"
        theirs = context | {"inputs": inputs | {"threshold": "900%"}}
        statuses, steps = run_steps(
            ACTION["runs"]["steps"], tmp_path / "theirs", theirs, env, store
        )
        assert list(statuses.values()) == [0] * 4
        assert Result(steps["bench"]["outputs"]["folder"]).compared("candidate")
        assert len(hub.comments) == 2


def test_the_weekly_workflow_runs_every_part_of_the_slow_tests():
    workflow = yaml.safe_load((ROOT / ".github/workflows/slow.yml").read_text())
    listing = [sys.executable, "-m", "nox", "--list", "--json", "--session=slow"]
    sessions = json.loads(subprocess.check_output(listing, cwd=ROOT))
    parts = [each["call_spec"]["part"] for each in sessions if each["name"] == "slow"]
    assert workflow["jobs"]["slow"]["strategy"]["matrix"]["part"] == parts
