"""How soon today's code answers, side by side with an earlier release.

Each finished trial is added to a journal, so running the command again goes on where it stopped.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from costs import DEFAULT, layer_seconds, phases
from product import ROOT, built, wall_time, write_matrix
from tabulate import tabulate

from torchmatrix.analysis.verdicts import analyse
from torchmatrix.engines.docker.engine import DockerEngine
from torchmatrix.store.runs import load_run

Entry = dict[str, Any]
DEFAULT_RUNS, DECIDED_TARGET = 10, 8
PARTS = ("verdict", "default", "precision", "cold build")
COLD = "torchmatrix-cold"


@dataclass(frozen=True)
class Side:
    name: str
    tree: Path

    def run(self, *arguments: str | Path, **env: str) -> float:
        env = {**os.environ, "PYTHONPATH": str(self.tree / "src"), **env}
        return wall_time(sys.executable, "-m", "torchmatrix", *arguments, env=env)

    def bench(self, matrix: Path, folder: Path) -> Entry:
        """Warm. Today's analysis reads both sides' runs, each by its own method."""
        self.run("build", "--matrix", matrix)
        wall = self.run("bench", "--matrix", matrix, "--out", folder / "run")
        run = load_run(folder / "run")
        analysis = analyse(run)
        variances = [(c.noise or math.inf) ** 2 / c.rounds for c in analysis.comparisons]
        return {
            "wall": wall,
            "rounds": len(run.rounds),
            "variance": statistics.geometric_mean(variances),
            "verdicts": [found.verdict for found in analysis.standings[0].overall],
            "phases": phases(run, wall),
            "host": run.host.kind,
        }


def verdict(side: Side, folder: Path) -> Entry:
    """An LSTM, of which one build does twice as much in each step."""
    builds = {name: {"source": "conda", "env": {"UNITS": n}} for name, n in (("a", 10), ("b", 20))}
    workload = {"file": str(ROOT / "benchmarks/steps.py"), "params": {"step": "lstm"}}
    return side.bench(write_matrix(folder, builds=builds, workloads=[workload]), folder)


def default(side: Side, folder: Path) -> Entry:
    return side.bench(DEFAULT, folder)


def precision(side: Side, folder: Path) -> Entry:
    keys = yaml.safe_load(DEFAULT.read_text())
    return side.bench(write_matrix(folder, **keys, allocator="steady"), folder)


def cold_build(side: Side, folder: Path) -> Entry:
    """From the same base image, with no layer and no download cached."""
    builder, ready = built(DEFAULT, "docker")
    assert isinstance(builder.engine, DockerEngine)
    base = builder.lookup.settings.base_image
    env = {
        "TORCHMATRIX_CACHE": str(folder / "cache"),
        "TORCHMATRIX_NAMESPACE": COLD,
        "TORCHMATRIX_BASE_IMAGE": builder.engine.images.present_base(base) or base,
    }
    try:
        started = time.time()
        wall = side.run("build", "--matrix", DEFAULT, "--engine", "docker", **env)
        layers = {b.build.name: layer_seconds(f"{COLD}/{b.build.name}", started) for b in ready}
    finally:
        side.run("clean", "--yes", "--all", **env)
    return {"wall": wall, "layers": layers}


def trials(old: Side, new: Side, repeats: int) -> Iterator[tuple[Entry, Callable[[Path], Entry]]]:
    """The sides alternate as a, b, b, a, so that the machine's drift falls on both."""
    order = [(n, side) for n in range(repeats) for side in ((new, old) if n % 2 else (old, new))]
    for part, measure, runs in (
        ("verdict", verdict, order),
        ("precision", precision, order),
        ("default", default, [(n, new) for n in range(DEFAULT_RUNS)]),
        ("cold build", cold_build, order[:2]),
    ):
        for number, side in runs:
            yield {"part": part, "side": side.name, "repeat": number}, partial(measure, side)


def _of(entries: Sequence[Entry], part: str, side: str) -> list[Entry]:
    return [entry for entry in entries if (entry["part"], entry["side"]) == (part, side)]


def _decided(entries: Sequence[Entry]) -> list[bool]:
    return ["unsure" not in entry["verdicts"] for entry in _of(entries, "default", "today")]


def _is_out_of_reach(entries: Sequence[Entry]) -> bool:
    return _decided(entries).count(False) > DEFAULT_RUNS - DECIDED_TARGET


def _ratio(entries: Sequence[Entry], part: str, figure: Callable[[Entry], float]) -> str:
    sides = [list(map(figure, _of(entries, part, side))) for side in ("today", "release")]
    if not all(sides):
        return "not run"
    today, release = map(statistics.geometric_mean, sides)
    return f"{today / release:.2f} ({today:.3g} ÷ {release:.3g})"


def summary(entries: Sequence[Entry]) -> str:
    def wall(entry: Entry) -> float:
        return float(entry["wall"])

    def cost(entry: Entry) -> float:
        return float(entry["variance"] * entry["wall"])

    defaults, decided = _of(entries, "default", "today"), _decided(entries)
    shares = [entry["phases"]["timed steps"] for entry in defaults]
    rows = [
        ("Cost of precision, steady allocator", _ratio(entries, "precision", cost)),
        ("Seconds to a verdict on a gap of 2×", _ratio(entries, "verdict", wall)),
        ("Share in timed steps", f"{statistics.fmean(shares):.0%}" if shares else "not run"),
        ("Default runs with every overall verdict decided", f"{sum(decided)} of {len(decided)}"),
        ("Seconds for a cold build in Docker", _ratio(entries, "cold build", wall)),
    ]
    tables = [tabulate(rows, ("What", "Today ÷ the release"), "github")]
    timed = [entry for entry in entries if "phases" in entry]
    groups = {(e["part"], e["side"]): _of(timed, e["part"], e["side"]) for e in timed}
    profile = [
        [phase]
        + [f"{statistics.fmean(e['phases'].get(phase, 0) for e in g):.0%}" for g in groups.values()]
        for phase in dict.fromkeys(phase for entry in timed for phase in entry["phases"])
    ]
    tables.append(tabulate(profile, ["Phase", *map(", ".join, groups)], "github"))
    layers = [
        (entry["side"], build, ", ".join(f"{name} {took:.0f} s" for name, took in found.items()))
        for entry in entries
        for build, found in entry.get("layers", {}).items()
    ]
    return "\n\n".join([*tables, tabulate(layers, ("Side", "Build", "Layers"), "github")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--release", default="b7eeffa", metavar="COMMIT", help="default %(default)s")
    add("--repository", type=Path, default=ROOT, metavar="DIR", help="which holds that commit")
    add("--journal", type=Path, default=Path("results/release.jsonl"), metavar="FILE")
    add("--only", choices=PARTS, action="append", help="may be repeated")
    add("--repeats", type=int, default=2, help="of each side; default %(default)s")
    add("--all-runs", action="store_true", help="go on with default runs once 8 of 10 is lost")
    args = parser.parse_args()

    args.journal.parent.mkdir(parents=True, exist_ok=True)
    args.journal.touch()
    entries = [json.loads(line) for line in args.journal.read_text().splitlines()]
    with tempfile.TemporaryDirectory() as tree:
        archive = subprocess.check_output(["git", "-C", args.repository, "archive", args.release])
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        for key, measure in trials(Side("release", Path(tree)), Side("today", ROOT), args.repeats):
            is_done = any(key.items() <= entry.items() for entry in entries)
            is_moot = key["part"] == "default" and _is_out_of_reach(entries) and not args.all_runs
            if is_done or is_moot or key["part"] not in (args.only or PARTS):
                continue
            print(key, flush=True)
            with tempfile.TemporaryDirectory() as folder:
                entries.append({**key, **measure(Path(folder))})
            with args.journal.open("a") as journal:
                journal.write(json.dumps(entries[-1]) + "\n")
    print(f"\n{summary(entries)}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        raise SystemExit("Interrupted. The same command goes on from here.") from None
