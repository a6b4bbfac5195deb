"""How soon today's code answers, side by side with a release. Both run in the same install."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from costs import phases
from product import COMMAND, ROOT, built, write_matrix
from tabulate import tabulate

from torchmatrix.store.runs import load_run

Entry = dict[str, Any]
# The step in steps.py, the second build's units of work against the first's 10, and the flags.
PARTS = {"gap": ("matmul", 30, ()), "precision": ("mlp", 10, ("--budget", "60"))}
MILESTONES = {"first figure": re.compile(r"\d×"), "answer": re.compile(r"^Use ")}


def bench(tree: Path, python: str, part: str, folder: Path) -> Entry:
    """Each side's own analysis gives its variance."""
    step, units, flags = PARTS[part]
    builds = {
        name: {"source": "existing", "python": python, "env": {"UNITS": count}}
        for name, count in (("a", 10), ("b", units))
    }
    workload = {"file": str(ROOT / "benchmarks/steps.py"), "params": {"step": step}}
    matrix = write_matrix(folder, builds=builds, workloads=[workload])
    env = {**os.environ, "PYTHONPATH": str(tree / "src"), "PYTHONUNBUFFERED": "1"}
    subprocess.run([*COMMAND, "build", "--matrix", matrix], env=env, capture_output=True)
    command = [*COMMAND, "bench", "--matrix", matrix, "--out", folder / "run", *flags]
    found: Entry = {}
    started = time.perf_counter()
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout or ():
            for name in (name for name, pattern in MILESTONES.items() if pattern.search(line)):
                found.setdefault(name, time.perf_counter() - started)
    wall = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed")
    [compared] = json.loads((folder / "run/comparison.json").read_text())["comparisons"]
    return {
        **found,
        "wall": wall,
        "rounds": compared["rounds"],
        "cost": compared["noise"] ** 2 / compared["rounds"] * wall,
        "phases": phases(load_run(folder / "run"), wall),
    }


def summary(entries: dict[tuple[str, str], list[Entry]]) -> str:
    def ratio(part: str, ours: str, theirs: str) -> str:
        if (part, "today") not in entries:
            return "not run"
        today = fmean(entry[ours] for entry in entries[part, "today"])
        release = fmean(entry[theirs] for entry in entries[part, "release"])
        return f"{today / release:.2f} ({today:.3g} ÷ {release:.3g})"

    def profile(phase: str, group: Sequence[Entry]) -> str:
        return f"{fmean(entry['phases'].get(phase, 0) * entry['wall'] for entry in group):.1f} s"

    rows = [
        ("Seconds to the first figure, gap of 3×", 0.25, ratio("gap", "first figure", "wall")),
        ("Seconds to the final answer there", 0.5, ratio("gap", "answer", "answer")),
        ("Seconds to the end of the command there", None, ratio("gap", "wall", "wall")),
        ("Variance × wall time, small training step", 0.6, ratio("precision", "cost", "cost")),
    ]
    names = dict.fromkeys(name for group in entries.values() for e in group for name in e["phases"])
    spent = [[name, *(profile(name, group) for group in entries.values())] for name in names]
    return "\n\n".join(
        [
            tabulate(rows, ("What", "Target", "Today ÷ the release"), "github"),
            tabulate(spent, ["Phase", *map(", ".join, entries)], "github"),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--release", default="3913a5f", metavar="COMMIT", help="default %(default)s")
    add("--repository", type=Path, default=ROOT, metavar="DIR", help="which holds that commit")
    add("--only", choices=PARTS, action="append", help="may be repeated")
    add("--repeats", type=int, default=3, help="of each side; default %(default)s")
    args = parser.parse_args()

    entries: dict[tuple[str, str], list[Entry]] = {}
    with tempfile.TemporaryDirectory() as tree:
        archive = subprocess.check_output(["git", "-C", args.repository, "archive", args.release])
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        [ready] = built(write_matrix(Path(tree), builds={"a": {"source": "conda"}}), "local")[1]
        sides = [("release", Path(tree)), ("today", ROOT)]
        for part in args.only or PARTS:
            for _ in range(args.repeats):
                for side, source in sides:
                    with tempfile.TemporaryDirectory() as folder:
                        entry = bench(source, ready.install.python, part, Path(folder))
                    entries.setdefault((part, side), []).append(entry)
                    print(f"{part}, {side}: {json.dumps(entry)}", flush=True)
                sides.reverse()  # so that the machine's drift falls on both
    print(f"\n{summary(entries)}")


if __name__ == "__main__":
    main()
