"""How much of a gap goes when one factor is made equal in the two builds."""

import math
from dataclasses import dataclass

from torchmatrix.commands.explain.factors import Factor
from torchmatrix.method.estimate import estimate
from torchmatrix.method.parameters import LEAST_ROUNDS
from torchmatrix.method.stopping import spent
from torchmatrix.method.times import Times
from torchmatrix.model.run import Run


@dataclass(frozen=True)
class Experiment:
    """An experiment holds the share of a gap that goes when a factor is made equal."""

    factor: Factor
    share: float | None = None  # None if it could not be measured
    low: float | None = None
    high: float | None = None

    @property
    def is_clear(self) -> bool:
        """Return whether more rounds would leave the conclusion as it is."""
        if self.low is None or self.high is None:
            return self.share is None
        is_narrow = self.low > 0.5 or self.high < 0.25 or self.high - self.low < 0.3
        return is_narrow and not self.is_open

    @property
    def is_open(self) -> bool:
        """Return whether the factor is neither shown to be a cause nor ruled out.

        An interval that leaves room for half of the gap has not ruled its factor out.
        """
        has_room = self.high is None or self.high > 0.5
        return self.share is not None and has_room and not self.is_cause

    @property
    def is_cause(self) -> bool:
        return (self.low or 0) > 0 and (self.share or 0) >= 0.25


def evaluate(
    run: Run, factor: Factor, pair: tuple[str, str], equalised: tuple[str, str], error: float
) -> Experiment:
    """Estimate the share of the gap that goes when the factor is made equal.

    `pair` and `equalised` each name the slow build and then the fast one.
    """
    times, case = Times(run), run.cases[0].name
    gaps, remaining = (times.ratios((fast, case), (slow, case)) for slow, fast in (pair, equalised))
    gaps = {number: gap for number, gap in gaps.items() if number in remaining}
    if len(gaps) < LEAST_ROUNDS:
        return Experiment(factor)
    alpha, gap = spent(run, error, times.last_round(case)).now, estimate(gaps)
    share = 1 - estimate({number: remaining[number] for number in gaps}).mean / (
        gap.mean or math.inf
    )
    if (least_gap := gap.bounds(alpha)[0]) <= 0:
        # These rounds alone do not show the gap, so the share gets no interval.
        return Experiment(factor, share)
    # The interval comes from the delta method. Like Fieller's interval, it widens with the
    # uncertainty of the gap itself.
    scale = gap.mean * (1 - (1 - least_gap / gap.mean) ** 2)
    shares = {
        number: share + ((1 - share) * gaps[number] - remaining[number]) / scale for number in gaps
    }
    return Experiment(factor, share, *estimate(shares).bounds(alpha))
