"""The gate's checks: one for each build and case, and one for each fault of the whole run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchmatrix.analysis.costs import LEAST_OWN_MEMORY
from torchmatrix.model.comparison import Cell, Check, Comparison, Cost, State
from torchmatrix.model.run import BuildRecord, CaseRecord, Gate, Run

WHOLE_RUN = "the run"
_LEAST_PEAK = 200e6  # builds differ by this much in their libraries alone


def checks(
    run: Run, cells: Sequence[Cell], comparisons: Sequence[Comparison], costs: Sequence[Cost]
) -> Iterator[Check]:
    gate, cases = run.plan.gate or Gate(), {case.name: case for case in run.cases}
    builds = {build.name: build for build in run.builds}
    by_key = {(cell.build, cell.case): cell for cell in cells}
    compared = {(found.build, found.case): found for found in comparisons}
    memory = defaultdict(list)
    for cost in costs:
        if cost.what in ("memory", "GPU memory"):
            memory[cost.build, cost.case].append(cost)
    for build in run.builds:
        if build.failure:
            yield Check(build.name, "build", "tripped", build.failure.splitlines()[0])
    for key, cell in by_key.items():
        found, case = compared.get(key), cases[cell.case]
        baseline = by_key.get((run.baselines[case.device], cell.case))
        if cell.outcome and cell.outcome.kind != "skipped":
            yield Check(*key, "tripped", cell.outcome.reason)
        elif cell.outcome and baseline and is_lost(cell, baseline, builds[cell.build], case):
            yield Check(*key, "tripped", f"it runs only in {baseline.build}: {cell.outcome.reason}")
        elif cell.outcome:
            yield Check(*key, "skipped", cell.outcome.reason)
        elif cell.agreement and cell.agreement.disqualifies:
            yield Check(
                *key, "tripped", f"outputs: {cell.agreement.kind} ({cell.agreement.reason})"
            )
        elif found and baseline:
            own = [check for cost in memory[key] if (check := _own_memory(cost, gate))]
            speed = _speed(found, gate.threshold_of(case.workload), gate)
            yield _worst([*own, *_peak_memory(cell, baseline, gate), speed])
    if run.gpu_problems:
        yield Check(WHOLE_RUN, "GPU", "tripped", "; ".join(run.gpu_problems))
    if run.shards and run.shards.missing:
        missing = ", ".join(f"{index}/{run.shards.count}" for index in run.shards.missing)
        yield Check(WHOLE_RUN, "shards", "tripped", f"missing: {missing}")
    if run.lacks_output_check:
        yield Check(WHOLE_RUN, "outputs", "tripped", "their check was lost with the first round")
    if not comparisons:
        yield Check(WHOLE_RUN, "comparisons", "tripped", "nothing was compared with a baseline")
    elif all(found.low is None for found in comparisons):
        reason = "no case has enough rounds for an interval; add some with `bench --resume`"
        yield Check(WHOLE_RUN, "comparisons", "tripped", reason)


def is_lost(cell: Cell, baseline: Cell, build: BuildRecord, case: CaseRecord) -> bool:
    """Whether a build skips a case that its baseline runs, and was meant to run it."""
    if not (cell.outcome and cell.outcome.kind == "skipped" and baseline.timing):
        return False
    lacks_gpu = case.device == "cuda" and build.gpu_problem  # which has a check of its own
    return build.frontend == "python" and not lacks_gpu


def _worst(found: Sequence[Check]) -> Check:
    """With the reasons of all that are as bad."""
    state = max((check.state for check in found), key=("passed", "unsure", "tripped").index)
    reasons = [check.reason for check in found if check.state == state]
    return replace(found[0], state=state, reason=". Also: ".join(reasons))


def _speed(found: Comparison, threshold: float, gate: Gate) -> Check:
    key, limit = (found.build, found.case), 1 / (1 + threshold)
    allowed = f"the threshold is {threshold * 100:+g}%"
    change = f"{1 / found.speedup - 1:+.1%} time against {found.baseline}"
    doubt: State = "tripped" if gate.unsure == "fail" else "unsure"
    if found.low is None or found.high is None:
        reason = f"unsure: {change}, from too few rounds for an interval; {allowed}"
        return Check(*key, doubt, reason)
    reason = f"{change} ({1 / found.high - 1:+.1%} to {1 / found.low - 1:+.1%}); {allowed}"
    if found.low < limit <= found.high:
        return Check(*key, doubt, f"unsure: {reason}")
    return Check(*key, "tripped" if found.high < limit else "passed", reason)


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
