import json
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest.mock import ANY

import pytest

from support import runs
from support.cli import COMMAND, ROOT, Result, called, write
from support.release import losses
from support.runs import simulated
from torchmatrix.analysis.verdicts import analyse
from torchmatrix.commands.bisect.state import load_bisection
from torchmatrix.model.errors import InputError
from torchmatrix.model.variation import Variation
from torchmatrix.report.markdown import markdown
from torchmatrix.store.runs import load_run, new_folder
from torchmatrix.store.settings import load_variation

RUN = Path("run")
SAMPLE = {"build": "a", "case": "case", "turns": [0], "steps": 1, "first_call": 1}


@pytest.fixture
def saved(apart):
    run = simulated({"a": 1, "b": 2})
    runs.saved(run, RUN)
    return run


def test_a_run_comes_back_as_it_was_saved(saved):
    assert load_run(RUN) == saved


def test_a_stored_run_is_never_overwritten(saved):
    with pytest.raises(InputError, match="already holds a run"):
        new_folder(RUN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 1, "num', "cut short"),
        ('{"hello": 1}', "not a torchmatrix result"),
        ('{"format": 1, "number": "x"}', "damaged at number"),
        ('{"format": 1, "number": 5, "seconds": 1}', "it holds round 5"),
        (json.dumps({"format": 1, "number": 2, "seconds": 1, "samples": [SAMPLE]}), "not above 0"),
    ],
)
def test_a_damaged_round_is_named_with_its_fault_and_costs_no_other(saved, capsys, text, message):
    (RUN / "rounds/0002.json").write_text(text)
    run = load_run(RUN)
    assert re.search(f"0002.json .*{message}", capsys.readouterr().err)
    assert run.rounds == (saved.rounds[0], *saved.rounds[2:])
    assert "left out: round 2" in markdown(run, analyse(run))


def test_a_run_of_a_later_format_is_refused(saved):
    (RUN / "run.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="upgrade torchmatrix"):
        load_run(RUN)


def test_the_latest_run_is_the_one_that_started_last_and_is_named(capsys):
    today = replace(simulated({"a": 1, "b": 2}), started="2026-02-01T00:00:00+00:00")
    runs.saved(today, "results/a")
    runs.saved(simulated({"a": 1, "b": 1}), "results/b")  # last month's, copied in just now
    printed = called(capsys, "gate", status=4, stderr=True)
    assert "results/a, which started at 2026-02-01" in printed


def test_the_answer_and_the_data_come_even_where_the_charts_cannot(saved, own_cache):
    limited = f"ulimit -v {16 << 20}; exec {shlex.join(COMMAND)} report run"
    done = subprocess.run(["sh", "-c", limited], capture_output=True, text=True, check=True)
    assert "ulimit -v" in done.stderr
    result = Result("run")
    assert result.comparison["recommendation"]["use"] == ["a"]
    assert ".svg" not in result.markdown and Path("run/report.html").exists()


def assert_has_the_turns_of(new, old):
    """Leaves in `old` only what a migration must not change."""

    def seconds(sample):
        return [sum(turn["nanoseconds"]) / 1e9 / turn["steps"] for turn in sample["turns"]]

    timed = [*old.get("samples", ()), *old.pop("traces", ())]
    for ours, theirs in zip(new.get("samples", ()), timed, strict=True):
        assert seconds(ours) == pytest.approx(theirs.pop("turns"), rel=1e-6)
        assert [turn["first"] for turn in ours["turns"]] == theirs.get("starts", ANY)
        for key in (
            "steps",
            "starts",
            "faults",
            "growth",
            "slow_steps",
            "steady_saving",
            "figures",
        ):
            theirs.pop(key, None)
    new["samples"] = new.get("samples", [])[: len(old.get("samples", ()))]
    for key in ("format", "notes"):
        old.pop(key, None)
    if "plan" in old:  # the rest were constants of its method
        old["plan"] = {key: value for key, value in old["plan"].items() if key in new["plan"]}


@pytest.mark.parametrize("number", [1, 2, 3])
def test_the_real_sample_of_each_format_opens_whole(number):
    folder = Path(__file__).with_name(f"format-{number}")
    run = load_run(folder)
    runs.saved(run, RUN)
    assert load_run(RUN) == run
    for file in (folder / "run.json", *folder.glob("rounds/*.json")):
        again = json.loads((RUN / file.relative_to(folder)).read_text())
        stored = json.loads(file.read_text())
        if number < 3:
            assert_has_the_turns_of(again, stored)
        for sample in stored.get("samples", ()):
            assert sample.pop("steady_gain", None) is None, "Only an empty key may be dropped."
        assert losses(again, stored) == []
    assert analyse(run).comparisons
    assert load_variation(folder) != Variation()
    assert load_bisection(folder).steps


@pytest.mark.parametrize("name", ["example", "source-vs-binary"])
def test_a_committed_report_is_what_its_json_gives(name):
    shutil.copytree(ROOT / "results" / name, RUN)
    run = load_run(RUN)
    assert markdown(run, analyse(run)) == (RUN / "report.md").read_text()


def test_another_tools_run_is_not_taken_for_our_latest(capsys):
    runs.saved(simulated({"a": 1, "b": 2}), Path("results/ours"))
    theirs = '{"experiment": {"name": "mnist"}, "status": "COMPLETED"}'
    write("results/1/run.json", theirs)
    assert "results/ours/report.md" in called(capsys, "report")
    assert [path.read_text() for path in Path("results/1").iterdir()] == [theirs]
