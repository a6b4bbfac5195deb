"""What a release stored opens whole. The release itself makes the results, there and then."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest

from support.cli import Result, called, conclusion, torchmatrix, write
from support.release import losses
from support.servers import served, wheel
from torchmatrix.model.run import FORMAT

# What today's method judges anew, and sentences for people. Their keys must stay.
JUDGED = re.compile(
    r"\.(answer|findings|format|method|recommendation|standings|checks|costs|gaps)"
    r"|\.comparisons\[\d+\]\.(?!build|baseline|case)"
    r"|.*\.timing\.(seconds|course|faults|first_call|own_memory|steps_seen|p\d\d)"
)


# These were always null or constant. The changelog has the step.
DROPPED = {"method", "with_stalls", "steady_gain"}


def keys_in(value):
    """At any depth, but for those that are names of builds."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    own = {key for key in value if "-" not in key} if isinstance(value, dict) else set()
    return own.union(*map(keys_in, inner))


def rounds_in(folder):
    return {path.name: path.read_text() for path in Path(folder, "rounds").glob("*.json")}


@pytest.fixture
def pair(stand_in):
    write(
        "work.py",
        """
        import os, time

        def setup(device, n=0):
            return lambda: time.sleep(0.002 if "THP_MEM_ALLOC_ENABLE" in os.environ else 0.04)
        """,
    )
    write("matrix.yaml", f"builds: {{a: {{{stand_in}}}, b: {{{stand_in}}}}}")


@pytest.mark.parametrize("name", ["example", "source-vs-binary"])
def test_a_real_run_gives_every_key_and_all_that_it_measured(release, capsys, name):
    old = release.folder / "results" / name
    shutil.copytree(old / "rounds", "run/rounds")
    shutil.copy(old / "run.json", "run")
    called(capsys, "report", "run")
    comparison = json.loads((old / "comparison.json").read_text())
    lost = losses(Result("run").comparison, comparison)
    assert [
        place
        for place in lost
        if not JUDGED.match(place) and place.rpartition(".")[2] not in DROPPED
    ] == []
    if not Result("run").comparison["gaps"]:  # only a decided gap has them
        del comparison["gaps"]
    assert keys_in(comparison) - DROPPED <= keys_in(Result("run").comparison)
    for ours, theirs in zip(
        Result("run").comparison["comparisons"], comparison["comparisons"], strict=True
    ):
        assert ours["low"] < theirs["high"] and theirs["low"] < ours["high"]
    tables = [Path(folder, "comparison.csv").read_text().splitlines() for folder in ("run", old)]
    new_columns, old_columns = (next(csv.reader(lines)) for lines in tables)
    assert new_columns[: len(old_columns)] == old_columns
    assert len(tables[0]) == len(tables[1])
    assert {path.name for path in old.iterdir()} <= {path.name for path in Path("run").iterdir()}


def test_its_shards_merge_and_enter_the_history(release, pair, capsys):
    flags = "--workload=work.py", "--sweep=n=1,2", "--baseline=b", "--budget=0.1"
    for index in (1, 2):
        release.torchmatrix("bench", *flags, f"--shard={index}/2", f"--out=shards/{index}")
    before = rounds_in("shards/1")
    if json.loads(Path("shards/1/run.json").read_text())["format"] < FORMAT:
        refusal = called(capsys, "bench", "--resume", "shards/1", status=2, stderr=True)
        assert "start a new run; `report` still reads this one" in refusal
    else:
        shutil.copytree("shards/1", "resumed")
        called(capsys, "bench", "--resume", "resumed", "--budget=0.1")
        assert before.items() < rounds_in("resumed").items()

    called(capsys, "merge", "shards", "--out", "results/all")
    rounds = [found["rounds"] for found in Result("results/all").comparison["comparisons"]]
    assert rounds == [len(rounds_in(f"shards/{index}")) for index in (1, 2)]
    assert rounds_in("shards/1") == before
    assert "work[device=cpu,n=2]" in called(capsys, "history")


@pytest.mark.slow
@pytest.mark.integration  # it needs nothing, but takes long
def test_its_tuning_is_exported(release, pair, capsys):
    others = "allocator binding waiting openmp threads channels_last onednn mode"
    skips = [f"--skip={group}" for group in others.split()]
    printed = release.torchmatrix("tune", "a", "--workload=work.py", *skips, "--out=tuned")
    assert conclusion(printed).startswith("Confirmed gain")
    called(capsys, "export", "a", "--tuned", "tuned", "--out", "out")
    assert "export THP_MEM_ALLOC_ENABLE=1" in Path("out/settings.sh").read_text()
    assert "faster" in called(capsys, "report", "tuned/confirmation")


@pytest.mark.slow
def test_its_bisection_resumes_without_measuring_again(release, tmp_path, sandbox):
    for version in ("2.0.1", "2.1.2", "2.2.2"):
        wheel(tmp_path / "index/torch", version, python="311")
    write(
        "work.py",
        "import torch\ndef setup(device):\n assert torch.__version__ < '2.2'\n return int",
    )
    with served(tmp_path / "index") as url:
        write("matrix.yaml", f"builds: {{own: {{index: '{url}'}}}}")
        flags = "--good=2.0", "--bad=2.2", "--workload=work.py", "--engine=local", "--out=out"
        expected = conclusion(release.torchmatrix("bisect", "own", *flags))
        state = json.loads(Path("out/bisection.json").read_text())
        printed = torchmatrix("bisect", "--resume", "out")
    assert "began to fail in 2.2.2" in expected
    assert conclusion(printed) == expected
    assert "Round 1" not in printed
    assert set(losses(json.loads(Path("out/bisection.json").read_text()), state)) <= {".format"}
