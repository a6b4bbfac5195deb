import math
import random
from dataclasses import replace

import pytest

from support.runs import empty_run
from torchmatrix.measure.pace import first_turns, pace
from torchmatrix.model.run import Round, Sample


def measured(turn_noise, luck=0.0, gap=1.0, overhead=4):
    """Four rounds of twenty turns."""
    rng, rounds = random.Random(0), []
    for number in range(1, 5):
        level = gap * math.exp(luck * (-1) ** number)
        times = tuple(0.03 * level * rng.lognormvariate(0, turn_noise) for _ in range(20))
        samples = Sample("a", "case", (0.03,) * 20, 1, 0.1), Sample("b", "case", times, 1, 0.1)
        rounds.append(Round(number, overhead + 0.6 + sum(times), samples))
    return replace(empty_run(["a", "b"]), rounds=tuple(rounds))


def turns(run, left=120):
    return pace(run, 4, 20, left)[0]


def test_time_goes_to_turns_where_they_are_noisy_and_to_processes_where_those_have_luck():
    assert turns(measured(turn_noise=0.2)) >= 30
    assert turns(measured(turn_noise=0.2, luck=0.3)) <= 10


def test_a_costly_start_is_spread_over_more_turns():
    assert turns(measured(0.2, overhead=8)) > turns(measured(0.2, overhead=0.5))


@pytest.mark.parametrize("run", [measured(0.01), measured(0.08, gap=2)], ids=["quiet", "plain"])
def test_what_a_few_turns_will_settle_gets_no_more(run):
    assert turns(run) == 6


def test_the_rounds_that_a_verdict_needs_come_first():
    count, seconds = pace(measured(0.2), 4, 20, left=4.7)
    assert count <= 10
    assert seconds == pytest.approx(4 + 0.06 * count, rel=0.02)


def test_the_first_round_is_as_full_as_the_budget_allows():
    run = empty_run(["a", "b"])
    assert [first_turns(run, seconds) for seconds in (1, 30, 150)] == [6, 12, 20]


def with_long_steps(gap):
    """Four rounds of two turns of one step, which is the least that any count of turns gives."""
    rounds = []
    for number in range(1, 5):
        times = (0.25 * gap * 1.07, 0.25 * gap / 1.07)
        samples = Sample("a", "case", (0.25,) * 2, 1, 1), Sample("b", "case", times, 1, 1)
        rounds.append(Round(number, 4.5, samples))
    return replace(empty_run(["a", "b"]), rounds=tuple(rounds))


def test_long_steps_are_paced_by_the_turns_that_they_took_and_not_by_those_asked_for():
    assert pace(with_long_steps(1), 4, 6, 100) == pace(with_long_steps(1), 4, 14, 100)


def test_a_gap_that_may_yet_shrink_is_not_taken_for_a_plain_one():
    assert pace(with_long_steps(1.1), 4, 6, 100)[0] >= 30
    assert pace(with_long_steps(2), 4, 6, 100)[0] < 30


def test_no_last_round_is_so_thin_that_it_would_widen_the_interval():
    run = measured(0.2)
    run = replace(run, rounds=tuple(replace(r, number=n) for n, r in enumerate(run.rounds * 4, 1)))
    assert pace(run, 16, 60, left=4.2)[1] > 4.2
    assert pace(run, 16, 60, left=5.1)[1] <= 5.1
