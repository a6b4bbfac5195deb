"""What long processes must have in common to show a warm-up or a period."""

import random

import pytest

from torchmatrix.method.steady_state import course_in
from torchmatrix.model.run import Fork, Sample, TurnRecord


def long_process(time_of, seed, waited=lambda step: 0):
    """A thousand steps in turns of ten. `time_of` gives a build's milliseconds for a step."""
    noise = random.Random(seed)

    def turn(build, first):
        numbers, level = range(first, first + 10), noise.lognormvariate(0, 0.02)
        times = tuple(round(1e6 * (level * time_of(build, n) + waited(n))) for n in numbers)
        wait = sum(map(waited, numbers)) / 1e3
        return TurnRecord(first, 10, times, waited=wait, neighbours=int(wait > 0))

    starts = range(2, 1002, 10)
    return Fork(tuple(Sample(b, "w", tuple(turn(b, n) for n in starts), 1) for b in "ab"))


def course(*times_of):
    return course_in(("a", "w"), *(long_process(each, n) for n, each in enumerate(times_of)))


def burst(first, last, only="ab"):
    return lambda build, step: 1.9 if first <= step <= last and build in only else 1


def extra_at(*steps):
    return lambda _, step: 100 if step in steps else 1


@pytest.mark.parametrize(
    "processes",
    [
        [burst(300, 600), burst(0, 0)],
        [burst(1, 600), burst(600, 1001)],
        [burst(1, 500, only="a"), burst(1, 500, only="b")],
        [extra_at(200, 400, 600, 800), extra_at(300, 500, 700, 900)],
        [burst(500, 650), burst(450, 750), burst(0, 0)],
    ],
    ids=["in one", "opposite ways", "other builds", "other steps", "two of three"],
)
def test_what_the_processes_do_not_share_is_the_machines(processes):
    found = course(*processes)
    assert (found.settled, found.cycle) == (0, 0)


@pytest.mark.parametrize("only", ["a", "ab"])
@pytest.mark.parametrize("steps", [(1, 400), (400, 1001)])
def test_a_change_at_the_same_step_in_both_is_waited_for(only, steps):
    found = course(burst(*steps, only), burst(*steps, only))
    assert 400 <= found.settled <= 520
    assert found.early_steps == pytest.approx(400, abs=5)


def test_one_builds_change_is_found_through_bursts_that_slow_both():
    def beside(neighbour):
        return lambda build, step: burst(1, 400, "a")(build, step) * neighbour(build, step)

    assert 400 <= course(beside(burst(200, 700)), beside(burst(800, 1001))).settled <= 520


@pytest.mark.parametrize("step", [150, 440, 460, 490])
def test_one_event_that_does_not_come_again_is_warm_up(step):
    found = course(extra_at(step), extra_at(step))
    assert (found.settled, found.period, found.cycle) == (step, None, 0)


def test_one_event_that_may_yet_come_again_counts_and_is_no_period():
    found = course(extra_at(700), extra_at(700))
    assert found.period is None and found.cycle > 700


def test_periodic_work_is_found_behind_a_larger_compile():
    def time_of(_, step):
        return 3000 if step == 130 else 50 if step % 64 == 0 else 1

    found = course(time_of, time_of)
    assert (found.settled, found.period) == (130, 64)


@pytest.mark.parametrize(("extra", "period"), [(0, None), (100, 100)])
def test_steps_that_a_neighbour_slowed_in_both_are_no_work_and_hide_none(extra, period):
    def process(seed):
        rng = random.Random(seed)
        waits = [4 * (300 < n < 700 and rng.random() < 0.5) for n in range(1002)]
        return long_process(lambda _, n: 2 + extra * (n % 100 == 0), seed, waits.__getitem__)

    found = course_in(("a", "w"), process(0), process(1))
    assert (found.settled, found.period, found.cycle) == (0, period, period or 0)


def test_a_gpus_turns_show_no_single_steps_and_so_no_rewarming_or_period():
    def process(seed):
        rng = random.Random(seed)
        turns = [TurnRecord(n, 10, (round(rng.gauss(1e7, 1e5)),)) for n in range(2, 1002, 10)]
        return Fork((Sample("a", "w", tuple(turns), 1),))

    found = course_in(("a", "w"), process(0), process(1))
    assert (found.settled, found.cycle, found.rewarming) == (0, 0, 0)
