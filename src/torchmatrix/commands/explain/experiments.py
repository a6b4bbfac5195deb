"""How much of a gap goes when one factor is made equal in the two builds."""

import math
import statistics
from dataclasses import dataclass

from torchmatrix.analysis.intervals import quantile
from torchmatrix.analysis.samples import Samples
from torchmatrix.commands.explain.factors import Factor
from torchmatrix.model.run import Run


@dataclass(frozen=True)
class Experiment:
    """The share of a gap that goes when a factor is made equal."""

    factor: Factor
    share: float | None = None  # None if it could not be measured
    low: float | None = None
    high: float | None = None

    @property
    def is_clear(self) -> bool:
        """Whether more rounds would leave the conclusion as it is."""
        if self.low is None or self.high is None:
            return self.share is None
        is_narrow = self.low > 0.5 or self.high < 0.25 or self.high - self.low < 0.3
        return is_narrow and not self.is_open

    @property
    def is_open(self) -> bool:
        """An interval that leaves room for half of the gap has not ruled its factor out."""
        has_room = self.high is None or self.high > 0.5
        return self.share is not None and has_room and not self.is_cause

    @property
    def is_cause(self) -> bool:
        return (self.low or 0) > 0 and (self.share or 0) >= 0.25


def evaluate(
    run: Run, factor: Factor, pair: tuple[str, str], equalised: tuple[str, str], alpha: float
) -> Experiment:
    """Each pair is (slow, fast). The interval is Fieller's, since the gap is uncertain too."""
    samples, case = Samples(run), run.cases[0].name
    gap, left = (samples.ratios(fast, slow, case) for slow, fast in (pair, equalised))
    rounds = sorted(gap.keys() & left.keys())
    if len(rounds) < run.plan.least_rounds:
        return Experiment(factor)
    gaps, removed = [gap[n] for n in rounds], [gap[n] - left[n] for n in rounds]
    scale = quantile(len(rounds) - 1, alpha) ** 2 / len(rounds)
    mean = statistics.fmean
    # The interval's ends are the roots of a·x² - 2b·x + c.
    a = mean(gaps) ** 2 - scale * statistics.variance(gaps)
    b = mean(gaps) * mean(removed) - scale * statistics.covariance(gaps, removed)
    c = mean(removed) ** 2 - scale * statistics.variance(removed)
    if a <= 0 or mean(gaps) <= 0:  # these rounds alone do not show the gap
        return Experiment(factor, mean(removed) / (mean(gaps) or math.inf))
    root = math.sqrt(max(b * b - a * c, 0))
    return Experiment(factor, mean(removed) / mean(gaps), (b - root) / a, (b + root) / a)
