"""Whole runs on workers whose every step takes a set time, on a machine that drifts and stalls."""

import math
import random
import sys
import time
from pathlib import Path

import pytest

from support.cli import Result, called, write
from support.scripted import ScriptedPipe, scripted_workers
from torchmatrix.model import protocol
from torchmatrix.store.runs import load_run

MS = 0.001


@pytest.fixture
def run(monkeypatch, capsys, own_cache):
    """`a` and `b` give a step's seconds from its number."""
    monkeypatch.setitem(sys.modules, "vl_convert", None)
    monkeypatch.setattr("secrets.randbits", lambda _: 0)
    # The clock sets each round's turns, so with a real one no seed would repeat a run.
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def run(
        a, b, *flags, stalls=0.03, seed=0, status=0, workload="own.py", cold_steps=0, life=math.inf
    ):
        rng, drift = random.Random(seed), [0.0]

        class Steps(ScriptedPipe):
            def on_open(self, request):
                self.taken = 0
                return super().on_open(request)

            def on_turn(self, request):
                step = a if self.env["SIDE"] == "a" else b
                first, self.taken = self.taken + 1, self.taken + request.steps
                if self.taken > life:
                    rest = round(1e9 * sum(map(step, range(first, life + 1))))
                    raise protocol.Failure("error", "it ended", ended_after=life, nanoseconds=rest)
                drift[0] = 0.95 * drift[0] + rng.gauss(0, 0.02)
                speed = math.exp(drift[0] + rng.gauss(0, 0.02))
                times = [speed * step(number) for number in range(first, self.taken + 1)]
                if self.env["SIDE"] == "a":
                    times = [1.5 * each for each in times[:cold_steps]] + times[cold_steps:]
                if rng.random() < stalls:
                    times[rng.randrange(len(times))] += rng.uniform(10 * MS, 60 * MS)
                clock[0] += sum(times)
                return protocol.Timed([round(1e9 * each) for each in times], 0, 0, 1, None)

        scripted_workers(monkeypatch, lambda *_: MS, Steps)
        own = f"source: existing, python: '{sys.executable}'"
        builds = ", ".join(f"{side}: {{{own}, env: {{SIDE: {side}}}}}" for side in "ab")
        write("own.py", "def setup(device): return int")
        write("matrix.yaml", f"builds: {{{builds}}}\nworkloads: {workload}")
        return Result(
            "run",
            called(capsys, "bench", *(flags or ["--out=run", "--precision=10"]), status=status),
        )

    return run


def flat(_number):
    return MS


def every(period, extra):
    return lambda number: MS + extra * (number % period == 0)


def assert_predicts(result, truth):
    found = result.compared("b")
    assert found["low"] <= truth <= found["high"] < 1.3 * found["low"]
    times = [result.cell(side)["timing"]["seconds"] for side in "ab"]
    assert found["speedup"] == pytest.approx(times[0] / times[1])


@pytest.mark.parametrize("period", [3, 20, 64, 700, 2000])
def test_work_on_every_nth_step_counts(run, period):
    assert_predicts(run(every(period, 0.1 * period * MS), every(period, period * MS)), 1.1 / 2)


def test_only_what_one_long_process_has_shown_needs_a_second(run):
    run(flat, flat, stalls=0)
    rounds = load_run(Path("run")).rounds
    assert [r.number for r in rounds if any(sample.is_long for sample in r.samples)] == [1]


def test_a_default_run_of_very_short_steps_is_stored_in_under_5_mb(run):
    run(lambda _: MS / 20, lambda _: MS / 20, "--out=run", "--precision=0.01%")
    assert len(load_run(Path("run")).rounds) > 100
    assert sum(path.stat().st_size for path in Path("run/rounds").iterdir()) < 5e6


def test_a_program_that_ends_is_timed_whole_with_its_slow_start(run):
    result = run(lambda _: 3 * MS, lambda number: 9 * MS if number <= 30 else 3 * MS, life=120)
    assert_predicts(result, 119 * 3 / (29 * 9 + 90 * 3))
    assert "so it is timed to its end" in result.printed


@pytest.mark.parametrize("lost", [1, 2])
def test_losing_a_long_process_costs_no_other_round(run, capsys, lost):
    rounds = run(flat, lambda number: MS + (number == 1200) * 0.3).compared("b")["rounds"]
    Path(f"run/rounds/000{lost}.json").unlink()
    called(capsys, "report", "run")
    assert Result("run").compared("b")["rounds"] >= rounds - 1


def test_extra_work_at_uneven_steps_counts(run):
    rng = random.Random(1)
    slow = {number for number in range(10**5) if rng.random() < 0.01}
    found = run(flat, lambda number: MS + 50 * MS * (number in slow)).compared("b")
    assert found["speedup"] == pytest.approx(1 / 1.5, rel=0.1)


def test_a_builds_own_stalls_at_random_steps_count(run):
    rng = random.Random(1)
    assert_predicts(run(flat, lambda _: MS + 30 * MS * (rng.random() < 0.01)), 1 / 1.3)


@pytest.mark.parametrize("seed", range(4))
def test_the_machines_stalls_give_neither_a_verdict_nor_a_finding(run, seed):
    result = run(flat, flat, stalls=0.08, seed=seed)
    assert result.compared("b")["verdict"] in ("same", "unsure")
    assert result.comparison["findings"] == []


@pytest.mark.parametrize(
    ("change", "early", "late", "finding"),
    [
        (20, 30 * MS, 5 * MS, "b has a slow start"),
        (180, 30 * MS, 5 * MS, "b has a slow start"),
        (200, 10 * MS, 20 * MS, "b slows down"),
    ],
)
def test_the_verdict_is_about_the_speed_that_a_build_settles_at(run, change, early, late, finding):
    result = run(lambda _: 10 * MS, lambda number: early if number < change else late)
    assert_predicts(result, 10 * MS / late)
    timing = result.cell("b")["timing"]
    assert timing["course"]["early_steps"] == pytest.approx(change, rel=0.2)
    assert timing["steps_seen"] > change
    assert finding in result.printed


def test_a_change_near_the_end_of_what_the_budget_lets_one_see_is_waited_for(run):
    assert_predicts(run(lambda _: 10 * MS, lambda number: (30 if number < 250 else 5) * MS), 2)


@pytest.mark.parametrize("slow_steps", [(1, 2, 3), (1, 2, 3, 4, 5), (4, 5)])
def test_a_mild_slow_start_that_builds_share_unequally_is_not_timed(run, slow_steps):
    def side(early):
        return lambda number: early if number in slow_steps else 150 * MS

    assert_predicts(run(side(230 * MS), side(190 * MS), workload="matmul"), 1)


def test_a_single_late_compile_is_part_of_the_warm_up(run):
    assert_predicts(run(flat, lambda number: 1 if number == 150 else MS), 1)


def test_a_step_that_keeps_slowing_is_a_finding(run):
    result = run(flat, lambda number: MS * (1 + number / 1000))
    assert "b keeps slowing" in result.printed
    assert result.compared("b")["verdict"] == "slower"


@pytest.mark.parametrize("steps", [1000, 1500])
def test_data_that_runs_out_late_in_every_build_fails_none(run, steps):
    result = run(lambda n: MS / (n < steps), lambda n: 2 * MS / (n < steps))
    assert_predicts(result, 0.5)
    assert "fails in every build after about" in result.printed


def test_a_build_that_alone_fails_late_has_failed(run):
    result = run(flat, lambda number: MS / (number < 2000), status=1)
    assert result.cell("b")["outcome"]["kind"] == "error"


def test_a_resumed_run_looks_further_and_drops_the_rounds_that_were_too_early(run):
    sides = flat, lambda number: MS if number < 800 else 2 * MS
    assert run(*sides, "--out=run", "--budget=0.1").compared("b")["speedup"] > 0.8
    assert_predicts(run(*sides, "--resume=run", "--precision=10"), 0.5)


def test_a_build_that_is_slow_to_refill_the_cache_is_timed_once_it_has(run):
    assert_predicts(run(lambda _: 3 * MS, lambda _: 3 * MS, cold_steps=7), 1)
