from types import SimpleNamespace

import pytest

from support.runs import empty_run
from torchmatrix.model.run import Round, Sample
from torchmatrix.runner import measurement


@pytest.mark.parametrize(
    ("round_seconds", "may_stretch", "rounds", "said"),
    [
        pytest.param(30, False, 3, "--budget 210 would", id="a budget that was asked for holds"),
        pytest.param(900, True, 5, "about 60:00 more", id="the default goes on to a verdict"),
        pytest.param(14, True, 7, "Round 7", id="and not beyond it"),
    ],
)
def test_a_run_stretches_only_to_a_first_verdict(
    monkeypatch, tmp_path, capsys, round_seconds, may_stretch, rounds, said
):
    now = [0.0]
    monkeypatch.setattr(measurement, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(measurement, "pace", lambda *_: (6, round_seconds))

    def measure(number, _cases, turns):
        now[0] += round_seconds
        return Round(number, round_seconds, (Sample("a", "case", (0.1,) * turns, 1, 0.1),))

    taken = measurement.Measurement(empty_run(["a"]), SimpleNamespace(measure=measure), tmp_path)
    taken.add_rounds(100, lambda _: ["case"], may_stretch=may_stretch)
    assert len(taken.run.rounds) == rounds
    assert said in capsys.readouterr().err
