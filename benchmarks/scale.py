"""Time and peak memory of `report` on 20 builds × 200 cases × 64 rounds, and on ten times that."""

import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from product import COMMAND

from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.run import (
    BuildRecord,
    CaseRecord,
    Host,
    Plan,
    Round,
    Run,
    Sample,
    TurnRecord,
    Work,
)
from torchmatrix.store.runs import save_round, save_run

BUILDS, CASES, ROUNDS, TURNS = 20, 200, 64, 20


def made_up(builds: int, cases: int) -> Run:
    found = Fingerprint("2.8.0", "3.12.1", blas="mkl", onednn="3.7.1", threads=2)
    sizes = [(f"net{index // 5}", 2 ** (index % 5)) for index in range(cases)]
    return Run(
        started="2026-01-01T00:00:00+00:00",
        version="0",
        host=Host("a made-up CPU", 2, None, 8 << 30, "Linux", "local"),
        plan=Plan(budget=150, seed=0),
        builds=tuple(BuildRecord(f"build-{n}", "pip", fingerprint=found) for n in range(builds)),
        cases=tuple(
            CaseRecord(f"{net}[batch={n},device=cpu]", net, "cpu", {"batch": n, "device": "cpu"})
            for net, n in sizes
        ),
        baselines={"cpu": "build-0"},
        ended="budget",
    )


def rounds(run: Run, count: int, turns: int) -> Iterator[Round]:
    rng = random.Random(0)
    truth = {(b.name, c.name): rng.gauss(-5, 0.12) for c in run.cases for b in run.builds}
    jitter = [[rng.lognormvariate(0, 0.05) for _ in range(turns)] for _ in range(997)]
    latencies = {1570 + index: 3 for index in range(30)}
    for number in range(1, count + 1):
        samples = []
        for (build, case), level in truth.items():
            seconds = math.exp(level + rng.gauss(0, 0.03))
            taken = tuple(
                TurnRecord(2 + 5 * index, 5, (round(1e9 * seconds * each),) * 5)
                for index, each in enumerate(rng.choice(jitter))
            )
            fork = len(samples) // len(run.builds)
            samples.append(
                Sample(build, case, taken, 0.01, fork, latencies=latencies, work=Work(8))
            )
        yield Round(number, 100.0, tuple(samples))


def write(folder: Path, cases: int) -> None:
    run = made_up(BUILDS, cases)
    save_run(folder, replace(run, rounds=()))
    for finished in rounds(run, ROUNDS, TURNS):
        save_round(folder, finished)


def measure(cases: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, since a child inherits its parent's peak memory.
        subprocess.run([sys.executable, __file__, folder, str(cases)], check=True)
        started = time.perf_counter()
        process = subprocess.Popen([*COMMAND, "report", folder], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        assert (
            status == 0 and json.loads(Path(folder, "comparison.json").read_text())["comparisons"]
        )
    print(
        f"{BUILDS} × {cases} × {ROUNDS}: {seconds:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB",
        flush=True,
    )
    return seconds, usage.ru_maxrss


if __name__ == "__main__":
    if sys.argv[1:]:
        write(Path(sys.argv[1]), int(sys.argv[2]))
    else:
        small, large = measure(CASES), measure(10 * CASES)
        slower, larger = (after / before for before, after in zip(small, large, strict=True))
        print(f"Ten times the cases: {slower:.1f}× the time, {larger:.1f}× the memory")
