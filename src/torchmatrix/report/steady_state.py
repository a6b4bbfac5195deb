"""Findings about what a verdict's steady state leaves out: the start, memory and the allocator."""

from collections.abc import Iterator

from torchmatrix.analysis.checks import LEAST_OWN_MEMORY
from torchmatrix.model.comparison import Analysis, Cell, Cost, Timing
from torchmatrix.model.preloads import STEADY_ALLOCATOR
from torchmatrix.model.run import Run
from torchmatrix.report.figures import MISSING, duration, factor, size
from torchmatrix.report.page import Table

_NOTABLE_MEMORY = 1.25
_FEW_STEPS = 25
_ORDER = ("memory", "GPU memory", "first call", "import")
_STEADY_LINES = ("MALLOC_MMAP_MAX_", "MALLOC_TRIM_THRESHOLD_")


def is_notable_memory(cost: Cost) -> bool:
    is_decided = cost.verdict in ("lower", "higher") or cost.low is None
    is_large = max(cost.ratio, 1 / cost.ratio) > _NOTABLE_MEMORY
    is_large &= abs(cost.value - cost.baseline_value) > LEAST_OWN_MEMORY
    return cost.what in ("memory", "GPU memory") and is_decided and is_large


def memory_findings(_run: Run, analysis: Analysis) -> Iterator[str]:
    for cost in analysis.costs:
        if is_notable_memory(cost):
            apart = ", apart from the imports" if cost.what == "memory" else ""
            # The allocator's luck differs from one process to the next.
            doubt = " There are too few rounds to rule out chance." if cost.low is None else ""
            yield (
                f"{cost.build} needs {factor(cost.ratio)}× the {cost.what} of {cost.baseline} on "
                f"{cost.case}: {_shown(cost, cost.value)} against "
                f"{_shown(cost, cost.baseline_value)}{apart}.{doubt}"
            )


def course_findings(_run: Run, analysis: Analysis) -> Iterator[str]:
    timed = [(cell, cell.timing) for cell in analysis.cells if cell.timing]
    for cell, timing in timed:
        yield from _changes(cell, timing)
    ran_out = {cell.case: timing for cell, timing in timed if timing.course.failure}
    for case, timing in ran_out.items():
        yield (
            f"{case} fails in every build after about {timing.steps_seen:,} steps "
            f"({timing.course.failure}). The verdicts are about the steps before that."
        )
    judged = {found.case for found in analysis.comparisons if found.verdict != "unsure"}
    for case, steps in {cell.case: timing.steps_seen for cell, timing in timed}.items():
        if case in judged and steps and steps < _FEW_STEPS:
            yield (
                f"No process took more than {steps} steps of {case}, so a later change of speed "
                "would be missed. A larger --budget watches for longer."
            )


def _changes(cell: Cell, timing: Timing) -> Iterator[str]:
    course = timing.course
    if course.slowing:
        yield (
            f"{cell.build} keeps slowing on {cell.case}: after {timing.steps_seen:,} steps, one "
            f"takes {factor(course.slowing)}× as long as at first. A longer program will be slower "
            "than the verdict says."
        )
    elif course.early_factor > 1:
        yield (
            f"{cell.build} has a slow start on {cell.case}: its first {course.early_steps:,} steps "
            f"or so take {factor(course.early_factor)}× as long. The verdict is about later ones."
        )
    elif course.early_factor < 1:
        yield (
            f"{cell.build} slows down on {cell.case} after about {course.early_steps:,} steps, to "
            f"{factor(1 / course.early_factor)}× the time. The verdict is about the later steps."
        )


def allocator_findings(_run: Run, analysis: Analysis) -> Iterator[str]:
    gains = [
        f"{cell.build} about {factor(cell.timing.steady_gain)}× as fast on {cell.case}"
        for cell in analysis.cells
        if cell.timing and cell.timing.steady_gain
    ]
    if gains:
        lines = " and ".join(f"{name}={STEADY_ALLOCATOR[name]}" for name in _STEADY_LINES)
        yield (
            f"The steady allocator, which keeps freed memory, would make {'; '.join(gains)}. "
            f"It can raise the peak memory. To use it, set {lines}."
        )


def costs_table(analysis: Analysis) -> Table:
    rows = [
        (
            "own memory" if cost.what == "memory" else cost.what,
            cost.case or "",
            cost.build,
            _shown(cost, cost.value),
            _shown(cost, cost.baseline_value),
            f"{factor(cost.ratio)}×",
            f"{factor(cost.low)} to {factor(cost.high)}" if cost.low and cost.high else MISSING,
            cost.verdict,
        )
        for cost in sorted(analysis.costs, key=lambda cost: _ORDER.index(cost.what))
    ]
    figures = ("In the build", "In the baseline", "Ratio")
    return Table(("What", "Case", "Build", *figures, "Interval", "Verdict"), rows, figures).filled()


def _shown(cost: Cost, value: float) -> str:
    return size(round(value)) if "memory" in cost.what else duration(value)
