"""The error budget, and whether a run has answered its question."""

import math
from dataclasses import dataclass

from torchmatrix.method import parameters as p
from torchmatrix.method.estimate import ErrorShare
from torchmatrix.model.comparison import Comparison
from torchmatrix.model.run import Run


@dataclass(frozen=True)
class ErrorBudget:
    """This is the error that one interval of each kind may spend over a whole run (Bonferroni)."""

    cell: float
    overall: float
    setting: float


def error_budget(run: Run, cells: int, pairs: int, settings: int) -> ErrorBudget:
    """Divide the run's error among its intervals.

    The arguments count the intervals for cells, for pairs of builds, and for pairs of settings.
    """
    error = run.plan.error * (1 - p.COST_SHARE)
    of_settings = error * (p.SETTINGS_SHARE if cells else 1) if settings else 0.0
    setting, error = of_settings / max(settings, 1), error - of_settings
    # With one case, the cells are the overall speedups, and so count only once.
    if len(run.cases) == 1:
        return ErrorBudget(error / max(pairs, 1), error / max(pairs, 1), setting)
    of_cells = error * (p.GATE_SHARE if run.plan.question == "gate" else 0.5)
    return ErrorBudget(of_cells / max(cells, 1), (error - of_cells) / max(pairs, 1), setting)


def choice_error(run: Run, builds: int) -> float:
    """Return the error for a bound on what one build loses to another (Kim and Nelson, 2001).

    A choice is wrong only through its bound against the truly fastest build, which is one of the
    others. The bound is one end of an interval, so the interval may have twice the error.
    """
    return 2 * run.plan.error / max(builds - 1, 1)


def spent(run: Run, error: float, last_round: int | None = None) -> ErrorShare:
    """Return the part of `error` for an interval that ends with `last_round` (alpha spending).

    Without a `last_round`, return the part for the run's next look.
    """
    rounds = last_round or len(run.rounds)
    share = p.LOOKS[min((look for look in p.LOOKS if look >= rounds), default=p.MOST_ROUNDS)]
    if last_round in run.closing_rounds:
        share = p.CLOSING_SHARE * _closing(run.resumed)
    return ErrorShare(error * share, error * p.CLOSING_SHARE * _closing(run.resumed + 1))


def spent_on_costs(run: Run, count: int, last_round: int | None = None) -> ErrorShare:
    """Return the part of the error for one of `count` intervals of costs.

    Most costs never decide when a run stops, so they are analysed once at each of its ends. One
    that does decide is given its `last_round`.
    """
    error = run.plan.error * p.COST_SHARE / max(count, 1)
    if last_round:
        return spent(run, error, last_round)
    return ErrorShare(error * _closing(run.resumed), error * _closing(run.resumed + 1))


def _closing(resumed: int) -> float:
    return (1 - p.FIRST_CLOSING) / (resumed * (resumed + 1)) if resumed else p.FIRST_CLOSING


def is_look(run: Run) -> bool:
    return len(run.rounds) in p.LOOKS


@dataclass(frozen=True)
class Question:
    """A Question asks on which side of `boundary` a speedup lies."""

    found: Comparison
    boundary: float = 1.0
    tolerance: float = 0.0  # An interval that lies within this of the boundary is answer enough.
    is_choice: bool = False  # For a choice, only the end on the losing side must lie that close.


def is_answered(question: Question, run: Run) -> bool:
    """Return whether the question is answered, or is beyond answering.

    It is beyond answering if as many rounds as a run can have would leave it open.
    """
    comparison, plan = question.found, run.plan
    if comparison.low is None or comparison.high is None:
        return False
    mean, low, high = (
        math.log(speedup / question.boundary)
        for speedup in (comparison.speedup, comparison.low, comparison.high)
    )

    def is_decided(low: float, high: float) -> bool:
        reach = min(-low, high) if question.is_choice else max(-low, high)
        return low > 0 or high < 0 or reach <= math.log1p(question.tolerance)

    is_futile = not is_decided(mean - resolution(comparison), mean + resolution(comparison))
    if is_futile and comparison.rounds >= p.FUTILITY_ROUNDS and not run.resumed:
        return True
    if plan.precision and high - low > 2 * math.log1p(plan.precision):
        return False
    return is_decided(low, high)


def resolution(comparison: Comparison) -> float:
    """Return half the width of the interval that the most rounds would give, as a log."""
    assert comparison.low and comparison.high
    return (
        math.log(comparison.high / comparison.low)
        / 2
        * math.sqrt(comparison.rounds / p.MOST_ROUNDS)
    )
