"""Findings of what a verdict's steady state leaves out: the start, memory, and what was timed."""

from collections import defaultdict
from collections.abc import Iterator

from torchmatrix.analysis.costs import is_notable_memory
from torchmatrix.analysis.coverage import has_reached_end, is_script
from torchmatrix.method.parameters import MANY_FAULTS
from torchmatrix.model.comparison import Analysis
from torchmatrix.model.finding import Finding, Kind, finding
from torchmatrix.model.run import Run

_FEW_STEPS = 25
_SLOW_FIRST_CALL = 3  # A first call is slow if it takes this many times the other build's.
_LONG_TAIL = 1.25
_WHOLE_PROCESS = "runs"  # the unit of a command's work


def memory(_run: Run, analysis: Analysis) -> Iterator[Finding]:
    for cost in filter(is_notable_memory, analysis.costs):
        kind = Kind.MEMORY if cost.low else Kind.MEMORY_SO_FAR
        yield finding(kind, cost.build, cost.case, cost=cost)


def tails(_run: Run, analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding wherever the slowest steps have lost much more time than the mean shows."""
    speedups = {
        (comparison.build, comparison.case): comparison.speedup
        for comparison in analysis.comparisons
    }
    for cost in analysis.costs:
        mean = 1 / speedups.get((cost.build, cost.case or ""), 1)
        if cost.what == "p99" and (cost.low or 0) > _LONG_TAIL * max(mean, 1):
            yield finding(Kind.LATENCY, cost.build, cost.case, cost=cost)


def courses(_run: Run, analysis: Analysis) -> Iterator[Finding]:
    timed = [(cell, cell.timing) for cell in analysis.cells if cell.timing]
    for cell, timing in timed:
        course, place = timing.course, (cell.build, cell.case)
        if any(whole.case == cell.case for whole in analysis.wholes):
            continue  # The case was timed as a whole, so its verdict covers all the steps.
        if timing.steps_seen is None:
            continue  # Each step was a new process, so only the machine can have changed.
        if course.slowing:
            kind = Kind.KEEPS_SLOWING if course.slowing > 1 else Kind.KEEPS_GAINING
            yield finding(kind, *place, steps=timing.steps_seen, factor=course.slowing)
        elif course.early_factor != 1:
            kind = Kind.SLOW_START if course.early_factor > 1 else Kind.SLOWS_DOWN
            factor = max(course.early_factor, 1 / course.early_factor)
            yield finding(kind, *place, steps=course.early_steps, factor=factor)
    for whole in analysis.wholes:
        yield finding(Kind.UNLIKE_THE_WHOLE, case=whole.case, whole=whole)
    unended = {cell.case for cell, _ in timed if is_script(cell) and not has_reached_end(cell)}
    unended -= {check.case for check in analysis.checks if check.cause == "fault"}
    judged = {
        comparison.case for comparison in analysis.comparisons if comparison.verdict != "unsure"
    }
    for case, (cell, timing) in {pair[0].case: pair for pair in timed}.items():
        steps = timing.steps_seen
        if timing.course.failure:
            yield finding(Kind.RUNS_OUT, case=case, steps=steps, reason=timing.course.failure)
        elif case in unended and cell.covered("full run"):
            yield finding(Kind.END_NOT_REACHED, case=case, steps=steps)
        elif case in judged and steps and steps < _FEW_STEPS and not has_reached_end(cell):
            yield finding(Kind.FEW_STEPS, case=case, steps=steps)


def first_calls(_run: Run, analysis: Analysis) -> Iterator[Finding]:
    first_seconds = {
        (cell.build, cell.case): cell.timing.first_call for cell in analysis.cells if cell.timing
    }
    for comparison in analysis.comparisons:
        (quick, quick_build), (slow, slow_build) = sorted(
            (first_seconds[name, comparison.case], name)
            for name in (comparison.build, comparison.baseline)
        )
        # A step that is slow every time is a verdict and not a finding.
        steady = comparison.speedup if slow_build == comparison.baseline else 1 / comparison.speedup
        # In the first round or two a cold disk can add a second, which the median later drops.
        least_seconds = 0.25 if comparison.rounds >= 3 else 5
        if slow > _SLOW_FIRST_CALL * quick * max(steady, 1) and slow - quick > least_seconds:
            facts = {"seconds": slow, "other": quick_build, "other_seconds": quick}
            yield finding(Kind.SLOW_FIRST_CALL, slow_build, comparison.case, **facts)


def page_faults(run: Run, analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding for the cells with many page faults that a steady allocator may help.

    Commands are left out, since a new process has to fault its pages in, whatever its allocator.
    """
    may_gain = {build.name for build in run.builds if build.may_gain_by_steady}
    cases = {case.name for case in run.cases if case.kind != "command"}
    cells = [
        f"{cell.build} on {cell.case}"
        for cell in analysis.cells
        if cell.build in may_gain and cell.case in cases
        if cell.timing and cell.timing.faults > MANY_FAULTS * cell.timing.seconds
    ]
    if cells:
        yield finding(Kind.PAGE_FAULTS, cells=cells)


def scripts(run: Run, analysis: Analysis) -> Iterator[Finding]:
    checked = {cell.case for cell in analysis.cells if cell.agreement}
    stepless = {case.name for case in run.cases if case.is_stepless}
    for case in (case.name for case in run.cases):
        timed = {
            cell.build: cell.timing for cell in analysis.cells if cell.case == case and cell.timing
        }
        work = next((timing.work for timing in timed.values()), None)
        if work and work.step:
            starts = {build: timing.first_call for build, timing in timed.items()}
            facts = {"step": work.step, "starts": starts, "is_checked": case in checked}
            yield finding(Kind.TIMED_BY_STEPS, None, case, **facts)
        elif work and work.better:
            yield finding(Kind.TIMED_BY_FIGURE, case=case, better=work.better)
        elif work and case in stepless:
            yield finding(Kind.NO_STEP, case=case)
        elif work and work.unit == _WHOLE_PROCESS and case not in checked:
            yield finding(Kind.TIMED_WHOLE, case=case)


def oddities(_run: Run, analysis: Analysis) -> Iterator[Finding]:
    timed = [(cell, cell.timing) for cell in analysis.cells if cell.timing]
    for cell, timing in timed:
        if timing.two_modes:
            yield finding(Kind.TWO_SPEEDS, cell.build, cell.case)
        if timing.leak:
            yield finding(Kind.LEAK, cell.build, cell.case, kilobytes=timing.leak / 1e3)
        elif timing.is_growing:
            facts = {"peak": timing.peak_memory, "steps": timing.steps_seen}
            yield finding(Kind.GROWING, cell.build, cell.case, **facts)
    for build in dict.fromkeys(
        cell.build for cell, timing in timed if timing.work.optimised is False
    ):
        yield finding(Kind.NOT_OPTIMISED, build)


def changed_files(run: Run, _analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding for each workload that wrote or deleted files outside /tmp.

    This is so that nobody looks for the checkpoint that a timed script has saved.
    """
    changed: dict[str, set[str]] = defaultdict(set)
    workloads = {case.name: case.workload for case in run.cases}
    for sample in run.samples:
        changed[workloads[sample.case]].update(sample.written, sample.deleted)
    for workload, paths in changed.items():
        if names := sorted(path for path in paths if not path.startswith("/tmp/")):
            yield finding(Kind.CHANGED_FILES, workload=workload, names=names)
