"""The real schedule and stopping rule on seeded noise. benchmarks/simulation.py does more runs."""

import pytest
from simulation import SCENARIOS, rates

MUST_DECIDE = ("normal", "heavy tails", "drift", "zero variance")
# The other rows need hundreds of runs to tell their rates from the limits.
QUICK = (*MUST_DECIDE, *(name for name, s in SCENARIOS.items() if s.own_stalls and s.rounds == 12))


def assert_holds(name, runs):
    scenario = SCENARIOS[name]
    found = rates(scenario, max(runs // scenario.cases, 1))
    assert found.covered >= 0.95
    assert (found.false_verdicts or 0) <= 0.05
    if name in MUST_DECIDE:
        assert found.same >= 0.95
        assert found.found >= 0.95
    if scenario.own_stalls:
        assert found.same <= 0.05


@pytest.mark.integration  # it needs nothing, but takes long
@pytest.mark.parametrize("name", QUICK)
def test_intervals_are_right_and_verdicts_seldom_false(name):
    assert_holds(name, 200)


@pytest.mark.slow
@pytest.mark.parametrize("name", SCENARIOS)
def test_so_they_are_in_every_row(name):
    assert_holds(name, 400)
