from dataclasses import replace

import pytest

from support.runs import empty_run
from torchmatrix.measure.pace import pace
from torchmatrix.model.run import Round, Sample


@pytest.mark.parametrize(
    ("left", "turns"),
    [
        pytest.param(100, 20, id="plenty"),
        pytest.param(31, 10, id="the most with which twelve rounds fit"),
        pytest.param(20, 10, id="twelve do not fit, so a third of a round is timed"),
        pytest.param(8.5, 8, id="but five rounds come first"),
        pytest.param(1, 6, id="never fewer than six"),
    ],
)
def test_turns_follow_from_the_time_that_is_left(left, turns):
    sample = Sample("a", "case", (0.1,) * 6, 1, 0.1)
    rounds = Round(1, 2.62, (sample,)), Round(2, 5, (sample,))
    run = replace(empty_run(["a"]), rounds=rounds)
    assert pace(run, 2, 6, left) == (turns, pytest.approx(2.02 + 0.1 * turns))
