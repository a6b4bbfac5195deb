from types import SimpleNamespace

import pytest

from support.runs import empty_run
from torchmatrix.model.run import Round, Sample
from torchmatrix.runner import measurement


@pytest.mark.parametrize(
    ("round_seconds", "spare", "rounds"),
    [
        pytest.param(30, 0, 3, id="a budget that was asked for holds"),
        pytest.param(30, 100, 5, id="spare time is used up to the first verdict"),
        pytest.param(14, 100, 7, id="and not beyond it"),
        pytest.param(45, 100, 2, id="nor where it would not reach it"),
    ],
)
def test_spare_time_goes_only_to_a_first_verdict(
    monkeypatch, tmp_path, round_seconds, spare, rounds
):
    now = [0.0]
    monkeypatch.setattr(measurement, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(measurement, "pace", lambda *_: (6, round_seconds))

    def measure(number, _cases, turns):
        now[0] += round_seconds
        return Round(number, round_seconds, (Sample("a", "case", (0.1,) * turns, 1, 0.1),))

    taken = measurement.Measurement(empty_run(["a"]), SimpleNamespace(measure=measure), tmp_path)
    taken.add_rounds(100, lambda _: ["case"], spare=spare)
    assert len(taken.run.rounds) == rounds
