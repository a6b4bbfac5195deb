"""The search and its confirmation, with workers whose speed follows from their settings."""

import json
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.cli import called, write
from support.scripted import scripted_workers
from torchmatrix.commands.tune.candidates import Trial, leaders, waves
from torchmatrix.measure.draft import RoundDraft
from torchmatrix.model.case import Case, Workload
from torchmatrix.model.protocol import Fingerprint

pytestmark = pytest.mark.usefixtures("own_cache")
NO_DOWNLOADS = ("--skip=allocator", "--skip=openmp")


@pytest.fixture
def tune(stand_in, monkeypatch, capsys):
    """Runs `tune`, where a step takes `seconds(env, options, is_confirming)`."""
    write("matrix.yaml", f"builds: {{a: {{{stand_in}}}}}\nworkloads: matmul")

    def run(seconds, *flags, status=0, **behaviour):
        def step_seconds(env, options):
            return seconds(env, options, Path("out/confirmation").exists())

        scripted_workers(monkeypatch, step_seconds, **behaviour)
        arguments = "tune", "a", "--out=out", *NO_DOWNLOADS, *flags
        return called(capsys, *arguments, status=status, stderr=bool(status))

    return run


def gains(env, options, _is_confirming=False):
    seconds = 0.008
    seconds /= 2 if options.get("channels_last") else 1
    seconds /= {"active": 1.5, "passive": 1.2}.get(env.get("OMP_WAIT_POLICY"), 1)
    seconds /= 4 if options.get("autocast") else 1
    return seconds * (2 if options.get("mode") else 1)


def test_gains_are_stacked_with_one_from_each_group_confirmed_and_stored(tune):
    printed = tune(gains)
    assert "Confirmed gain: with channels-last and active waiting, a has 3.00× the speed" in printed
    settings = json.loads(Path("out/settings.json").read_text())
    assert (settings["env"], settings["options"]) == (
        {"OMP_WAIT_POLICY": "active"},
        {"channels_last": True},
    )
    assert settings["allocator"] == "as-shipped"


def test_a_lossy_setting_is_tried_only_on_request_and_a_skipped_one_never(tune):
    printed = tune(gains, "--lossy", "--skip=channels_last", "--skip=waiting")
    assert "with bfloat16 autocast, a has 4.00×" in printed
    assert "channels-last" not in printed


def test_without_a_gain_nothing_is_confirmed_or_stored(tune):
    assert tune(lambda *_: 0.001).endswith("No gain: no setting that was tried made a faster.")
    assert not Path("out/confirmation").exists() and not Path("out/settings.json").exists()


def test_a_gain_that_fresh_rounds_do_not_bear_out_is_none(tune):
    printed = tune(lambda env, options, is_confirming: gains({}, {} if is_confirming else options))
    assert (
        "No gain is confirmed for a: the best of the search (channels-last) gave 1.00×" in printed
    )
    assert not Path("out/settings.json").exists()


def test_a_faster_setting_that_changes_the_outputs_is_out(tune):
    printed = tune(gains, output=lambda env, options: 2.0 if "channels_last" in options else 1.0)
    assert "channels-last – – it changes the outputs" in printed
    assert "Confirmed gain: with active waiting," in printed


def test_a_build_that_fails_as_it_is_stops_the_search(tune):
    assert "failed: ZeroDivisionError" in tune(lambda *_: 1 / 0, status=1)


def test_what_the_budget_left_untried_is_said(tune):
    assert "torch.compile – – not tried: the budget ran out" in tune(gains, "--budget=0.000001")


@pytest.mark.parametrize(
    ("budget", "expected"), [(300, "Confirmed gain"), (60, "would leave enough")]
)
def test_slow_rounds_end_within_the_budget(tune, monkeypatch, budget, expected):
    now, finish = [0.0], RoundDraft.finished

    def finish_slowly(draft):
        finished = finish(draft)
        now[0] += 10 * len(finished.samples)
        return replace(finished, seconds=10 * len(finished.samples))

    monkeypatch.setattr(RoundDraft, "finished", finish_slowly)
    for module in ("commands.tune", "commands.tune.search", "runner.measurement"):
        clock = SimpleNamespace(monotonic=lambda: now[0])
        monkeypatch.setattr(import_module(f"torchmatrix.{module}"), "time", clock)
    assert expected in tune(gains, f"--budget={budget}", "--skip=threads")
    assert now[0] <= budget


def test_replicas_that_share_the_cores_are_tried_when_asked_for():
    machine, cases = (
        SimpleNamespace(cores=4, quota=None),
        [Case(Workload("w"), {}, {"device": "cpu"})],
    )
    first, *_ = waves(Fingerprint("2.8.0", "3.12.1"), machine, cases, lossy=False, replicas=True)
    tried = [c.variation.options for c in first if "replicas" in c.variation.options]
    assert tried == [{"replicas": 2, "threads": 2}, {"replicas": 4, "threads": 1}]


def test_candidates_fit_the_build_the_machine_and_the_cases():
    def names(cases, quota=None, **found):
        machine = SimpleNamespace(cores=8, quota=quota)
        fingerprint = Fingerprint("2.8.0", "3.12.1", threads=8, **found)
        return [[c.name for c in wave] for wave in waves(fingerprint, machine, cases, lossy=False)]

    on_cpu, on_gpu = (Case(Workload("w"), {}, {"device": device}) for device in ("cpu", "cuda"))
    first, compiling, runtime, allocators = names([on_cpu])
    assert first == ["the steady allocator", "threads=1", "threads=2", "threads=4", "channels-last"]
    assert (compiling, allocators[0]) == (["torch.compile"], "tcmalloc")
    assert "threads=4" not in names([on_cpu], quota=2)[0]
    assert "oneDNN off" not in runtime
    assert "oneDNN off" in names([on_cpu], onednn="3.7")[2]
    assert "GNU OpenMP" not in names([on_cpu], openmp=("gnu",))[2]
    assert "cuDNN benchmark mode" in names([on_gpu])[0]
    assert names([replace(on_cpu, options={"device": "cpu", "mode": "eager"})])[1] == []


def test_the_field_of_a_race_narrows_with_each_round():
    def left(rounds):
        speedups = (1.5, 1.4, 1.3, 1.2, 1.1, 1.01, 0.97, 0.5)
        return len(leaders([Trial(None, speedup, rounds) for speedup in speedups], rounds))

    assert [left(rounds) for rounds in (1, 2, 3, 4)] == [7, 4, 3, 3]
