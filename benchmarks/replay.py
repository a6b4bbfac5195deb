"""Replays the stopping rule on real rounds of two identical builds, where the truth is known.

`--record` measures new rounds on this machine, and replaces real_rounds.json with them.
"""

import argparse
import json
import math
import random
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev

from product import COMMAND, ROOT, wall_time, write_matrix
from tabulate import tabulate

from torchmatrix.analysis.comparer import Comparer
from torchmatrix.analysis.questions import open_cases
from torchmatrix.method.times import Times
from torchmatrix.model.comparison import Comparison
from torchmatrix.model.run import (
    BuildRecord,
    CaseRecord,
    Gate,
    Host,
    Plan,
    Round,
    Run,
    Sample,
    TurnRecord,
)
from torchmatrix.store.runs import load_run

RECORD = Path(__file__).with_name("real_rounds.json")
Pairs = list[list[float]]  # Each round has the seconds of a step in both builds.
PLANS = {
    "bench": Plan(150, seed=0),
    "upgrade": Plan(150, seed=0, question="gate", gate=Gate()),
}


@dataclass(frozen=True)
class Rates:
    false_verdicts: float  # Identical builds were called faster or slower.
    false_alarms: float  # Identical builds tripped the gate.
    missed: float  # A build with 20% of extra time passed it.
    covered: float  # An interval held the true ratio.
    rounds: float  # This is the mean for identical builds.


def record(rounds: int) -> None:
    """alexnet is the step that is heavy in page faults."""
    steps = {"file": "steps.py", "params": {"step": ["matmul", "conv", "lstm", "mlp"]}}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "steps.py").write_text((ROOT / "benchmarks/steps.py").read_text())
        builds = {name: {"source": "conda", "torch": "2.13.0"} for name in "ab"}
        matrix = write_matrix(Path(folder), builds=builds, workloads=[steps, "alexnet"])
        flags = "--engine=local", f"--rounds={rounds}", "--precision=0.001%"
        wall_time(*COMMAND, "bench", "--matrix", matrix, *flags, "--out", f"{folder}/run")
        times = Times(load_run(Path(folder, "run")))
    recorded = {}
    for case in times.run.cases:
        ours, theirs = (times.seconds((build, case.name)) for build in "ab")
        pairs = [[float(f"{side[n]:.5g}") for side in (ours, theirs)] for n in ours]
        recorded[case.values.get("step", case.workload)] = pairs
    RECORD.write_text(json.dumps({"machine": times.run.machine, "steps": recorded}) + "\n")


def replayed(pairs: Pairs, plan: Plan, extra: float) -> Comparison:
    """Take these rounds in order until the rule stops. The second build gets `extra` time."""
    run = Run(
        started="",
        version="",
        host=Host("", 2, None, 0, "", ""),
        plan=plan,
        builds=(BuildRecord("a", "conda"), BuildRecord("b", "conda")),
        # The recorded times are already those of the steady state, so no course is looked for.
        cases=(CaseRecord("step", "step", "cpu", kind="command"),),
        baselines={"cpu": "a"},
    )
    while (is_open := bool(open_cases(run))) and len(run.rounds) < len(pairs):
        first, second = pairs[len(run.rounds)]
        samples = tuple(
            Sample(build, "step", (TurnRecord(2, 1, (round(1e9 * seconds),)),), first_call=1)
            for build, seconds in (("a", first), ("b", second * (1 + extra)))
        )
        run = replace(run, rounds=(*run.rounds, Round(run.next_round, 1, samples)))
    comparer = Comparer(replace(run, ended="budget" if is_open else "settled"))
    return comparer.comparisons(run.cases[0])[0]


def rates(pairs: Pairs, shuffles: int) -> Rates:
    """Start at each round in turn, which keeps their order, and then take shuffled orders."""
    rng = random.Random(0)
    orders = [pairs[start:] + pairs[:start] for start in range(len(pairs))]
    orders += [rng.sample(pairs, len(pairs)) for _ in range(shuffles)]
    identical = {name: [replayed(o, plan, 0) for o in orders] for name, plan in PLANS.items()}
    slower = [replayed(order, PLANS["upgrade"], 0.2) for order in orders]
    both, limit = [*identical["bench"], *identical["upgrade"]], 1 / (1 + Gate().threshold)
    truths = [(each, 1.0) for each in both] + [(each, 1 / 1.2) for each in slower]
    return Rates(
        false_verdicts=fmean(each.verdict in ("faster", "slower") for each in both),
        false_alarms=fmean(each.high < limit for each in identical["upgrade"]),
        missed=fmean(each.speedup >= limit for each in slower),
        covered=fmean(each.low <= truth <= each.high for each, truth in truths),
        rounds=fmean(each.rounds for each in both),
    )


def table(shuffles: int) -> str:
    rows = []
    for step, pairs in json.loads(RECORD.read_text())["steps"].items():
        noise = stdev(math.log(first / second) for first, second in pairs)
        *shares, rounds = vars(rates(pairs, shuffles)).values()
        rows.append([step, len(pairs), *(f"{x:.1%}" for x in (noise, *shares)), f"{rounds:.1f}"])
    headers = ["Step", "Rounds", "A round's SD", "False verdicts", "False alarms", "20% missed"]
    return tabulate(rows, [*headers, "Intervals right", "Rounds taken"], "github")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", type=int, metavar="ROUNDS")
    parser.add_argument("--shuffles", type=int, default=140, help="default %(default)s")
    args = parser.parse_args()
    if args.record:
        record(args.record)
    print(table(args.shuffles))
