"""The gate's checks: one for each build and case, and one for each fault of the whole run."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from torchmatrix.analysis.costs import LEAST_OWN_MEMORY
from torchmatrix.analysis.coverage import unseen_in
from torchmatrix.model.comparison import Cell, Check, Comparison, Cost, State
from torchmatrix.model.devices import GPU, is_on_gpu
from torchmatrix.model.run import BuildRecord, CaseRecord, Gate, Run

WHOLE_RUN = "the run"
_LEAST_PEAK = 200e6  # Builds differ by this many bytes in their libraries alone.


def checks(
    run: Run,
    cells: Sequence[Cell],
    comparisons: Sequence[Comparison],
    costs: Sequence[Cost],
    too_busy: Collection[str],
) -> Iterator[Check]:
    gate, cases = run.plan.gate or Gate(), {case.name: case for case in run.cases}
    builds = {build.name: build for build in run.builds}
    by_key = {(cell.build, cell.case): cell for cell in cells}
    compared = {(comparison.build, comparison.case): comparison for comparison in comparisons}
    memory = defaultdict(list)
    for cost in costs:
        if cost.what in ("memory", "GPU memory"):
            memory[cost.build, cost.case].append(cost)
    tails = {(cost.build, cost.case): cost for cost in costs if cost.what == "p99"}
    for build in run.builds:
        if build.failure:
            reason, is_baseline = (
                build.failure.splitlines()[0],
                build.name in run.baselines.values(),
            )
            yield Check(
                build.name, "build", "tripped", reason, "unseen" if is_baseline else "fault"
            )
    for key, cell in by_key.items():
        comparison, case = compared.get(key), cases[cell.case]
        baseline = by_key.get((run.baselines[case.device], cell.case))
        if cell.outcome and runs_on_the_other_device(case, run, cells):
            yield Check(*key, "skipped", cell.outcome.reason)
        elif cell.outcome:
            yield replace(_of_outcome(cell, baseline, builds[cell.build], case), aspect="errors")
        elif cell.agreement and cell.agreement.disqualifies:
            has_no_reference = cell is baseline and cell.agreement.kind == "nan"
            wrong = Check(*key, "tripped", cell.agreement.reason, "fault", aspect="results")
            yield replace(wrong, cause="unseen") if has_no_reference else wrong
        elif baseline and cell is not baseline and not baseline.outcome:
            parts = []
            if comparison and run.plan.question != "results":
                of_memory = [check for cost in memory[key] if (check := _own_memory(cost, gate))]
                of_memory += _peak_memory(cell, baseline, gate)
                threshold = gate.threshold_of(case.workload)
                doubt = (
                    _doubt(comparison, threshold, case.name in too_busy) if run.upgrade else None
                )
                of_speed = [doubt or _speed(comparison, threshold, gate)]
                if gate.p99 and case.kind != "command":
                    of_speed.append(_p99(comparison, tails.get(key), gate.p99, gate))
                parts += [replace(check, aspect="memory") for check in of_memory]
                parts += [replace(check, aspect="speed") for check in of_speed]
            is_compared = comparison or (case.kind == "tests" and cell.agreement)
            if unseen := unseen_in(run, case, cell, baseline) if is_compared else "it was not run":
                parts.append(Check(*key, "tripped", unseen, "unseen", aspect="results"))
            yield _worst(parts or [Check(*key, "passed", _passed_untimed(case))])
    yield from _of_the_run(run, cells, comparisons)


def _of_outcome(cell: Cell, baseline: Cell | None, build: BuildRecord, case: CaseRecord) -> Check:
    assert cell.outcome
    key, reason = (cell.build, cell.case), cell.outcome.reason
    if cell.outcome.kind != "skipped":
        has_no_reference = not baseline or baseline.outcome
        is_unseen = has_no_reference or cell.outcome.blames_isolation == "surely"
        return Check(*key, "tripped", reason, "unseen" if is_unseen else "fault")
    if baseline and is_lost(cell, baseline, build, case):
        return Check(*key, "tripped", f"it runs only in {baseline.build}: {reason}", "fault")
    if cell is baseline and case.kind != "built-in" and not _lacks_gpu(build, case):
        return Check(*key, "tripped", f"the baseline skips it: {reason}", "unseen")
    return Check(*key, "skipped", reason)


def _of_the_run(
    run: Run, cells: Sequence[Cell], comparisons: Sequence[Comparison]
) -> Iterator[Check]:
    def unseen(subject: str, reason: str) -> Check:
        return Check(WHOLE_RUN, subject, "tripped", reason, "unseen")

    for reason in run.upgrade.unseen if run.upgrade else ():
        yield unseen("the change", reason)
    if run.gpu_problems:
        baseline = [build for build in run.builds if build.name == run.baselines.get(GPU)]
        has_gpu = baseline and not baseline[0].gpu_problem
        check = unseen("GPU", "; ".join(run.gpu_problems))
        yield replace(check, cause="fault") if has_gpu else check
    if run.shards and run.shards.missing:
        missing = ", ".join(f"{index}/{run.shards.count}" for index in run.shards.missing)
        yield unseen("shards", f"missing: {missing}")
    if run.lacks_output_check:
        yield unseen("outputs", "their check was lost with the first round")
    if not (
        comparisons or any(cell.agreement and cell.agreement.stage == "tests" for cell in cells)
    ):
        yield unseen("comparisons", "nothing was compared with a baseline")
    elif (
        comparisons
        and all(comparison.low is None for comparison in comparisons)
        and not run.upgrade
    ):
        reason = "no case has enough rounds for an interval; add some with --resume"
        yield Check(WHOLE_RUN, "comparisons", "tripped", reason, "rounds")


def runs_on_the_other_device(case: CaseRecord, run: Run, cells: Sequence[Cell]) -> bool:
    """Return whether every build skips this case for its device, and the program has another."""

    def is_refused(name: str) -> bool:
        outcomes = [cell.outcome for cell in cells if cell.case == name]
        return all(outcome and outcome.is_wrong_device for outcome in outcomes)

    same_program = (candidate for candidate in run.cases if candidate.program == case.program)
    return is_refused(case.name) and not all(is_refused(sibling.name) for sibling in same_program)


def is_lost(cell: Cell, baseline: Cell, build: BuildRecord, case: CaseRecord) -> bool:
    """Return whether a build skips a case that its baseline runs, though it was meant to run it."""
    has_run = baseline.timing or (case.kind == "tests" and not baseline.outcome)
    if not (cell.outcome and cell.outcome.kind == "skipped" and has_run):
        return False
    return build.frontend == "python" and not _lacks_gpu(build, case)


def _lacks_gpu(build: BuildRecord, case: CaseRecord) -> bool:
    """Return whether the case needs a GPU that the build cannot use, which has its own check."""
    return is_on_gpu(case) and bool(build.gpu_problem)


def _worst(parts: Sequence[Check]) -> Check:
    """Return one check for them all, with the reasons of those that are as bad as the worst."""
    state = max((check.state for check in parts), key=("passed", "unsure", "tripped").index)
    worst = [check for check in parts if check.state == state]
    worst.sort(key=lambda check: check.cause == "unseen")  # A fault counts for more than a doubt.
    reason = ". Also: ".join(check.reason for check in worst)
    check = replace(worst[0], reason=reason, parts=tuple(parts))
    return replace(check, cause=check.cause or "fault") if state == "tripped" else check


def _passed_untimed(case: CaseRecord) -> str:
    return "no test newly fails" if case.kind == "tests" else "its results agree"


def _doubt(comparison: Comparison, threshold: float, is_too_busy: bool) -> Check | None:
    """Return a check if an upgrade's speed is undecided in a way that no gate may let pass."""
    limit = 1 / (1 + threshold)
    if comparison.low and comparison.high and not comparison.low < limit <= comparison.high:
        return None
    if is_too_busy:
        reason = "the machine was too busy with other programs to tell its speed"
    elif comparison.speedup < limit:
        reason = (
            f"it seems to take {1 / comparison.speedup - 1:.0%} longer, which is beyond the "
            f"limit of {threshold * 100:g}%, but that is not established"
        )
    else:
        return None
    return Check(comparison.build, comparison.case, "tripped", reason, "unseen", needs_rounds=True)


def _speed(comparison: Comparison, threshold: float, gate: Gate, what: str = "it") -> Check:
    key, limit = (comparison.build, comparison.case), 1 / (1 + threshold)
    figure = f"{what} takes {1 / comparison.speedup:,.2f}× as long as in {comparison.baseline}"
    span = "from too few rounds for an interval"
    if comparison.low and comparison.high:
        span = f"{1 / comparison.high:,.2f} to {1 / comparison.low:,.2f}"
    reason = f"{figure} ({span}), and the limit is {1 + threshold:g}×"
    if (
        comparison.low is None
        or comparison.high is None
        or comparison.low < limit <= comparison.high
    ):
        state: State = "tripped" if gate.unsure == "fail" else "unsure"
        return Check(*key, state, f"unsure: {reason}", is_undecided=True)
    return Check(*key, "tripped" if comparison.high < limit else "passed", reason)


def _p99(comparison: Comparison, tail: Cost | None, threshold: float, gate: Gate) -> Check:
    """Judge the slowest steps by the same rule as the mean."""
    if tail is None:
        reason = "p99 needs 100 timed steps; add some with --resume"
        return Check(comparison.build, comparison.case, "tripped", reason, "unseen")
    low, high = (1 / end if end else None for end in (tail.high, tail.low))
    slowest = replace(comparison, speedup=1 / tail.ratio, low=low, high=high)
    return _speed(slowest, threshold, gate, what="at p99 it")


def _own_memory(cost: Cost, gate: Gate) -> Check | None:
    limit = 1 + gate.memory
    if cost.ratio <= limit or cost.value - cost.baseline_value < LEAST_OWN_MEMORY:
        return None
    what = "the workload's own memory" if cost.what == "memory" else cost.what
    reason = (
        f"{what} is {cost.value / 1e6:,.0f} MB against {cost.baseline_value / 1e6:,.0f} MB in "
        f"{cost.baseline}; the limit is {gate.memory * 100:+g}%"
    )
    if cost.low is not None and cost.low <= limit and gate.unsure == "pass":
        return Check(cost.build, cost.case or "", "unsure", f"unsure: {reason}")
    return Check(cost.build, cost.case or "", "tripped", reason)


def _peak_memory(ours: Cell, theirs: Cell, gate: Gate) -> Iterator[Check]:
    assert ours.timing and theirs.timing
    for what, used, usual in (
        ("memory", ours.timing.peak_memory, theirs.timing.peak_memory),
        ("GPU memory", ours.timing.peak_gpu_memory, theirs.timing.peak_gpu_memory),
    ):
        if used and usual and used - usual > max(usual * gate.memory, _LEAST_PEAK):
            reason = (
                f"{used / 1e6:,.0f} MB of {what} against {usual / 1e6:,.0f} MB in {theirs.build}; "
                f"the limit is {gate.memory * 100:+g}%"
            )
            yield Check(ours.build, ours.case, "tripped", reason)
