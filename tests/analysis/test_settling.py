"""What two long runs must have in common before rounds pay for a longer warm-up."""

import random

import pytest

from torchmatrix.analysis.course import Courses
from torchmatrix.model.run import Trace

ENDS = tuple(range(11, 1002, 10))


def settled(*long_runs):
    """Each long run is a function of the build and the step, which gives that step's time."""
    noise, courses = random.Random(0), Courses()
    for number, time_of in enumerate(long_runs):
        for build in "ab":
            turns = tuple(time_of(build, end) * noise.lognormvariate(0, 0.02) for end in ENDS)
            courses.add([Trace(build, "w", ENDS, turns, is_repeat=number > 0)])
    return courses.pacing("w").settled


def burst(first, last, only="ab"):
    return lambda build, step: 3 if first <= step <= last and build in only else 1


@pytest.mark.parametrize(
    "long_runs",
    [
        [burst(300, 600)],
        [burst(300, 600), burst(300, 600)],
        [burst(1, 600), burst(600, 1001)],
        [burst(1, 600), burst(1, 300)],
        [burst(1, 500, only="a"), burst(1, 500, only="b")],
    ],
    ids=["in mid-run", "twice in mid-run", "opposite ways", "other steps", "other builds"],
)
def test_another_programs_bursts_cost_at_most_a_few_turns_of_warm_up(long_runs):
    assert settled(*long_runs) <= ENDS[9]


@pytest.mark.parametrize("only", ["a", "ab"])
@pytest.mark.parametrize("steps", [(1, 400), (400, 1001)])
def test_a_change_at_the_same_step_in_both_long_runs_is_waited_for(only, steps):
    assert 400 <= settled(burst(*steps, only), burst(*steps, only)) <= 520


def test_one_builds_change_is_found_through_bursts_that_slow_both():
    def beside(neighbour):
        return lambda build, step: burst(1, 400, "a")(build, step) * neighbour(build, step)

    assert 400 <= settled(beside(burst(200, 700)), beside(burst(800, 1001))) <= 520
