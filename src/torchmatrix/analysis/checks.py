"""The gate's checks: one for each build and case, and one for each fault of the whole run."""

from collections.abc import Iterator, Sequence

from torchmatrix.model.comparison import Cell, Check, Comparison, State
from torchmatrix.model.run import Gate, Run

WHOLE_RUN = "the run"
_LEAST_MEMORY = 200e6  # builds differ by this much in their libraries alone


def checks(run: Run, cells: Sequence[Cell], comparisons: Sequence[Comparison]) -> Iterator[Check]:
    gate, cases = run.plan.gate or Gate(), {case.name: case for case in run.cases}
    by_key = {(cell.build, cell.case): cell for cell in cells}
    compared = {(found.build, found.case): found for found in comparisons}
    for build in run.builds:
        if build.failure:
            yield Check(build.name, "build", "tripped", build.failure.splitlines()[0])
    for key, cell in by_key.items():
        found = compared.get(key)
        if cell.outcome:
            is_skipped = cell.outcome.kind == "skipped"
            yield Check(*key, "skipped" if is_skipped else "tripped", cell.outcome.reason)
        elif cell.agreement and cell.agreement.disqualifies:
            yield Check(
                *key, "tripped", f"outputs: {cell.agreement.kind} ({cell.agreement.reason})"
            )
        elif found and (excess := _memory(cell, by_key[found.baseline, cell.case], gate)):
            yield Check(*key, "tripped", excess)
        elif found:
            yield _speed(found, gate.threshold_of(cases[cell.case].workload), gate)
    if run.gpu_problems:
        yield Check(WHOLE_RUN, "GPU", "tripped", "; ".join(run.gpu_problems))
    if run.shards and run.shards.missing:
        missing = ", ".join(f"{index}/{run.shards.count}" for index in run.shards.missing)
        yield Check(WHOLE_RUN, "shards", "tripped", f"missing: {missing}")
    if not comparisons:
        yield Check(WHOLE_RUN, "comparisons", "tripped", "nothing was compared with a baseline")


def is_gate_undecided(found: Comparison, workload: str, gate: Gate) -> bool:
    """Whether more rounds could change what the gate does with it."""
    limit = 1 / (1 + gate.threshold_of(workload))
    straddles = found.low is not None and found.high is not None and found.low < limit <= found.high
    return straddles and (found.speedup < limit or gate.unsure == "fail")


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


def _memory(ours: Cell, theirs: Cell, gate: Gate) -> str | None:
    assert ours.timing and theirs.timing
    for what, used, usual in (
        ("memory", ours.timing.peak_memory, theirs.timing.peak_memory),
        ("GPU memory", ours.timing.peak_gpu_memory, theirs.timing.peak_gpu_memory),
    ):
        if used and usual and used - usual > max(usual * gate.memory, _LEAST_MEMORY):
            return (
                f"{used / 1e6:,.0f} MB of {what} against {usual / 1e6:,.0f} MB in {theirs.build}; "
                f"the limit is {gate.memory * 100:+g}%"
            )
    return None
