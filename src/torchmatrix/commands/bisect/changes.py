"""For bisection: what changed between two builds, and which side of that a third is on.

In each run the first build is the good end, and the second is the one in question.
"""

import math
from collections.abc import Iterator, Sequence

from torchmatrix.analysis.costs import LEAST_OWN_MEMORY, MARGINS, figures_of
from torchmatrix.analysis.verdicts import analyse
from torchmatrix.commands.bisect.state import BisectStep, Change
from torchmatrix.method.estimate import compare, estimate, log_ratios
from torchmatrix.method.stopping import spent
from torchmatrix.method.times import Times
from torchmatrix.model.comparison import Cell, Comparison, decided
from torchmatrix.model.run import Run
from torchmatrix.report.figures import size

# A change in the first call is preferred only if it is this many times the change in the steady
# state.
_COLD_START = 3


def first_calls(run: Run) -> Sequence[Comparison]:
    """Compare the first calls as speedups, sharing the error budget among the cases and rounds."""
    times, comparisons = Times(run), []
    good, candidate = (build.name for build in run.builds)
    for case in (case.name for case in run.cases):
        figures = (figures_of(times, (build, case), "first call") for build in (candidate, good))
        if ratios := log_ratios(*figures):
            alpha = spent(run, run.plan.error / len(run.cases), times.last_round(case))
            comparisons.append(
                compare(candidate, good, case, estimate(ratios), alpha, MARGINS["first call"])
            )
    return comparisons


def change_in(run: Run, metric: str | None) -> Change | None:
    """Return what has changed between the run's two builds, or None if nothing has.

    Without a `metric`, prefer a failure, then the outputs, then the clearer of the two times, and
    then memory.
    """
    analysis = analyse(run)
    pairs = list(zip(analysis.cells[::2], analysis.cells[1::2], strict=True))
    leading = [
        Change(good.case, "failure", failure=_failure(bad))
        for good, bad in pairs
        if _failure(good) != _failure(bad) and (_has_run(good) or _has_run(bad))
    ]
    leading += [Change(good.case, "output") for good, bad in pairs if _outputs_differ(good, bad)]
    steady_speedups = {comparison.case: comparison.speedup for comparison in analysis.comparisons}
    warm = [
        Change(comparison.case, "time", comparison.speedup)
        for comparison in decided(analysis.comparisons)
    ]
    decided_first_calls = decided(first_calls(run))
    cold = [
        Change(comparison.case, "first-call", comparison.speedup)
        for comparison in decided_first_calls
    ]
    leading += [
        change
        for change in cold
        if abs(math.log(change.speedup)) > _size(steady_speedups[change.case], _COLD_START)
    ]
    # Memory shows in the first round, but a change of time gets its rounds first.
    may_be_memory = metric == "memory" or len(run.rounds) > 1
    memory = (
        [change for pair in pairs for change in _changes_of_memory(*pair)] if may_be_memory else []
    )
    return next(
        (change for change in (*leading, *warm, *cold, *memory) if metric in (None, change.metric)),
        None,
    )


def _peaks(good: Cell, candidate: Cell, *, on_gpu: bool) -> tuple[int, int]:
    """Return the peak memory of the good cell and of the candidate.

    Both have taken the same steps, so a leak has had the same time to show.
    """
    timings = good.timing, candidate.timing
    before, after = (
        (timing.peak_gpu_memory if on_gpu else timing.peak_memory) if timing else 0
        for timing in timings
    )
    return before or 0, after or 0


def _changes_of_memory(good: Cell, bad: Cell) -> Iterator[Change]:
    for on_gpu in (True, False):
        before, after = _peaks(good, bad, on_gpu=on_gpu)
        least = max(LEAST_OWN_MEMORY, MARGINS["memory"] * min(before, after))
        if before and after and abs(after - before) > least:
            yield Change(good.case, "memory", growth=after - before, is_on_gpu=on_gpu)


def _step_by_memory(good: Cell, candidate: Cell, change: Change) -> BisectStep:
    before, after = _peaks(good, candidate, on_gpu=change.is_on_gpu)
    whole = abs(change.growth)
    # This is the same rule as for time in `step_of`.
    bar = min(whole / 2, max(whole / 4, LEAST_OWN_MEMORY))
    has_changed = math.copysign(1, change.growth) * (after - before) > bar
    note = f"a peak of {size(after)}, against {size(before)}"
    return BisectStep(candidate.build, "changed" if has_changed else "unchanged", note)


def _size(speedup: float, factor: float = 1) -> float:
    return abs(math.log(speedup)) + math.log(factor)


def _has_run(cell: Cell) -> bool:
    return bool(cell.timing or cell.covered("tests"))


def _failure(cell: Cell) -> str | None:
    return cell.outcome.kind if cell.outcome and cell.outcome.kind != "skipped" else None


def _outputs_differ(*cells: Cell) -> bool:
    kinds = [
        cell.agreement.kind for cell in cells if cell.agreement and cell.agreement.disqualifies
    ]
    return bool(kinds) and kinds != ["nan", "nan"]


def error_type(run: Run, case: str) -> str:
    """Return the class of the exception with which the second build fails, if it raises one."""
    outcome = Times(run).outcomes.get((run.builds[1].name, case))
    return outcome.error_type if outcome else ""


def step_of(run: Run, change: Change) -> BisectStep:
    """Return which side of the change the run's second build is on.

    The step also counts as skipped while more rounds could still tell, and then it has a
    comparison.
    """
    analysis = analyse(run)
    good, candidate = (cell for cell in analysis.cells if cell.case == change.case)
    name, problem = candidate.build, candidate.outcome or good.outcome
    if change.metric == "failure":
        note = candidate.outcome.reason if candidate.outcome else "it runs"
        was_tried = _has_run(candidate) or _failure(candidate)
        if change.error and _failure(candidate) and error_type(run, change.case) != change.error:
            return BisectStep(name, "skipped", f"another failure: {note}")
        if was_tried and _failure(candidate) in (change.failure, _failure(good)):
            return BisectStep(
                name, "changed" if _failure(candidate) == change.failure else "unchanged", note
            )
    if problem:
        return BisectStep(name, "skipped", problem.reason)
    if change.metric == "output":
        if _outputs_differ(good, candidate):
            return BisectStep(name, "changed", "other outputs")
        if candidate.agreement and candidate.agreement.kind in ("agree", "nan"):
            return BisectStep(name, "unchanged", "outputs agree")
        return BisectStep(name, "skipped", "not comparable")
    if change.metric == "memory":
        return _step_by_memory(good, candidate, change)
    is_cold = change.metric == "first-call"
    compared = first_calls(run) if is_cold else analysis.comparisons
    [comparison] = [entry for entry in compared if entry.case == change.case]
    margin = MARGINS["first call"] if is_cold else run.plan.margin
    if comparison.low is not None and comparison.high is not None:
        # A quarter of the change counts as changed, so that the first of several steps is found.
        whole = _size(change.speedup)
        bar = min(whole / 2, max(whole / 4, math.log1p(margin)))
        towards = math.copysign(1, math.log(change.speedup))
        low, high = sorted(towards * math.log(end) for end in (comparison.low, comparison.high))
        if low > bar or high < bar:
            return BisectStep(name, "changed" if low > bar else "unchanged", comparison=comparison)
    return BisectStep(name, "skipped", "unsure within the budget", comparison)
