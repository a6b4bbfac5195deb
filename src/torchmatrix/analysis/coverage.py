"""What a run has not seen of a program, and so cannot vouch for."""

from torchmatrix.model.comparison import Cell
from torchmatrix.model.run import CaseRecord, Run


def is_script(cell: Cell) -> bool:
    """Return whether the cell was timed as a script. Only a script has an end."""
    return bool(cell.timing and cell.timing.work.step)


def unseen_in(run: Run, case: CaseRecord, cell: Cell, baseline: Cell) -> str | None:
    """Return why a part of the program went unseen, or None if nothing did.

    `cell` must not have failed, and `baseline` is the cell that it is compared with.
    """
    if cell.agreement and cell.agreement.is_unseen:
        return cell.agreement.reason
    if case.kind != "own" or not (is_script(cell) or run.plan.full_seconds):
        return None
    if not (full := cell.covered("full run")):
        return "only its first steps were run"
    if full.ending == "error":
        return f"it fails in every build: {full.reason}"
    if case.steps and not full.is_complete:
        return (
            f"it was stopped after {full.steps:,} of its {case.steps:,} steps, for want of memory"
        )
    if not is_script(cell) or (has_reached_end(cell) and has_reached_end(baseline)):
        return None
    reason = f"it had not ended after {full.steps:,} steps"
    if not (shortened := cell.covered("shortened run") or baseline.covered("shortened run")):
        return f"{reason}, and it has no DataLoader to shorten"
    if shortened.reason:
        return f"{reason}, and with shortened loaders the baseline fails: {shortened.reason}"
    return f"{reason}, nor in time with shortened loaders"


def has_reached_end(cell: Cell) -> bool:
    return any(coverage.is_complete for coverage in cell.coverage)
