"""The four rows of an upgrade's answer: results, errors, speed and memory."""

import math
from collections.abc import Iterator, Sequence

from torchmatrix.analysis.coverage import has_reached_end, is_script
from torchmatrix.model.comparison import Analysis, Cell, Check, Comparison, Timing
from torchmatrix.model.run import Gate, Run
from torchmatrix.report import results
from torchmatrix.report.aspects import differences_by_axis
from torchmatrix.report.figures import duration, factor, interval, plural, ratio, size, throughput
from torchmatrix.report.marks import checks_of, mark_of
from torchmatrix.report.page import Checklist, Row, sentence
from torchmatrix.report.upgrade.changes import sides_of

_MOST_CASES = 3
# Above this ratio the row says that the memory is within the limit, since a reader would wonder why
# it has passed.
_NOTABLY_MORE = 1.05


def checklist(run: Run, analysis: Analysis) -> Checklist:
    old, new = sides_of(run, analysis)
    rows = _results(run, analysis, old, new), _errors(run, analysis, old, new)
    if run.plan.question == "results":
        left_out = "Not measured, because of --no-timing."
    elif not analysis.comparisons:
        left_out = "Not measured."
    else:
        return Checklist((*rows, _speed(run, analysis), _memory(run, analysis, old, new)))
    return Checklist((*rows, Row("none", "Speed", left_out), Row("none", "Memory", left_out)))


def on_case(run: Run, case: str | None) -> str:
    return f" on {case}" if len(run.cases) > 1 else ""


def _of_cases(run: Run, texts: Sequence[tuple[str, str]]) -> str:
    """Join a text for each of the first cases. A run with only one does not name it."""
    shown = [f"On {case}: {text}" if len(run.cases) > 1 else sentence(text) for case, text in texts]
    more = len(shown) - _MOST_CASES
    rest = [f"report.md has {plural(more, 'more case')}."] if more > 0 else []
    return " ".join([*map(sentence, shown[:_MOST_CASES]), *rest])


def _results(run: Run, analysis: Analysis, old: list[Cell], new: list[Cell]) -> Row:
    checks = checks_of(analysis, "results")
    if faults := [cell for cell in (*new, *old) if cell.agreement and cell.agreement.disqualifies]:
        texts = [(cell.case, _fault(cell, is_old=cell in old)) for cell in faults]
        return Row(mark_of(checks), "Results", _of_cases(run, texts))
    compared = [cell for cell in new if cell.agreement and cell.agreement.kind == "agree"]
    unseen = [
        (check.case, f"not compared in full: {check.reason}")
        for check in checks
        if check.cause == "unseen"
    ]
    if unseen:
        return Row("open", "Results", _of_cases(run, unseen))
    lacking = [
        (cell.case, f"not compared: {cell.agreement.reason}" if cell.agreement else "not compared")
        for cell in new
        if cell not in compared and not cell.outcome
    ]
    if not compared:
        return Row("none", "Results", _of_cases(run, lacking) or "Not compared.")
    sameness = sentence(results.sameness([cell.agreement for cell in compared if cell.agreement]))
    extents = [(cell.case, _extent(cell)) for cell in compared]
    is_cut_short = any(cell.outcome for cell in compared)
    text = f"{sameness} {_of_cases(run, [*lacking, *extents])}"
    return Row("open" if is_cut_short else "good", "Results", text)


def _fault(cell: Cell, *, is_old: bool) -> str:
    agreement = cell.agreement
    assert agreement
    text = f"{'the old side is at fault' if is_old else 'changed'}: {agreement.reason.rstrip('.')}."
    return f"{text} {results.where_they_part(agreement.parting)}" if agreement.parting else text


def _extent(cell: Cell) -> str:
    """Say how much of the program has been compared."""
    full, shortened = cell.covered("full run"), cell.covered("shortened run")
    if tests := cell.covered("tests"):
        return f"it passes {plural(tests.steps, 'test')}"
    if full and full.answered:
        return f"the answers to {plural(full.answered, 'request')} were compared"
    if cell.timing and cell.timing.steps_seen is None:
        return "it ran to its end, as a whole process"
    if not full:
        return "only its first steps were compared"
    text = {
        "end": "it ran to its end, {:,} steps",
        "steps": "it ran the {:,} steps that --steps asks for",
        "limit": "it ran for {:,} steps",
        "error": "it ran for {:,} steps, until it failed",
    }[full.ending].format(full.steps)
    if shortened and shortened.is_complete:
        text += ", and then to its end with shortened loaders"
    return text


def _errors(run: Run, analysis: Analysis, old: list[Cell], new: list[Cell]) -> Row:
    checks = checks_of(analysis, "errors")
    failing = {check.case for check in checks if check.state == "tripped"}
    earlier = {cell.case: cell.outcome for cell in old if cell.outcome and cell.case in failing}
    texts = [
        (cell.case, f"only the new side fails: {cell.outcome.reason}")
        for cell in new
        if cell.outcome and cell.case in failing - earlier.keys()
    ]
    for case, outcome in earlier.items():
        start = "it cannot run as we run it" if outcome.blames_isolation else "it fails already"
        texts.append((case, f"{start}: {outcome.reason}"))
    if texts:
        return Row(mark_of(checks), "Errors", _of_cases(run, texts))
    if not any(cell.timing or cell.coverage for cell in new):
        return Row("none", "Errors", "Nothing was run on the new side.")
    if all(has_reached_end(cell) for cell in new if is_script(cell)):
        return Row("good", "Errors", "None.")
    return Row("open", "Errors", "None as far as it ran.")


def _speed(run: Run, analysis: Analysis) -> Row:
    checks = checks_of(analysis, "speed")
    timings = {(cell.build, cell.case): cell.timing for cell in analysis.cells if cell.timing}
    texts = []
    for comparison in sorted(
        analysis.comparisons, key=lambda comparison: math.log(comparison.speedup)
    ):
        case_checks = [check for check in checks if check.case == comparison.case]
        pair = (
            timings[comparison.baseline, comparison.case],
            timings[comparison.build, comparison.case],
        )
        parts = (
            _pace(run, comparison, case_checks[:1]),
            *_times(run, analysis, comparison.case, *pair),
        )
        tails = (check.reason for check in case_checks[1:] if check.state != "passed")
        texts.append((comparison.case, " ".join([parts[0], *map(sentence, (*parts[1:], *tails))])))
    return Row(mark_of(checks) if checks else "none", "Speed", _of_cases(run, texts))


def _pace(run: Run, comparison: Comparison, checks: Sequence[Check]) -> str:
    """Say how the new side's speed stands against the gate's limit, which `checks` has judged."""
    workload = next(case.workload for case in run.cases if case.name == comparison.case)
    limit = f"{(run.plan.gate or Gate()).threshold_of(workload) * 100:g}% slower"
    figure = f"{factor(comparison.speedup)}× the old speed"
    figure += f" ({interval(comparison)})" if comparison.low else " so far"
    if comparison.verdict in ("faster", "slower"):
        figure = ratio(comparison)
    if threads := differences_by_axis(run, comparison).get("threads"):
        figure += f", with {threads}"
    if not checks:
        return f"not judged, since it computes something else: {figure}."
    if checks[0].cause == "unseen":
        return f"undecided: {checks[0].reason}. It has {figure}."
    if checks[0].is_undecided:
        return f"undecided: {figure}, against a limit of {limit}."
    if checks[0].state == "tripped":
        return f"{figure}, which is beyond the limit of {limit}."
    if comparison.verdict == "faster":
        return f"{figure}."
    return f"{figure}, which is within the limit of {limit}."


def _times(run: Run, analysis: Analysis, case: str, old: Timing, new: Timing) -> Iterator[str]:
    def both(name: str) -> str:
        return f"{duration(getattr(old, name))} → {duration(getattr(new, name))}"

    if old.first_byte:
        tail = f", p99 {both('p99')}" if old.p99 and new.p99 else ""
        yield f"throughput is {throughput(old)} → {throughput(new)}"
        yield f"latency is p50 {both('p50')}{tail}, and {both('first_byte')} to the first byte"
        yield f"it is ready after {both('first_call')}"
    elif whole := next((whole for whole in analysis.wholes if whole.case == case), None):
        what = "a whole run takes" if whole.is_to_the_end else f"{whole.steps:,} steps take"
        yield f"{what} {' → '.join(duration(whole.seconds[build.name]) for build in run.builds)}"
    elif old.figure is None:
        yield f"{'a step' if old.steps_seen else 'a run'} takes {both('seconds')}"


def _memory(run: Run, analysis: Analysis, old: list[Cell], new: list[Cell]) -> Row:
    checks = checks_of(analysis, "memory")
    if checks:
        return Row(
            mark_of(checks),
            "Memory",
            _of_cases(run, [(check.case, check.reason) for check in checks]),
        )
    before = {cell.case: cell.timing for cell in old if cell.timing}
    pairs = [
        (before[cell.case], cell.timing, cell.case)
        for cell in new
        if cell.timing and cell.case in before
    ]
    theirs, ours, case = max(pairs, key=lambda pair: pair[1].peak_memory - pair[0].peak_memory)
    text = f"the peak is {size(theirs.peak_memory)} → {size(ours.peak_memory)}"
    if theirs.peak_gpu_memory and ours.peak_gpu_memory:
        text += f", and on the GPU {size(theirs.peak_gpu_memory)} → {size(ours.peak_gpu_memory)}"
    # Where the results have changed, neither speed nor memory is judged.
    is_judged = bool(checks_of(analysis, "speed"))
    if is_judged and ours.peak_memory > _NOTABLY_MORE * theirs.peak_memory:
        text += ", which is within the limit"
    return Row("good" if is_judged else "none", "Memory", _of_cases(run, [(case, text)]))
