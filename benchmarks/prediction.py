"""Whether a verdict predicts what plain runs of the same program do."""

import math
import os
import shutil
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from product import COMMAND, ROOT, built, wall_time, write_matrix
from scipy.special import stdtrit
from tabulate import tabulate

from torchmatrix.analysis.verdicts import analyse
from torchmatrix.store.runs import load_run
from torchmatrix.system import locks

Entry = dict[str, Any]
NEWEST = {"torch": "2.13.0"}
BUILT_IN = ("crnn", "alexnet", "matmul")
# The function in pairs.py, what it is, and the conda builds of its sides a and b.
PAIRS = {
    "sampling": ("`multinomial`, torch 2.6.0 → 2.8.0", {"torch": "2.6.0"}, {"torch": "2.8.0"}),
    "attention": ("bfloat16 attention, 2.3.1 → 2.6.0", {"torch": "2.3.1"}, {"torch": "2.6.0"}),
    "blas": ("Linear layers, MKL → OpenBLAS", NEWEST, {**NEWEST, "blas": "openblas"}),
    "temporaries": ("In place → a new 40 MB result", NEWEST, NEWEST),
    "accumulation": ("Adam on every 4th → every 48th step", NEWEST, NEWEST),
    "collection": ("None → `gc.collect()` on every 100th step", NEWEST, NEWEST),
    "loader": ("A DataLoader with 0 → 2 workers", NEWEST, NEWEST),
    "torchscript": ("Eager → TorchScript", NEWEST, NEWEST),
    "identical": ("A conv net against itself", NEWEST, NEWEST),
    "ranks": ("Two gloo ranks → extra work on rank 1", NEWEST, NEWEST),
    "pool": ("A pool of one thread → two", NEWEST, NEWEST),
    **{
        name: (f"`{name}`, MKL → OpenBLAS", NEWEST, {**NEWEST, "blas": "openblas"})
        for name in BUILT_IN
    },
}
# These pairs are scripts in timed/, which Python runs with these arguments.
SCRIPTS = {
    "ranks": "-m torch.distributed.run --standalone --nproc-per-node 2 ranks.py",
    "pool": "pool.py",
}
WORKLOAD = ROOT / "benchmarks/pairs.py"
BUDGETS = (45, 30, 75)  # for a run, and for resuming it until it has an interval
LEAST_RUNS, TRUTH_WITHIN = 6, 1.1


def predict(folder: Path, pair: str, most_runs: int) -> Entry:
    sides = dict(zip("ab", PAIRS[pair][1:], strict=True))
    builds = {s: {"source": "conda", **keys, "env": {"SIDE": s}} for s, keys in sides.items()}
    workload: Entry = {"file": str(WORKLOAD), "params": {"pair": pair}}
    plain = [str(WORKLOAD), pair]
    if pair in SCRIPTS:
        shutil.copy(ROOT / f"benchmarks/timed/{pair}.py", folder)
        workload, plain = {"loop": SCRIPTS[pair]}, SCRIPTS[pair].split()
    if pair in BUILT_IN:
        workload, plain = {"name": pair}, [str(ROOT / "benchmarks/timed/built_in.py"), pair]
    matrix = write_matrix(folder, builds=builds, workloads=[workload])
    pythons = {ready.build.name: ready.install.python for ready in built(matrix, "local")[1]}
    flags = ["--out", str(folder / "run")]
    for budget in BUDGETS:
        chosen = ("--engine", "local", "--matrix", matrix, "--budget", str(budget))
        wall_time(*COMMAND, "bench", *chosen, *flags)
        run, flags = load_run(folder / "run"), ["--resume", str(folder / "run")]
        [found] = analyse(run).comparisons
        if found.low:
            break
    ours = {key: getattr(found, key) for key in ("speedup", "low", "high", "verdict")}
    truth = _truth({side: [pythons[side], *plain] for side in "ab"}, folder, most_runs)
    return {"ours": ours, "truth": truth, "host": run.host.kind}


def _truth(commands: dict[str, list[str]], folder: Path, most_runs: int) -> Entry:
    """The ratio of total times, with a 95% interval by the delta method."""
    times: dict[str, list[float]] = {"a": [], "b": []}
    with locks.timing():
        for runs in range(2, most_runs + 1, 2):
            for side in "abba":
                env = {"PATH": os.defpath, "SIDE": side}
                printed = subprocess.check_output(commands[side], env=env, cwd=folder)
                times[side].append(float(printed.split()[0]))
            mean_a, mean_b = map(statistics.fmean, times.values())
            gaps = [a / mean_a - b / mean_b for a, b in zip(*times.values(), strict=True)]
            spread = math.exp(stdtrit(runs - 1, 0.975) * statistics.stdev(gaps) / math.sqrt(runs))
            if runs >= LEAST_RUNS and spread <= TRUTH_WITHIN:
                break
    speedup = mean_a / mean_b
    return {"speedup": speedup, "low": speedup / spread, "high": speedup * spread, "runs": runs}


def _result(ours: Entry, truth: Entry) -> str:
    if ours["low"] is None or ours["low"] > truth["high"] or ours["high"] < truth["low"]:
        return "missed: no overlap"
    if ours["verdict"] == "same" and not 1 / 1.1 <= truth["speedup"] <= 1.1:
        return "missed: not the same"
    is_opposite = {"faster": truth["high"] < 1, "slower": truth["low"] > 1}
    if is_opposite.get(ours["verdict"]):
        return "missed: wrong sign"
    return "right" if truth["high"] <= TRUTH_WITHIN * truth["speedup"] else "fits a noisy truth"


def table(entries: Sequence[Entry]) -> str:
    def shown(found: Entry) -> str:
        span = f" ({found['low']:.2f} to {found['high']:.2f})" if found["low"] else ""
        return f"{found['speedup']:.2f}×{span}"

    by_pair = {entry["pair"]: entry for entry in entries if entry["tool"] == "prediction"}
    rows = [
        (
            label,
            shown(entry["truth"]),
            entry["truth"]["runs"],
            shown(entry["ours"]),
            entry["ours"]["verdict"],
            _result(entry["ours"], entry["truth"]),
        )
        for pair, (label, *_) in PAIRS.items()
        if (entry := by_pair.get(pair))
    ]
    headers = ("Pair", "Plain runs", "Runs a side", "torchmatrix", "Verdict", "Result")
    return tabulate(rows, headers, "github")
