"""The answer about an upgrade, in a few lines for a pull request."""

import math
import shlex
from collections.abc import Iterator

from torchmatrix.analysis.findings.faults import MOST_WARNINGS
from torchmatrix.commands.upgrade.sides import Sides
from torchmatrix.model.comparison import Analysis, Cell, Check, Comparison, Cost
from torchmatrix.model.releases import numbers
from torchmatrix.model.run import Run
from torchmatrix.report.figures import confidence, duration, factor, interval, plural, size
from torchmatrix.report.page import Block, Bullets, Code, Strong
from torchmatrix.report.why import explain_command, request_words

_MOST_CASES = 3
_STATES = {
    "differs": "differ",
    "wrong": "went wrong",
    "nan": "gave NaN",
    "not comparable": "could not be compared",
}


def nothing_changed(sides: Sides) -> list[Block]:
    return [Strong(f"Nothing to check: both sides have torch {sides.new.torch} and the same pins.")]


def answer(run: Run, analysis: Analysis, sides: Sides) -> list[Block]:
    old, new = ([c for c in analysis.cells if c.build == b.name] for b in (sides.old, sides.new))
    tripped = [check for check in analysis.checks if check.state == "tripped"]
    headline = Strong(_headline(run, analysis, sides, tripped))
    if not any(cell.timing for cell in old):
        return [
            headline,
            *(Code(c.outcome.detail) for c in old[:1] if c.outcome and c.outcome.detail),
        ]
    lines = []
    if analysis.comparisons:
        lines += [
            f"Outputs: {_outputs(run, old, new)}.",
            f"Speed: {_speed(run, analysis)}.",
            f"Memory: {_memory(run, analysis)}.",
            f"Start-up: {_start_up(analysis)}.",
        ]
    lines += _errors(run, old, new)
    lines += _warnings(new)
    lines += [*run.notes, *(f"{b.name}: {note}." for b in run.builds for note in b.notes[-1:])]
    lines.append(_measured_on(run, sides))
    return [
        headline,
        Bullets(list(dict.fromkeys(lines))),
        *_next_step(run, analysis, sides, tripped),
    ]


def _releases(run: Run, sides: Sides) -> tuple[str, str]:
    """As they were installed, without a packager's suffix."""
    found = {b.name: b.fingerprint.torch for b in run.builds if b.fingerprint}
    old, new = (
        ".".join(map(str, numbers(found[side.name])[:3])) if side.name in found else side.torch
        for side in (sides.old, sides.new)
    )
    return old, new


def _change(run: Run, sides: Sides) -> str:
    old, new = _releases(run, sides)
    if not sides.base:
        return f"torch {old} → {new}"
    return f"the change of the lock (torch {old if old == new else f'{old} → {new}'})"


def _headline(run: Run, analysis: Analysis, sides: Sides, tripped: list[Check]) -> str:
    change = _change(run, sides)
    failures = [check for check in tripped if check.build == sides.old.name]
    if any(cell.outcome for cell in analysis.cells if cell.build == sides.old.name) and failures:
        return f"Cannot tell whether {change} is safe: it fails already. {_cause(run, failures[0])}"
    of_new = [check for check in tripped if check.build == sides.new.name]
    if of_new or failures:
        return f"Not safe: {change}. {_cause(run, (of_new or failures)[0])}"
    if tripped:
        return f"Cannot tell whether {change} is safe: {tripped[0].reason}."
    doubts = []
    if any(check.state == "unsure" for check in analysis.checks):
        doubts.append("a loss beyond the gate's limits is not ruled out")
    new = [cell for cell in analysis.cells if cell.build == sides.new.name]
    if not all(cell.agreement and cell.agreement.kind == "agree" for cell in new):
        doubts.append("not all outputs were compared")
    safe = f"Safe as far as was seen ({'; '.join(doubts)})" if doubts else "Safe"
    return f"{safe}: {change}. {_worth(analysis)}"


def _cause(run: Run, check: Check) -> str:
    if check.case == "build":
        return f"It cannot be installed: {check.reason}."
    where = f"On {check.case}: " if len(run.cases) > 1 else "The cause: "
    return f"{where}{check.reason.rstrip('.')}."


def _overall(analysis: Analysis) -> list[Comparison]:
    """One for each device. A single case has the same figure in its own comparison."""
    overall = [found for standing in analysis.standings for found in standing.overall]
    return list(analysis.comparisons) if len(analysis.comparisons) == 1 else overall


def _worth(analysis: Analysis) -> str:
    found = _overall(analysis)
    if len(found) != 1 or found[0].verdict == "unsure":
        return "No gain in speed is established."
    if found[0].verdict == "same":
        return "It is no faster."
    return f"It is {found[0].verdict}, at {factor(found[0].speedup)}× the speed."


def _on(run: Run, case: str | None) -> str:
    return f" on {case}" if len(run.cases) > 1 else ""


def _outputs(run: Run, old: list[Cell], new: list[Cell]) -> str:
    cells = [cell for cell in new if cell.timing]
    found = [cell.agreement for cell in (*new, *old) if cell.agreement]
    parts = [
        f"{'the old side' if each in [c.agreement for c in old] else 'they'}"
        f" {_STATES[each.kind]}{_on(run, each.case)}: {each.reason}"
        for each in found
        if each.kind != "agree"
    ]
    parts += [f"not compared{_on(run, cell.case)}" for cell in cells if not cell.agreement]
    if parts:
        return _some(parts)
    if all(each.figures and each.figures.identical for each in found):
        return "identical, bit for bit"
    return f"the same but for rounding (at most {max(each.error or 0 for each in found):.0e})"


def _some(parts: list[str]) -> str:
    more = [f"and {len(parts) - _MOST_CASES} more"] if len(parts) > _MOST_CASES else []
    return "; ".join([*parts[:_MOST_CASES], *more])


def _speed(run: Run, analysis: Analysis) -> str:
    def described(found: Comparison) -> str:
        span = interval(found) if found.low else "so far"
        return f"{factor(found.speedup)}× the speed ({span}), {found.verdict}"

    if len(analysis.comparisons) == 1:
        [found] = analysis.comparisons
        times = {cell.build: cell.timing for cell in analysis.cells if cell.case == found.case}
        old, new = times[found.baseline], times[found.build]
        assert old and new
        step = f"; a step takes {duration(old.seconds)} → {duration(new.seconds)}"
        return described(found) + (step if old.figure is None else "")
    largest = sorted(analysis.comparisons, key=lambda found: -abs(math.log(found.speedup)))
    overall = [f"overall on {found.case} {described(found)}; " for found in _overall(analysis)]
    return "".join(overall) + _some([f"{found.case} {described(found)}" for found in largest])


def _memory(run: Run, analysis: Analysis) -> str:
    costs = [cost for cost in analysis.costs if "memory" in cost.what]
    if not costs:
        peaks = [cell.timing.peak_memory for cell in analysis.cells[:2] if cell.timing]
        return f"the peak is {' → '.join(map(size, peaks))}"
    worst = max(costs, key=lambda cost: cost.ratio)
    what = "beyond the imports" if worst.what == "memory" else "on the GPU"
    figures = f"{size(round(worst.baseline_value))} → {size(round(worst.value))}"
    return f"{figures} {what}{_on(run, worst.case)}, {worst.verdict}"


def _start_up(analysis: Analysis) -> str:
    def described(label: str, costs: list[Cost]) -> Iterator[str]:
        if worst := max(costs, key=lambda cost: cost.value - cost.baseline_value, default=None):
            verdict = "" if worst.verdict == "unsure" else f" ({worst.verdict})"
            yield f"{label} {duration(worst.baseline_value)} → {duration(worst.value)}{verdict}"

    imports, firsts = ([c for c in analysis.costs if c.what == w] for w in ("import", "first call"))
    parts = [*described("importing torch", imports), *described("the first step", firsts)]
    return ", ".join(parts) or "not measured"


def _errors(run: Run, old: list[Cell], new: list[Cell]) -> Iterator[str]:
    earlier = {cell.case: cell.outcome.reason for cell in old if cell.outcome}
    fresh = [cell.outcome for cell in new if cell.outcome and cell.case not in earlier]
    if fresh:
        yield f"New errors: {_some([f'{o.reason}{_on(run, o.case)}' for o in fresh])}."
    elif any(cell.timing for cell in new):
        yield "New errors: none."
    if earlier:
        reasons = [f"{reason}{_on(run, case)}" for case, reason in earlier.items()]
        yield f"Did not run before either: {_some(reasons)}."


def _warnings(new: list[Cell]) -> Iterator[str]:
    checked = [cell.agreement for cell in new if cell.agreement]
    texts = list(dict.fromkeys(text for found in checked for text in found.new_warnings))
    yield from (f"New warning: {text}" for text in texts[:MOST_WARNINGS])
    if len(texts) > MOST_WARNINGS:
        yield f"{plural(len(texts) - MOST_WARNINGS, 'more warning')}: see comparison.json."
    if not texts:
        yield "New warnings: none." if checked else "New warnings: not looked for."


def _measured_on(run: Run, sides: Sides) -> str:
    what = run.cases[0].name if len(run.cases) == 1 else plural(len(run.cases), "case")
    sure = f", with {confidence(run.plan)} confidence" if len(run.rounds) > 1 else ""
    return f"Measured on {what} in {sides.model}, on {run.machine}{sure}."


def _next_step(run: Run, analysis: Analysis, sides: Sides, tripped: list[Check]) -> list[Block]:
    faults = [check for check in tripped if check.build == sides.new.name and check.case != "build"]
    has_failed_before = any(c.outcome for c in analysis.cells if c.build == sides.old.name)
    if not faults or has_failed_before or sides.old.torch == sides.new.torch:
        return []
    case = faults[0].case
    good, bad = _releases(run, sides)
    ends = [f"--good={good}", f"--bad={bad}"]
    words = [word for word in request_words(run, case) if not word.startswith("--torch=")]
    blocks: list[Block] = [
        "To find the release in which it began:",
        Code(shlex.join(["torchmatrix", "bisect", sides.model, *ends, *words]), "sh"),
    ]
    [cell] = [c for c in analysis.cells if (c.build, c.case) == (sides.new.name, case)]
    if cell.timing:
        command = explain_command(run, sides.old.name, sides.new.name, case)
        if cell.agreement and cell.agreement.disqualifies:
            command = command.replace(" explain ", " explain --outputs ", 1)
        blocks += ["To find the operator:", Code(command, "sh")]
    return blocks
