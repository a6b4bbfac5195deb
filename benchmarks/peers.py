"""The peers, each with its own defaults and its own decision rule."""

import json
import math
import os
import re
import shlex
import shutil
import statistics
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Place:
    """Where a peer runs: the build's Python, and a folder that holds the scripts of timed/."""

    python: str
    folder: Path
    step: str
    units: int = 10

    def run(self, *command: str) -> str:
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        env |= {"STEP": self.step, "UNITS": str(self.units)}
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def module(self, *arguments: str) -> str:
        return self.run(self.python, "-m", *arguments)


@dataclass(frozen=True)
class Peer:
    measure: Callable[[Place, int], float]  # a step's seconds, kept under a repeat's number
    differs: Callable[[Place, int, int], bool]


def prepare(place: Place, repeats: int) -> None:
    shutil.copytree(HERE / "timed", place.folder, dirs_exist_ok=True)
    shutil.copy(HERE / "steps.py", place.folder)
    shutil.copy(HERE / "steps.py", place.folder / "asv_benchmarks")
    # asv files its results by commit.
    git = ("git", "-c", "user.name=calibrate", "-c", "user.email=calibrate@example.org")
    place.run(*git, "init", "-q", "-b", "main")
    for number in range(repeats):
        place.run(*git, "commit", "-q", "--allow-empty", "-m", str(number))
    place.module("asv", "machine", "--yes")


def _pyperf(place: Place, number: int) -> float:
    place.module("with_pyperf", "-o", f"{number}.json", "--inherit-environ", "STEP,UNITS")
    [benchmark] = json.loads((place.folder / f"{number}.json").read_text())["benchmarks"]
    return statistics.fmean(v for run in benchmark["runs"] for v in run.get("values", ()))


def _pyperf_differs(place: Place, first: int, second: int) -> bool:
    printed = place.module("pyperf", "compare_to", f"{first}.json", f"{second}.json")
    return "not significant" not in printed.lower()


def _torch(place: Place, number: int) -> float:
    printed = place.module("with_torch")
    (place.folder / f"{number}.txt").write_text(printed)
    return float(printed)


def _torch_differs(place: Place, first: int, second: int) -> bool:
    """It has no test. Its table stops marking a time as good at 1.1 times the best."""
    times = [float((place.folder / f"{number}.txt").read_text()) for number in (first, second)]
    return max(times) > 1.1 * min(times)


def _commit(place: Place, number: int) -> str:
    return place.run("git", "rev-parse", f"HEAD~{number}").strip()


def _asv(place: Place, number: int) -> float:
    commit = _commit(place, number)
    place.module("asv", "run", "-E", f"existing:{place.python}", "--set-commit-hash", commit)
    [path] = place.folder.glob(f"results/*/{commit[:8]}*.json")
    [result] = json.loads(path.read_text())["results"].values()
    return float(result[0][0])


def _asv_differs(place: Place, first: int, second: int) -> bool:
    commits = _commit(place, first), _commit(place, second)
    printed = place.module("asv", "compare", "-E", f"existing:{place.python}", *commits)
    [mark] = re.findall(r"^\|([^|]*)\|.*time_step", printed, re.M)
    return mark.strip() in ("+", "-")


def _hyperfine(place: Place, number: int) -> float:
    """It times whole processes, of 200 steps each."""
    command = shlex.join([place.python, "-m", "with_hyperfine"])
    place.run("hyperfine", "--export-json", f"{number}.json", command)
    return _mean_and_sd(place, number)[0]


def _mean_and_sd(place: Place, number: int) -> tuple[float, float]:
    [result] = json.loads((place.folder / f"{number}.json").read_text())["results"]
    return result["mean"], result["stddev"]


def _hyperfine_differs(place: Place, first: int, second: int) -> bool:
    """It has no test. Its summary prints a ratio ± an SD, which here must leave out 1."""
    quick, slow = sorted(_mean_and_sd(place, number) for number in (first, second))
    ratio = slow[0] / quick[0]
    return ratio - 1 > ratio * math.hypot(quick[1] / quick[0], slow[1] / slow[0])


PEERS = {
    "hyperfine": Peer(_hyperfine, _hyperfine_differs),
    "pyperf": Peer(_pyperf, _pyperf_differs),
    "torch.utils.benchmark": Peer(_torch, _torch_differs),
    "asv": Peer(_asv, _asv_differs),
}
