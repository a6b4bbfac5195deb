"""The real scheduler, estimator and stopping rule on made-up noise, where the truth is known."""

import itertools
import math
import random
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from statistics import fmean

from tabulate import tabulate

from torchmatrix.analysis.comparer import Comparer
from torchmatrix.analysis.questions import open_cases
from torchmatrix.method.rounds import Limits, with_rounds
from torchmatrix.method.schedule import Schedule
from torchmatrix.method.task import NextLap, Task, calibrated, calibration_laps, next_laps
from torchmatrix.model.run import (
    BuildRecord,
    CaseRecord,
    Host,
    Plan,
    Round,
    Run,
    Sample,
    TurnRecord,
    default_budget,
)

# The seconds of a build's import, a cell's setup and a step, as in the default suite on two cores.
IMPORT, SETUP, STEP = 1.5, 0.2, 0.03
SD = 0.03 / math.sqrt(2)  # of each build, so that a round's ratio has 3%
STALL = (1 / 3, 2)  # the least and the most, in steps
BURST = 0.05  # the chance that a neighbour begins or ends one, at each lap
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
    rounds: float = math.inf  # after which the budget ends, if it has not before
    of_forks: float = 0.0  # the SD that each fork adds
    has_neighbour: bool = False  # which slows every build, unevenly, for half of the time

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
        f"the machine stalls 3% of turns, {rounds} rounds": Scenario(
            normal, stalls=0.03, rounds=rounds
        )
        for rounds in (32, 12)
    },
    "the machine stalls 8% of turns, 32 rounds": Scenario(normal, stalls=0.08, rounds=32),
    **{
        f"one build also stalls {share:.0%}, {rounds} rounds": Scenario(
            normal,
            excess=math.log(1 + share * fmean(STALL) / (1 + 0.03 * fmean(STALL))),
            stalls=0.03,
            own_stalls=share,
            rounds=rounds,
        )
        for share in (0.08, 0.05)
        for rounds in (32, 12)
    },
    "each fork has luck of its own": Scenario(calm, of_forks=0.06),
    "a neighbour in bursts": Scenario(normal, has_neighbour=True),
    "the default suite": Scenario(normal, builds=3, cases=3),
    "200 cells": Scenario(heavy, builds=5, cases=50),
}


@dataclass(frozen=True)
class Rates:
    false_verdicts: float | None  # None where the builds are not identical
    same: float | None  # a wrong verdict where one build has stalls of its own
    found: float
    covered: float


class Machine:
    """Measures a round as the schedule says, and keeps the clock."""

    def __init__(self, scenario: Scenario, extra: float, rng: random.Random) -> None:
        self.scenario, self.extra, self.rng = scenario, extra, rng
        self.builds = [f"build{index}" for index in range(scenario.builds)]
        self.seconds, self.rounds, self.is_crowded = 0.0, 0, False
        self._forks = itertools.count()

    def measure(self, schedule: Schedule) -> Round:
        samples, self.rounds = [], schedule.number
        for case, task in schedule.tasks.items():
            steps = [self._step(index) for index in range(len(self.builds))]
            for _ in range(task.forks):
                samples += self._fork(case, task, steps)
        imports = IMPORT * len(self.builds)
        seconds = imports + sum(sample.overhead + sample.seconds for sample in samples)
        self.seconds += seconds
        return Round(schedule.number, seconds, tuple(samples), phases={"import": imports})

    def _step(self, index: int) -> float:
        noise = (index and self.scenario.other) or self.scenario.base
        return STEP * math.exp(noise(self.rng, self.rounds)) * (1 + self.extra * bool(index))

    def _fork(self, case: str, task: Task, steps: list[float]) -> list[Sample]:
        steps = [each * self.rng.lognormvariate(0, self.scenario.of_forks) for each in steps]
        laps: list[list[TurnRecord]] = []

        def planned_laps() -> Iterator[NextLap]:
            nonlocal task
            yield from calibration_laps(task, laps)
            task = calibrated(task, laps)
            yield from next_laps(task, laps, self.rng)

        for planned in planned_laps():
            first = laps[-1][0].last + 1 if laps else 2
            self.is_crowded ^= self.scenario.has_neighbour and self.rng.random() < BURST
            laps.append([])
            for index, usual in enumerate(steps):
                times = [usual * self._factor(index) for _ in range(planned.steps)]
                waited = sum(times) * self.rng.uniform(0.3, 2) if self.is_crowded else 0
                nanoseconds = tuple(round(1e9 * (each + waited / len(times))) for each in times)
                laps[-1].append(
                    TurnRecord(
                        first, planned.steps, nanoseconds, planned.is_warm_up, waited, bool(waited)
                    )
                )
        fork, is_long = next(self._forks), bool(task.long_steps)
        return [
            Sample(build, case, turns, STEP, fork, is_long, overhead=SETUP)
            for build, turns in zip(self.builds, zip(*laps, strict=True), strict=True)
        ]

    def _factor(self, index: int) -> float:
        rng, scenario = self.rng, self.scenario
        if not scenario.stalls:
            return 1
        own = stall(rng, scenario.own_stalls) if index else 0
        return math.exp(rng.gauss(0, SD)) + stall(rng, scenario.stalls) + own


def simulate(scenario: Scenario, extra: float, rng: random.Random) -> Run:
    machine, budget = (
        Machine(scenario, extra, rng),
        default_budget(scenario.builds * scenario.cases),
    )
    run = Run(
        started="",
        version="",
        host=Host("", 2, None, 0, "", ""),
        plan=Plan(budget, seed=0),
        builds=tuple(BuildRecord(name, "pip") for name in machine.builds),
        cases=tuple(CaseRecord(str(index), "", "cpu") for index in range(scenario.cases)),
        baselines={"cpu": machine.builds[0]},
    )

    def left() -> float:
        return budget - machine.seconds if machine.rounds < scenario.rounds else 0

    return with_rounds(run, machine.measure, left, open_cases, Limits(budget), earlier_rounds=0)


def rates(scenario: Scenario, runs: int, seed: int = 0) -> Rates:
    """Of `runs` with no extra work, and as many with 10% in every build but the baseline."""
    rng = random.Random(seed)
    false = 0
    same: list[bool] = []
    found: list[bool] = []
    covered: list[bool] = []
    for extra in (0.0, 0.1) * runs:
        comparer = Comparer(simulate(scenario, extra, rng))
        standing = comparer.standing("cpu")
        compared = [each for case in comparer.run.cases for each in comparer.comparisons(case)]
        truth = math.exp(-scenario.excess) / (1 + extra)
        for each in compared:
            assert each.low and each.high
            covered.append(each.low * (1 - 1e-9) <= truth <= each.high * (1 + 1e-9))
            (found if extra else same).append(each.verdict == ("slower" if extra else "same"))
        if not extra:
            shown = [*compared, *standing.overall, standing.lead]
            false += any(each and each.verdict in ("faster", "slower") for each in shown)
    return Rates(
        false / runs if scenario.is_identical else None,
        sum(same) / len(same) if scenario.other is None else None,
        sum(found) / len(found),
        sum(covered) / len(covered),
    )


def _row(name: str, runs: int) -> list[str]:
    found = rates(SCENARIOS[name], max(runs // SCENARIOS[name].cases, 1))
    return [name, *("–" if rate is None else f"{rate:.1%}" for rate in vars(found).values())]


def table(runs: int = 400) -> str:
    with ProcessPoolExecutor() as pool:
        rows = list(pool.map(_row, SCENARIOS, itertools.repeat(runs)))
    headers = ("Noise", "False verdicts", "`same`", "10% found", "Intervals right")
    return tabulate(rows, headers, "github", disable_numparse=True)


if __name__ == "__main__":
    print(table(*map(int, sys.argv[1:])))
