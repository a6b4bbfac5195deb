"""Which stalls are left out of a step's time."""

from dataclasses import replace
from statistics import fmean

import pytest

from torchmatrix.analysis.stalls import step_times
from torchmatrix.model.run import Sample, todays_plan

PLAN = todays_plan(150, 0)


def mean_times(stalls_of_a, stalls_of_b, plan=PLAN):
    """Twelve rounds of ten turns of a second. The stalls are extra seconds, by round."""

    def rounds(build, stalls):
        turns = {n: (1 + stalls.get(n, 0), *[1] * 9) for n in range(12)}
        return {n: Sample(build, "case", each, 1, 1) for n, each in turns.items()}

    cells = {"a": rounds("a", stalls_of_a), "b": rounds("b", stalls_of_b)}
    return [fmean(times.values()) for times in step_times(cells, "a", plan).values()]


def test_a_single_stall_is_the_machines_however_long():
    assert mean_times({}, {3: 100}) == pytest.approx([1, 1])


def test_stalls_that_hit_the_builds_about_equally_are_left_out():
    assert mean_times({0: 2, 1: 1, 2: 2}, {3: 2, 4: 2, 5: 2}) == pytest.approx([1, 1])


UNEVEN = {0: 2, 1: 2}, dict.fromkeys(range(2, 8), 2)


@pytest.mark.parametrize("order", [1, -1])
def test_uneven_stalls_count_though_chance_could_explain_them(order):
    assert mean_times(*UNEVEN[::order])[::order] == pytest.approx([1 + 4 / 120, 1 + 12 / 120])


def test_a_stored_run_keeps_the_rule_that_it_was_measured_by():
    earlier = replace(PLAN, counts_uneven_stalls=False)
    assert mean_times(*UNEVEN, earlier) == pytest.approx([1, 1])
    assert mean_times({}, UNEVEN[1], earlier) == pytest.approx([1, 1.1])
