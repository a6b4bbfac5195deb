"""What may be added to a stored run, and what may not."""

import json
from pathlib import Path

import pytest

from support.cli import Result, called, write
from support.scripted import scripted_workers
from torchmatrix.runner import records


@pytest.fixture
def stored(stand_in, own_cache, monkeypatch, capsys):
    write("matrix.yaml", f"builds: {{a: {{{stand_in}}}, b: {{{stand_in}}}}}\nworkloads: matmul")
    scripted_workers(monkeypatch, lambda env, options: 0.01)
    called(capsys, "bench", "--out=run")


def test_another_baseline_is_refused(stored, capsys):
    printed = called(capsys, "bench", "--resume=run", "--baseline=b", status=2, stderr=True)
    assert "give --baseline a, or start a new run" in printed


def test_an_edited_built_in_workload_is_refused(stored, capsys, monkeypatch):
    monkeypatch.setattr(records, "_built_in_code", lambda: ["edited"])
    printed = called(capsys, "bench", "--resume=run", status=2, stderr=True)
    assert "the workload of matmul" in printed and "has changed" in printed


def test_a_damaged_first_round_trips_the_gate_until_the_outputs_are_checked_again(stored, capsys):
    first = Path("run/rounds/0001.json")
    first.write_text("{")
    assert "lost with the first round" in called(capsys, "gate", "run", status=4)
    called(capsys, "bench", "--resume=run")
    assert first.read_text() == "{"
    assert Result("run").cell("b")["agreement"]["kind"] == "agree"
    assert json.loads(max(Path("run/rounds").iterdir()).read_text())["number"] > 2
    called(capsys, "gate", "run")
