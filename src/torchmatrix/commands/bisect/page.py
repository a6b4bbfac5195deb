"""What `bisect` prints."""

from collections.abc import Sequence
from dataclasses import replace

from torchmatrix.commands.bisect.state import BisectStep, Change, StageResult
from torchmatrix.report.figures import factor, interval, size
from torchmatrix.report.page import Block, Heading, Table, section


def bisection(
    steps: Sequence[BisectStep], stages: Sequence[StageResult], stopped: str
) -> list[Block]:
    rows = [
        (step.point, step.side, *_figures(step), step.note.partition("\n")[0]) for step in steps
    ]
    table = Table(("Point", "Result", "Speedup", "Interval", "Note"), rows, ("Speedup",)).filled()
    conclusion = " ".join(filter(None, [*map(_sentence, stages), stopped]))
    candidates = section("Each candidate against the good end", table)
    return [*candidates, Heading("Conclusion"), conclusion]


def _figures(step: BisectStep) -> tuple[str, str]:
    comparison = step.comparison
    return (f"{factor(comparison.speedup)}×", interval(comparison)) if comparison else ("", "")


def what_happened(change: Change) -> str:
    if change.metric == "output":
        return f"{change.case} gave other outputs"
    if change.metric == "failure":
        return f"{change.case} {'began to fail' if change.failure else 'stopped failing'}"
    if change.metric == "memory":
        amount = f"{size(abs(change.growth))} {'more' if change.growth > 0 else 'less'}"
        return (
            f"{change.case} began to need {amount} {'GPU memory' if change.is_on_gpu else 'memory'}"
        )
    ratio = change.speedup
    times = f"{factor(max(ratio, 1 / ratio))}× {'faster' if ratio > 1 else 'slower'}"
    where = " in its first call" if change.metric == "first-call" else ""
    return f"{change.case} became about {times}{where}"


def _sentence(stage: StageResult) -> str:
    before, after, change = stage.last_unchanged, stage.first_changed, stage.change
    if after.comparison:
        ratio = after.comparison.speedup / (before.comparison.speedup if before.comparison else 1)
        change = replace(change, speedup=ratio)
    what = what_happened(change)
    if stage.skipped:
        return (
            f"{what} after {before.point} and by {after.point}. That is a range, "
            f"since there is no result for {', '.join(stage.skipped)}."
        )
    return f"{what} in {after.point}, the first {stage.kind} after {before.point}."
