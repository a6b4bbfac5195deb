"""From per-round log-ratios to an interval and a verdict."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from scipy.special import stdtrit

from torchmatrix.model.comparison import Comparison, Verdict
from torchmatrix.model.run import Plan, Run

Ratios = Mapping[int, float]  # log(baseline time ÷ build time), by round


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float  # the standard error
    freedom: float
    counts: tuple[int, ...]  # of rounds, for each case
    last: int  # the number of the latest round in it
    skew: float = 0.0  # of the mean, as far as normal noise cannot account for it

    def bounds(self, t: float, shrink: float = 1.0) -> tuple[float, float]:
        """A t-interval, longer on the side of a long tail, which few rounds underrate.

        The addition is the Cornish-Fisher term of Johnson (1978), and at most doubles that side.
        """
        tail, error = self.skew * shrink * (2 * t**2 + 1) / 6, self.error * shrink
        below, above = (t + min(max(side, 0), t) for side in (-tail, tail))
        return self.mean - below * error, self.mean + above * error


def estimate(cases: Sequence[Ratios]) -> Estimate:
    """The mean over cases, each of which may have been retired after another number of rounds.

    The cases of one round share their workers and so their luck: variance is summed by round.
    """
    means = [math.fsum(ratios.values()) / len(ratios) for ratios in cases]
    mean, counts = math.fsum(means) / len(cases), tuple(map(len, cases))
    last = max(map(max, cases))
    if min(counts) < 2:
        return Estimate(mean, math.inf, 1, counts, last)
    by_round: dict[int, float] = defaultdict(float)
    by_count: dict[int, float] = defaultdict(float)
    for ratios, centre in zip(cases, means, strict=True):
        scale = len(cases) * math.sqrt(len(ratios) * (len(ratios) - 1))
        for number, ratio in ratios.items():
            by_round[number] += (ratio - centre) / scale
            by_count[len(ratios)] += ((ratio - centre) / scale) ** 2
    # Satterthwaite's degrees of freedom, over the groups of cases with equal counts.
    spread = sum(variance**2 / (count - 1) for count, variance in by_count.items())
    freedom = sum(by_count.values()) ** 2 / spread if spread else math.inf
    error = math.sqrt(math.fsum(part**2 for part in by_round.values()))
    skew = math.fsum((part / error) ** 3 for part in by_round.values()) if error else 0
    by_chance = 2 * math.sqrt(6) / len(by_round)  # two standard errors
    skew = math.copysign(max(abs(skew) - by_chance, 0), skew)
    return Estimate(mean, error, min(round(freedom, 6), max(counts) - 1), counts, last, skew)


def compare(
    build: str, baseline: str, subject: str, found: Estimate, alpha: float, run: Run
) -> Comparison:
    """`alpha` is this comparison's share of the error budget, over all of its analyses."""
    rounds, plan = min(found.counts), run.plan
    speedup = math.exp(found.mean)
    noise = found.error * math.sqrt(rounds) if rounds > 1 else None
    if rounds < plan.least_rounds:
        lacking = plan.least_rounds - rounds
        return Comparison(
            build, baseline, subject, speedup, None, None, "unsure", rounds, lacking, noise
        )
    bounds = found.bounds(quantile(found.freedom, alpha * _share(found, run)))
    verdict = verdict_of(*bounds, plan.margin)
    low, high = (math.exp(min(end, 700)) for end in bounds)
    more = most = None
    if verdict == "unsure":
        # A resumed run has less of the error to spend, so its first rounds may not narrow anything.
        more, most = _rounds_to_settle(found, alpha * _closing(run, 1), plan)
    return Comparison(
        build, baseline, subject, speedup, low, high, verdict, rounds, more, noise, most_rounds=most
    )


def _share(found: Estimate, run: Run) -> float:
    """Alpha spending: this interim analysis's part of a comparison's error."""
    plan = run.plan
    if not all(count in (*plan.early_looks, *plan.looks) for count in found.counts):
        return _closing(run, 0)
    share = plan.look_share
    if max(found.counts) in plan.early_looks:
        share /= len(plan.early_looks)
    if found.last in run.closing_rounds:
        share += _closing(run, 0)
    return share


def _closing(run: Run, later: int) -> float:
    """Each time a run is resumed it ends once more, and those last analyses must add up too."""
    number = run.resumed + later
    return run.plan.closing_share * (0.8 if number == 0 else 0.2 / (number * (number + 1)))


@cache
def quantile(freedom: float, alpha: float) -> float:
    return float(stdtrit(freedom, 1 - alpha / 2))


def verdict_of(low: float, high: float, margin: float) -> Verdict:
    # The margin is a factor, so that swapping the two builds swaps the verdict and no more.
    if max(-low, high) <= math.log1p(margin):
        return "same"
    return "faster" if low > 0 else "slower" if high < 0 else "unsure"


def _rounds_to_settle(found: Estimate, alpha: float, plan: Plan) -> tuple[int | None, int | None]:
    """How many more if the estimate stays where it is, and how many wherever it goes.

    Both suppose that the noise stays as it is. None stands for more than a run can have.
    """
    done = total = min(found.counts)
    more = None
    while (total := max(total + 1, round(total * 1.1))) <= plan.looks[-1]:
        low, high = found.bounds(quantile(total - 1, alpha), math.sqrt(done / total))
        if more is None and verdict_of(low, high, plan.margin) != "unsure":
            more = total - done
        # No wider than the margin, it is inside that or clear of 1.
        if high - low <= math.log1p(plan.margin):
            return more, total - done
    return more, None
