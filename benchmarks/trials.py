"""The runs that calibration is made of: ours on a known truth, and a peer's on one build."""

import itertools
import time
from pathlib import Path
from typing import Any

from neighbour import neighbour
from peers import PEERS, Place, prepare
from product import COMMAND, ROOT, built, wall_time, write_matrix

from torchmatrix.analysis.verdicts import analyse
from torchmatrix.model.preloads import STEADY_ALLOCATOR
from torchmatrix.store.runs import load_run
from torchmatrix.system import locks

STEPS = ("matmul", "conv", "lstm", "mlp")
EXTRA = 1.1
LOW_NOISE = 0.03
# Back to back, once quiet and once beside the neighbour. The quicker a peer, the more it gets.
PEER_REPEATS = {"pyperf": 2, "asv": 3, "torch.utils.benchmark": 4}
# Seconds for a run, and for resuming it while it is unsure. They add up to the default.
BUDGETS = (20, 15, 30, 85)


def _matrix(folder: Path, torch: str, step: str, units: int = 10) -> Path:
    build = {"source": "conda", "torch": torch}
    workload = {
        "file": str(ROOT / "benchmarks/steps.py"),
        "params": {"step": step},
        "requirements": ["pyperf", "asv", "setuptools"],  # torch.utils.benchmark imports the last
    }
    builds = {"a": {**build, "env": {"UNITS": 10}}, "b": {**build, "env": {"UNITS": units}}}
    return write_matrix(folder, builds=builds, workloads=[workload])


def install(folder: Path, torch: str) -> str:
    """The Python of the one build that every tool runs in."""
    return built(_matrix(folder, torch, STEPS[0]), "local")[1][0].install.python


def ours(
    folder: Path, torch: str, step: str, noisy: bool, planted: bool, until_same: bool
) -> dict[str, Any]:
    matrix = _matrix(folder, torch, step, 11 if planted else 10)
    wall, flags = 0.0, ["--out", str(folder / "run")]
    for budget in BUDGETS:
        with neighbour(noisy):
            chosen = ("--engine", "local", "--matrix", matrix, "--budget", str(budget))
            wall += wall_time(*COMMAND, "bench", *chosen, *flags)
        run, flags = load_run(folder / "run"), ["--resume", str(folder / "run")]
        analysis = analyse(run)
        [found], [standing] = analysis.comparisons, analysis.standings
        # Identical builds need to be called `same` only where the noise allows it.
        is_owed = planted or (until_same and (found.noise or 0) < LOW_NOISE)
        if found.verdict != "unsure" or (found.low and not is_owed):
            break
    shown = [found, *standing.overall, standing.lead]
    return {
        **{key: getattr(found, key) for key in ("speedup", "low", "high", "verdict", "noise")},
        "rounds": found.rounds,
        "wall": wall,
        "until_same": until_same,
        "dropped": sum(each.phases.get("dropped turns", 0) for each in run.rounds),
        "any_difference": any(each and each.verdict in ("faster", "slower") for each in shown),
        "host": run.host.kind,
    }


def peer(
    folder: Path, python: str, name: str, step: str, noisy: bool, steady: bool
) -> dict[str, Any]:
    place = Place(python, folder, step, STEADY_ALLOCATOR if steady else {})
    repeats = PEER_REPEATS[name]
    prepare(place, repeats)
    with locks.timing(), neighbour(noisy):
        started = time.perf_counter()
        seconds = [PEERS[name].measure(place, number) for number in range(repeats)]
        wall = time.perf_counter() - started
    pairs = itertools.combinations(range(repeats), 2)
    return {
        "seconds": seconds,
        "wall": 2 * wall / repeats,  # a comparison has two sides
        "differs": [PEERS[name].differs(place, *pair) for pair in pairs],
    }
