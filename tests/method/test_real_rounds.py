"""The stopping rule on recorded rounds of identical builds. benchmarks/replay.py has the table."""

import json

import pytest
from replay import RECORD, rates

STEPS = json.loads(RECORD.read_text())["steps"]


@pytest.mark.parametrize("step", STEPS)
def test_verdicts_are_seldom_false_and_the_gate_is_right(step):
    assert len(STEPS[step]) >= 60
    replayed = rates(STEPS[step], shuffles=0)
    assert replayed.false_verdicts <= 0.05
    assert replayed.false_alarms == replayed.missed == 0
