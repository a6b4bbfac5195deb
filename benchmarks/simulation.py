"""The whole stopping procedure on made-up noise, where the truth is known."""

import math
import random
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean

from tabulate import tabulate

from torchmatrix.analysis.verdicts import analyse, open_cases
from torchmatrix.model.run import (
    BuildRecord,
    CaseRecord,
    Host,
    Round,
    Run,
    Sample,
    default_budget,
    todays_plan,
)

# A round's seconds for each build and each cell, as in the default suite on two cores.
BUILD_SECONDS, CELL_SECONDS = 1.5, 0.8
SD = 0.03 / math.sqrt(2)  # of each build, so that a round's ratio has 3%
TURNS = 10  # of a round that has stalls
STALL = (1 / 3, 2)  # the least and the most, in turns
_BUDGETS = {32: 150, 12: 56}  # the seconds that buy so many rounds of one case
Noise = Callable[[random.Random, int], float]  # a log-time, given the round


def normal(rng: random.Random, _round: int) -> float:
    return rng.gauss(0, SD)


def heavy(rng: random.Random, _round: int) -> float:
    """Student's t with three degrees of freedom."""
    return rng.gauss(0, SD) / math.sqrt(rng.gammavariate(1.5, 2))


def drifting(rng: random.Random, number: int) -> float:
    """The machine loses 2% a round, and gets noisier as it does."""
    return 0.02 * number + rng.gauss(0, SD * min(0.5 + number / 40, 1))


def skewed(rng: random.Random, _round: int) -> float:
    return rng.expovariate(1 / 0.05) + rng.gauss(0, 0.005)


def slow_mode(share: float) -> Noise:
    return lambda rng, _: math.log(1.5) * (rng.random() < share) + rng.gauss(0, SD / 2)


def calm(rng: random.Random, _round: int) -> float:
    return rng.gauss(0, SD / 2)


def stall(rng: random.Random, share: float) -> float:
    return rng.uniform(*STALL) if rng.random() < share else 0


@dataclass(frozen=True)
class Scenario:
    base: Noise
    other: Noise | None = None  # None: the same as the baseline's
    excess: float = 0.0  # the log of the mean time under `other` ÷ that under `base`
    builds: int = 2
    cases: int = 1
    stalls: float = 0.0  # the share of every build's turns that the machine stalls
    own_stalls: float = 0.0  # and of those that every build but the baseline does itself
    budget: float | None = None  # None: the default

    @property
    def is_identical(self) -> bool:
        return self.other is None and not self.own_stalls


SCENARIOS = {
    "normal": Scenario(normal),
    "heavy tails": Scenario(heavy),
    "drift": Scenario(drifting),
    "zero variance": Scenario(lambda *_: 0.0),
    "a slow mode in both builds, 30% of rounds": Scenario(slow_mode(0.3)),
    "skew in one build": Scenario(calm, skewed, -math.log(1 - 0.05)),
    **{
        f"a slow mode in one build, {share:.0%} of rounds": Scenario(
            calm, slow_mode(share), math.log(1 + share / 2)
        )
        for share in (0.5, 0.25, 0.1)
    },
    **{
        f"the machine stalls 3% of turns, {rounds} rounds": Scenario(
            normal, stalls=0.03, budget=budget
        )
        for rounds, budget in _BUDGETS.items()
    },
    "the machine stalls 8% of turns, 32 rounds": Scenario(normal, stalls=0.08),
    **{
        f"one build also stalls {share:.0%}, {rounds} rounds": Scenario(
            normal,
            excess=math.log(1 + share * fmean(STALL)),
            stalls=0.03,
            own_stalls=share,
            budget=budget,
        )
        for share in (0.08, 0.05)
        for rounds, budget in _BUDGETS.items()
    },
    "the default suite": Scenario(normal, builds=3, cases=3),
    "200 cells": Scenario(heavy, builds=5, cases=50),
}


@dataclass(frozen=True)
class Rates:
    false_verdicts: float | None  # None where the builds are not identical
    same: float | None  # a wrong verdict where one build has stalls of its own
    found: float
    covered: float


def simulate(scenario: Scenario, extra: float, rng: random.Random) -> Run:
    names = [f"build{index}" for index in range(scenario.builds)]
    budget = scenario.budget or default_budget(scenario.builds * scenario.cases)
    run = Run(
        started="",
        version="",
        host=Host("", 2, None, 0, "", ""),
        plan=todays_plan(budget, seed=0),
        builds=tuple(BuildRecord(name, "pip") for name in names),
        cases=tuple(CaseRecord(str(index), "", "cpu") for index in range(scenario.cases)),
        baselines={"cpu": names[0]},
    )

    def seconds(build: str, number: int) -> float:
        if build == names[0]:
            return math.exp(scenario.base(rng, number))
        return math.exp((scenario.other or scenario.base)(rng, number)) * (1 + extra)

    def turns(build: str, number: int) -> tuple[float, ...]:
        usual = seconds(build, number)
        if not scenario.stalls:
            return (usual,)
        own = 0 if build == names[0] else scenario.own_stalls
        return tuple(
            usual * (math.exp(rng.gauss(0, SD)) + stall(rng, scenario.stalls) + stall(rng, own))
            for _ in range(TURNS)
        )

    looks = (*run.plan.early_looks, *run.plan.looks)
    left, wanted, counts = run.plan.budget, open_cases(run), Counter[str]()
    while (
        wanted and (left := left - len(names) * (BUILD_SECONDS + CELL_SECONDS * len(wanted))) >= 0
    ):
        number = len(run.rounds) + 1
        samples = (Sample(b, case, turns(b, number), 1, 1) for case in wanted for b in names)
        run = replace(run, rounds=(*run.rounds, Round(number, 1, tuple(samples))))
        counts.update(wanted)
        if any(counts[case] in looks for case in wanted):  # else none can retire
            wanted = open_cases(run)
    return replace(run, ended="budget" if wanted else "settled")


def rates(scenario: Scenario, runs: int, seed: int = 0) -> Rates:
    """Of `runs` with no extra work, and as many with 10% in every build but the baseline."""
    rng = random.Random(seed)
    false = 0
    same: list[bool] = []
    found: list[bool] = []
    covered: list[bool] = []
    for extra in (0.0, 0.1) * runs:
        analysis = analyse(simulate(scenario, extra, rng))
        [standing] = analysis.standings
        truth = math.exp(-scenario.excess) / (1 + extra)
        for each in analysis.comparisons:
            assert each.low and each.high
            covered.append(each.low * (1 - 1e-9) <= truth <= each.high * (1 + 1e-9))
            (found if extra else same).append(each.verdict == ("slower" if extra else "same"))
        if not extra:
            shown = [*analysis.comparisons, *standing.overall, standing.lead]
            false += any(each and each.verdict in ("faster", "slower") for each in shown)
    return Rates(
        false / runs if scenario.is_identical else None,
        sum(same) / len(same) if scenario.other is None else None,
        sum(found) / len(found),
        sum(covered) / len(covered),
    )


def table(runs: int = 2000) -> str:
    rows = [
        [name, *("–" if rate is None else f"{rate:.1%}" for rate in vars(found).values())]
        for name, scenario in SCENARIOS.items()
        for found in [rates(scenario, runs)]
    ]
    headers = ("Noise", "False verdicts", "`same`", "10% found", "Intervals right")
    return tabulate(rows, headers, "github", disable_numparse=True)


if __name__ == "__main__":
    print(table(*map(int, sys.argv[1:])))
