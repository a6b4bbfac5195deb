"""The runs that calibration is made of: ours and the peers', on known gaps."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from neighbour import neighbour
from peers import PEERS, Place, prepare
from product import COMMAND, ROOT, built, wall_time, write_matrix

from torchmatrix.analysis.verdicts import analyse
from torchmatrix.store.runs import load_run
from torchmatrix.system import locks

STEPS = ("matmul", "conv", "lstm", "mlp")
# The second build's units of work, against the first's.
UNITS, GAPS = 10, {"identical": 10, "10%": 11, "3×": 30}
# Seconds for a run, and for resuming it while it is unsure. They add up to the default.
BUDGETS = (30, 40, 80)


def _matrix(folder: Path, torch: str, step: str, units: int = UNITS) -> Path:
    build = {"source": "conda", "torch": torch}
    workload = {
        "file": str(ROOT / "benchmarks/steps.py"),
        "params": {"step": step},
        "requirements": ["pyperf", "asv", "setuptools"],  # torch.utils.benchmark imports the last
    }
    builds = {"a": {**build, "env": {"UNITS": UNITS}}, "b": {**build, "env": {"UNITS": units}}}
    return write_matrix(folder, builds=builds, workloads=[workload])


def install(folder: Path, torch: str) -> str:
    """The Python of the one build that every tool runs in."""
    return built(_matrix(folder, torch, STEPS[0]), "local")[1][0].install.python


def ours(folder: Path, torch: str, step: str, noisy: bool, gap: str) -> dict[str, Any]:
    matrix = _matrix(folder, torch, step, GAPS[gap])
    wall, flags = 0.0, ["--out", str(folder / "run")]
    for budget in BUDGETS:
        with neighbour(noisy):
            chosen = ("--engine", "local", "--matrix", matrix, "--budget", str(budget))
            wall += wall_time(*COMMAND, "bench", *chosen, *flags)
        run, flags = load_run(folder / "run"), ["--resume", str(folder / "run")]
        [found] = analyse(run).comparisons
        if found.verdict != "unsure":
            break
    return {
        **{key: getattr(found, key) for key in ("speedup", "low", "high", "verdict", "noise")},
        "rounds": found.rounds,
        "wall": wall,
        "host": run.host.kind,
    }


def peer(folder: Path, python: str, name: str, step: str) -> dict[str, Any]:
    """It times the first build, and then each second one, which it compares with the first."""
    place, tool = Place(python, folder, step), PEERS[name]
    prepare(place, 1 + len(GAPS))
    seconds, walls = [], []
    with locks.timing():
        for number, units in enumerate([UNITS, *GAPS.values()]):
            started = time.perf_counter()
            seconds.append(tool.measure(replace(place, units=units), number))
            walls.append(time.perf_counter() - started)
    compared = []
    for number, gap in enumerate(GAPS, 1):
        speedup = seconds[0] / seconds[number]
        verdict = "faster" if speedup > 1 else "slower"
        verdict = verdict if tool.differs(place, 0, number) else "same"
        wall = walls[0] + walls[number]
        compared.append({"gap": gap, "speedup": speedup, "verdict": verdict, "wall": wall})
    return {"compared": compared}
