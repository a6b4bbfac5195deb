"""Memory, first call and import time against the baseline, each with an interval and a verdict."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import geometric_mean
from typing import Literal

from torchmatrix.analysis.intervals import compare, estimate
from torchmatrix.analysis.samples import Samples
from torchmatrix.model.comparison import Comparison, Cost
from torchmatrix.model.run import Run, Sample

What = Literal["memory", "GPU memory", "first call", "import"]
Figures = Mapping[int, float]  # by round

MARGINS: dict[What, float] = {"memory": 0.1, "GPU memory": 0.1, "first call": 0.25, "import": 0.25}
_LEAST_MEMORY = 10e6  # less counts as this much: the harness's own heap varies by megabytes
_VERDICTS: dict[str, Literal["lower", "higher", "same", "unsure"]] = {
    "faster": "lower",
    "slower": "higher",
    "same": "same",
    "unsure": "unsure",
}


def costs(run: Run, samples: Samples, comparisons: Sequence[Comparison]) -> tuple[Cost, ...]:
    if not run.plan.cost_share:  # its plan gave all of the error to speed
        return ()
    pairs = [
        pair for pair in _pairs(run, samples, comparisons) if pair[-1].keys() & pair[-2].keys()
    ]
    alpha = run.plan.error * run.plan.cost_share / max(len(pairs), 1)  # Bonferroni
    return tuple(_cost(*pair, alpha, run) for pair in pairs)


def _pairs(
    run: Run, samples: Samples, comparisons: Sequence[Comparison]
) -> Iterator[tuple[What, str, str, str | None, Figures, Figures]]:
    for found in comparisons:
        sides = [samples.rounds(build, found.case) for build in (found.build, found.baseline)]
        what: What
        for what in ("memory", "GPU memory", "first call"):
            ours, theirs = (
                {n: figure for n, sample in side.items() if (figure := _figure(what, sample))}
                for side in sides
            )
            yield what, found.build, found.baseline, found.case, ours, theirs
    for pair in dict.fromkeys((found.build, found.baseline) for found in comparisons):
        ours, theirs = (
            {r.number: r.imports[build] for r in run.rounds if r.imports.get(build)}
            for build in pair
        )
        yield "import", *pair, None, ours, theirs


def _figure(what: What, sample: Sample) -> float | None:
    if what == "first call":
        return None if sample.is_cached else sample.first_call
    used = sample.own_memory if what == "memory" else sample.peak_gpu_memory
    return None if used is None else max(used, _LEAST_MEMORY)


def _cost(
    what: What,
    build: str,
    baseline: str,
    case: str | None,
    ours: Figures,
    theirs: Figures,
    alpha: float,
    run: Run,
) -> Cost:
    rounds = sorted(ours.keys() & theirs.keys())
    ratios = {number: math.log(theirs[number] / ours[number]) for number in rounds}
    with_margin = replace(run, plan=replace(run.plan, margin=MARGINS[what]))
    found = compare(build, baseline, case or "", estimate([ratios]), alpha, with_margin)
    return Cost(
        what=what,
        build=build,
        baseline=baseline,
        case=case,
        value=geometric_mean(ours[number] for number in rounds),
        baseline_value=geometric_mean(theirs[number] for number in rounds),
        ratio=1 / found.speedup,
        low=1 / found.high if found.high else None,
        high=1 / found.low if found.low else None,
        verdict=_VERDICTS[found.verdict],
        rounds=len(rounds),
    )
