"""Every build against every other, for a reader who chooses another baseline."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from torchmatrix.method.estimate import Ratios, compare, estimate
from torchmatrix.method.stopping import spent
from torchmatrix.model.comparison import Comparison, Series
from torchmatrix.model.run import Run


def all_pairs(run: Run, series: Sequence[Series]) -> Iterator[Comparison]:
    """Yield a comparison of every build with every other, for each case.

    These share a second error budget, apart from that of the report's own comparisons.
    """
    by_case: dict[str, dict[str, Ratios]] = defaultdict(dict)
    for cell_series in series:
        rounds = zip(cell_series.rounds, cell_series.ratios, strict=True)
        by_case[cell_series.case][cell_series.build] = {
            number: ratio for number, ratio in rounds if ratio is not None
        }
    pairs = sum(math.comb(len(builds), 2) for builds in by_case.values())
    alpha = spent(run, run.plan.error / max(pairs, 1))
    for case, builds in by_case.items():
        for build, baseline in itertools.permutations(builds, 2):
            # Both builds have a log ratio to the measured baseline in each round, so the difference
            # of the two compares the builds with each other.
            ours, theirs = builds[build], builds[baseline]
            if ratios := {
                number: ratio - theirs[number] for number, ratio in ours.items() if number in theirs
            }:
                yield compare(build, baseline, case, estimate(ratios), alpha, run.plan.margin)
