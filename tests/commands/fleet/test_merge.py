from dataclasses import replace
from pathlib import Path

import pytest

from support.cli import Result, called
from support.runs import saved, simulated
from torchmatrix.analysis.merge import merged
from torchmatrix.analysis.verdicts import analyse
from torchmatrix.model.errors import InputError
from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.run import Shards


def shard(index, times=(1, 0.5), cpu="a CPU"):
    run = simulated(dict(zip("ab", times, strict=True)), cases=[f"case{index}"], seed=index)
    changes = {
        "shards": Shards(2, (index,), ("case1", "case2")),
        "host": replace(run.host, cpu=cpu),
    }
    return replace(run, plan=replace(run.plan, error=0.025), ended="budget", **changes)


def test_a_merge_has_one_error_budget_and_each_shards_own_rounds():
    [whole] = merged({"second": shard(2), "first": shard(1)})
    assert whole.plan.error == 0.05
    for index, found in enumerate(analyse(whole).comparisons, 1):
        [own] = analyse(shard(index)).comparisons
        assert (found.speedup, found.rounds) == (own.speedup, own.rounds)
        assert found.low < own.low < own.high < found.high  # the mean over both takes a share
    assert analyse(whole).standings[0].cases == ("case1", "case2")


def test_missing_and_doubled_shards_are_named_and_the_gate_trips(capsys):
    folders = saved(shard(1), "one"), saved(shard(1), "again")
    printed = called(capsys, "merge", *folders, "--out", "all", status=1)
    assert "Shard 2/2 is missing" in printed and "Shard 1/2 was given twice" in printed
    assert Result("all").compared("b")["rounds"] == len(shard(1).rounds)
    assert "missing: 2/2" in called(capsys, "gate", "all", status=4)


def test_unlike_machines_stand_side_by_side(capsys):
    for index in (1, 2):
        saved(shard(index), f"shards/x{index}")
        saved(shard(index, (1, 2), cpu="another|CPU"), f"shards/y{index}")
    printed = called(capsys, "merge", "shards", "--out", "all")
    assert "a CPU, 2 cores: Use b." in printed
    assert "another|CPU, 2 cores: Use a." in printed
    assert len(list(Path("all/machines").glob("*/report.html"))) == 2
    assert "passed on a CPU" in called(capsys, "gate", "all", status=4)


def test_one_set_of_shards_spread_over_unlike_machines_misses_none():
    runs = merged({"x": shard(1), "y": shard(2, cpu="another CPU")})
    assert [run.shards.missing for run in runs] == [(), ()]


def test_shards_of_other_builds_are_refused():
    other = shard(2)
    newer = replace(other.builds[1], fingerprint=Fingerprint("2.9.0", "3.12.1"))
    with pytest.raises(InputError, match="b is not the same build in both"):
        merged({"x": shard(1), "y": replace(other, builds=(other.builds[0], newer))})


def test_two_whole_runs_are_refused(capsys):
    folders = [saved(simulated({"a": 1, "b": 2}, seed=seed), f"run{seed}") for seed in (1, 2)]
    printed = called(capsys, "merge", *folders, "--out", "all", status=2, stderr=True)
    assert "are whole runs" in printed and not Path("all/run.json").exists()
