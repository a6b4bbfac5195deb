"""Runs with known truths, for the stages that need no PyTorch."""

import math
import random
from dataclasses import replace
from pathlib import Path

from torchmatrix.analysis.questions import open_cases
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
)
from torchmatrix.store.runs import save_round, save_run


def empty_run(builds, cases=("case",), **plan):
    """The first build is the baseline."""
    return Run(
        started="2026-01-01T00:00:00+00:00",
        version="0",
        host=Host("a CPU", 2, None, 8 << 30, "Linux", "local"),
        plan=Plan(budget=150, seed=0, **plan),
        builds=tuple(
            BuildRecord(b, "pip", fingerprint=Fingerprint("2.8.0", "3.12.1")) for b in builds
        ),
        cases=tuple(CaseRecord(case, case, "cpu") for case in cases),
        baselines={"cpu": next(iter(builds))},
        ended="settled",
    )


def turns_of(times, first=2):
    """Of one step each, which took these seconds."""
    return tuple(TurnRecord(first + n, 1, (round(1e9 * each),)) for n, each in enumerate(times))


def sample(build, case, times, **more):
    return Sample(build, case, turns_of(times), **{"first_call": 0.01, **more})


def with_round(run, seconds, cases=None):
    """`seconds(build, case)` is a step's time in this round."""
    samples = tuple(
        sample(build.name, case, [seconds(build.name, case)] * 2, fork=fork)
        for fork, case in enumerate(cases or [case.name for case in run.cases])
        for build in run.builds
    )
    return replace(run, rounds=(*run.rounds, Round(len(run.rounds) + 1, 1.0, samples)))


def simulated(times, noise=0.01, cases=("case",), rounds=14, seed=0, **plan):
    """The whole stopping procedure, with a budget of `rounds` and log-normal noise."""
    run, rng = empty_run(times, cases, **plan), random.Random(seed)

    def seconds(build, _case):
        return times[build] * math.exp(rng.gauss(0, noise))

    while len(run.rounds) < rounds and (wanted := open_cases(run)):
        run = with_round(run, seconds, wanted)
    return replace(run, ended="budget" if wanted else "settled")


def with_first_round(run, **changes):
    return replace(run, rounds=(replace(run.rounds[0], **changes), *run.rounds[1:]))


def saved(run, folder):
    save_run(Path(folder), run)
    for finished in run.rounds:
        save_round(Path(folder), finished)
    return Path(folder)


def with_samples(run, build, **changes):
    def changed(sample):
        return replace(sample, **changes) if sample.build == build else sample

    rounds = tuple(replace(r, samples=tuple(map(changed, r.samples))) for r in run.rounds)
    return replace(run, rounds=rounds)
