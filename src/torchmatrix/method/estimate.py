"""The one estimator: from any figure by round to a ratio, an interval and a verdict."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from scipy.special import stdtrit

from torchmatrix.method.parameters import LEAST_ROUNDS, MOST_ROUNDS
from torchmatrix.model.comparison import Comparison, Verdict

Figures = Mapping[int, float]  # by round
# These are keyed by round. Their mean is log(baseline's figure ÷ build's).
Ratios = Mapping[int, float]


@dataclass(frozen=True)
class ErrorShare:
    """An ErrorShare is one interval's share of the error, now and if the run is resumed."""

    now: float
    if_resumed: float


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float  # the standard error
    freedom: float
    rounds: int  # These are the rounds of the case that has the fewest.
    skew: float = 0.0  # This is the skewness of the mean.

    def bounds(self, alpha: float, rounds: int | None = None) -> tuple[float, float]:
        """Return a t-interval that is longer on the side of a long tail.

        Few rounds underrate such a tail. The addition is the Cornish-Fisher term of Johnson (1978),
        and at most doubles that side. With `rounds`, return the interval that so many rounds would
        give at the same noise.
        """
        t = _quantile(rounds - 1 if rounds else self.freedom, alpha)
        shrink = math.sqrt(self.rounds / rounds) if rounds else 1
        tail, error = self.skew * shrink * (2 * t**2 + 1) / 6, self.error * shrink
        below, above = (t + min(max(side, 0), t) for side in (-tail, tail))
        return self.mean - below * error, self.mean + above * error


def ratios_of_totals(ours: Figures, theirs: Figures) -> Ratios:
    """Return the log-ratio of the two sums, spread over the rounds by the delta method."""
    rounds = [number for number in ours if number in theirs]
    if not rounds:
        return {}
    our_mean, their_mean = (
        sum(side[number] for number in rounds) / len(rounds) for side in (ours, theirs)
    )
    overall = math.log(their_mean / our_mean)
    return {
        number: overall + (theirs[number] / their_mean - ours[number] / our_mean)
        for number in rounds
    }


def log_ratios(ours: Figures, theirs: Figures) -> Ratios:
    """Return the log-ratio of each round on its own.

    Use this for a figure whose typical value matters, such as the time of a first call, which may
    have met a cold disk once.
    """
    return {
        number: math.log(theirs[number] / figure)
        for number, figure in ours.items()
        if number in theirs
    }


def estimate(*cases: Ratios) -> Estimate:
    """Estimate the mean over the cases, each of which may have different rounds.

    The cases of one round share their workers and so their luck: variance is summed by round.
    """
    means = [math.fsum(ratios.values()) / len(ratios) for ratios in cases]
    mean, counts = math.fsum(means) / len(cases), tuple(map(len, cases))
    if min(counts) < 2:
        return Estimate(mean, math.inf, 1, min(counts))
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
    return Estimate(mean, error, min(round(freedom, 6), max(counts) - 1), min(counts), skew)


def compare(
    build: str, baseline: str, subject: str, log_speedup: Estimate, alpha: ErrorShare, margin: float
) -> Comparison:
    rounds, speedup = log_speedup.rounds, math.exp(log_speedup.mean)
    noise = log_speedup.error * math.sqrt(rounds) if rounds > 1 else None
    if rounds < LEAST_ROUNDS:
        lacking = LEAST_ROUNDS - rounds
        return Comparison(
            build, baseline, subject, speedup, None, None, "unsure", rounds, lacking, noise
        )
    bounds = log_speedup.bounds(alpha.now)
    verdict = _verdict(*bounds, margin)
    low, high = (math.exp(min(max(end, -700), 700)) for end in bounds)
    more = most = None
    if verdict == "unsure":
        more, most = _rounds_to_settle(log_speedup, alpha.if_resumed, margin)
    return Comparison(
        build, baseline, subject, speedup, low, high, verdict, rounds, more, noise, most_rounds=most
    )


@cache
def _quantile(freedom: float, alpha: float) -> float:
    return float(stdtrit(freedom, 1 - alpha / 2))


def _verdict(low: float, high: float, margin: float) -> Verdict:
    # The margin is a factor, so that swapping the two builds swaps the verdict and no more.
    if max(-low, high) <= math.log1p(margin):
        return "same"
    return "faster" if low > 0 else "slower" if high < 0 else "unsure"


def _rounds_to_settle(
    log_speedup: Estimate, alpha: float, margin: float
) -> tuple[int | None, int | None]:
    """Return two counts of further rounds that would settle the verdict.

    The first holds if the estimate stays where it is, and the second wherever it goes. None stands
    for more than a run can have.
    """
    more, total = None, log_speedup.rounds
    while (total := max(total + 1, round(total * 1.1))) <= MOST_ROUNDS:
        low, high = log_speedup.bounds(alpha, total)
        if more is None and _verdict(low, high, margin) != "unsure":
            more = total - log_speedup.rounds
        # An interval no wider than the margin either lies within the margin or excludes 1.
        if high - low <= math.log1p(margin):
            return more, total - log_speedup.rounds
    return more, None
