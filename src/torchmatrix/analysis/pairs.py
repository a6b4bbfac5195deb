"""Every build against every other, for a reader who chooses another baseline."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchmatrix.analysis.intervals import Estimate, Ratios, estimate, quantile, verdict_of
from torchmatrix.model.comparison import Comparison, Series
from torchmatrix.model.run import Plan, Run


def all_pairs(run: Run, series: Sequence[Series]) -> Iterator[Comparison]:
    """They share a second error budget, apart from that of the report's own comparisons."""
    by_case: dict[str, dict[str, Ratios]] = defaultdict(dict)
    for each in series:
        rounds = zip(each.rounds, each.ratios, strict=True)
        by_case[each.case][each.build] = {n: ratio for n, ratio in rounds if ratio is not None}
    plan = run.plan
    pairs = sum(math.comb(len(builds), 2) for builds in by_case.values())
    alpha = plan.error / 2 / max(pairs, 1) * plan.look_share
    for case, builds in by_case.items():
        for build, other in itertools.combinations(builds, 2):
            # Each round's two ratios to the measured baseline, one over the other.
            ours, theirs = builds[build], builds[other]
            if ratios := {n: ratio - theirs[n] for n, ratio in ours.items() if n in theirs}:
                found = estimate([ratios])
                yield _compare(build, other, case, found, alpha, plan)
                mirrored = replace(found, mean=-found.mean, skew=-found.skew)
                yield _compare(other, build, case, mirrored, alpha, plan)


def _compare(
    build: str, other: str, case: str, found: Estimate, alpha: float, plan: Plan
) -> Comparison:
    [rounds] = found.counts
    speedup = math.exp(found.mean)
    if rounds < plan.least_rounds:
        return Comparison(build, other, case, speedup, None, None, "unsure", rounds)
    low, high = found.bounds(quantile(rounds - 1, alpha))
    verdict = verdict_of(low, high, plan.margin)
    return Comparison(
        build, other, case, speedup, math.exp(low), math.exp(min(high, 700)), verdict, rounds
    )
