"""Whether `upgrade` tells faults from harmless traits, on torch 2.5.1 against 2.13.0.

Each program carries a few traits, and meets each fault. Each trait also runs on its own with none.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

PROGRAMS = (
    ("dropout", "uuid-in-lines", "compressed-files"),
    ("unseeded-shuffle", "logging", "uuid-folder"),
    ("loader-workers", "times-in-lines", "large-files"),
    ("chaos", "loguru", "timestamp-folder"),
    ("early-stopping", "dropout", "child-process", "many-files"),
    ("seed-from-clock", "at-exit", "zip-archives"),
    ("random-operators", "thread", "versions-in-lines"),
    ("two-ranks", "hidden-folder"),
    ("whole-process", "dropout", "times-in-lines"),
)
FAULTS = (
    *("wrong-metric", "wrong-labels", "3%-too-large", "other-order", "zeroed-weights"),
    *("dead-learning-rate", "eval-mode", "cut-file", "lost-value", "missing-file"),
)
TRAITS = tuple(dict.fromkeys(trait for program in PROGRAMS for trait in program))
ANSWERS = {0: "safe", 4: "not safe", 5: "not shown"}


class Trial(NamedTuple):
    fault: str
    traits: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.fault} with {'+'.join(self.traits)}"


HARMLESS = [Trial("none", traits) for traits in (*((trait,) for trait in TRAITS), *PROGRAMS)]
PLANTED = [Trial(fault, traits) for traits in PROGRAMS for fault in FAULTS]


def answer(trial: Trial, folder: Path) -> tuple[str, str]:
    """Run the upgrade in an empty folder, and return its answer and all that it has printed."""
    shutil.copy(Path(__file__).with_name("planted") / "train.py", folder)
    (folder / "requirements.txt").write_text("torch==2.5.1\nnumpy\nloguru\n")
    kind = "script" if "whole-process" in trial.traits else "loop"
    workload = f"--workload={kind}:train.py {trial.fault} {' '.join(trial.traits)}"
    command = ["upgrade", "cpu-conda", "--to=2.13.0", "--engine=local", "--no-timing", workload]
    with tempfile.TemporaryDirectory() as locks:  # Nothing is timed, so trials may run at once.
        done = subprocess.run(
            [sys.executable, "-m", "torchmatrix", *command, "--out=run"],
            cwd=folder,
            env={**os.environ, "TORCHMATRIX_LOCKS": locks},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    return ANSWERS.get(done.returncode, "an error"), done.stdout


def _run(trial: Trial) -> str:
    with tempfile.TemporaryDirectory() as folder:
        found, printed = answer(trial, Path(folder))
    print(f"{trial}: {found}", flush=True)
    if found != ("safe" if trial.fault == "none" else "not safe"):
        print(printed, flush=True)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the trials that have all these words")
    words = parser.parse_args().words
    trials = [trial for trial in (*HARMLESS, *PLANTED) if all(x in str(trial) for x in words)]
    answers = [_run(trials[0])]  # This one installs the builds.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        answers += pool.map(_run, trials[1:])
    harmless, planted = (
        Counter(found for trial, found in zip(trials, answers, strict=True) if trial in group)
        for group in (HARMLESS, PLANTED)
    )
    print(f"\n{len(TRAITS)} traits without a fault, alone and together: {dict(harmless)}")
    print(f"{len(FAULTS)} faults in each of {len(PROGRAMS)} programs: {dict(planted)}")
    has_missed = planted["safe"] or planted["not safe"] < 0.95 * planted.total()
    return int(has_missed or harmless["safe"] < harmless.total())


if __name__ == "__main__":
    sys.exit(main())
