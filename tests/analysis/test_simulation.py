"""The stopping procedure on seeded noise. benchmarks/simulation.py does more runs of each."""

import pytest
from simulation import SCENARIOS, rates


@pytest.mark.parametrize("name", ["normal", "heavy tails", "drift", "zero variance"])
def test_identical_builds_are_the_same_and_extra_work_is_found(name):
    found = rates(SCENARIOS[name], 200)
    assert found.false_verdicts <= 0.05
    assert found.same >= 0.8
    assert found.found >= 0.95
    assert found.covered >= 0.95


@pytest.mark.parametrize("name", [name for name in SCENARIOS if "in one build" in name])
def test_intervals_hold_when_the_noise_is_on_one_side(name):
    assert rates(SCENARIOS[name], 250).covered >= 0.95


def test_the_machines_stalls_give_no_more_false_verdicts_than_allowed():
    found = rates(SCENARIOS["the machine stalls 3% of turns, 12 rounds"], 200)
    assert found.false_verdicts <= 0.05
    assert found.covered >= 0.95


def test_a_build_that_its_own_stalls_slow_by_9_percent_is_seldom_called_the_same():
    assert rates(SCENARIOS["one build also stalls 8%, 12 rounds"], 200).same <= 0.1


@pytest.mark.parametrize(("name", "runs"), [("the default suite", 100), ("200 cells", 20)])
def test_many_cells_share_one_error_budget(name, runs):
    found = rates(SCENARIOS[name], runs)
    assert found.false_verdicts <= 0.05
    assert found.covered >= 0.99
