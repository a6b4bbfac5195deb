"""The answer about an upgrade: the verdict, four rows, what else to know, and the next command."""

from collections.abc import Iterator

from torchmatrix.analysis.checks import WHOLE_RUN
from torchmatrix.analysis.findings.faults import MOST_WARNINGS
from torchmatrix.analysis.safety import safety
from torchmatrix.method.parameters import LEAST_ROUNDS
from torchmatrix.model.comparison import Analysis, Cell, Check
from torchmatrix.model.names import first_few
from torchmatrix.model.run import Run, Upgrade
from torchmatrix.report import results, why
from torchmatrix.report.figures import confidence, duration, plural
from torchmatrix.report.page import MARKS, Block, Bullets, Checklist, Code, Row, Strong, sentence
from torchmatrix.report.upgrade import next_steps
from torchmatrix.report.upgrade.changes import (
    all_changes,
    change_in_brief,
    framed,
    installed_torches,
    sides_of,
    torch_origins,
)
from torchmatrix.report.upgrade.rows import checklist, on_case

_MOST_NAMED, _MOST_CHANGES = 3, 8
_MOST_TRACEBACK = 12  # lines
_VERDICTS = {
    "safe": f"{MARKS['good']} Safe",
    "not safe": f"{MARKS['bad']} Not safe",
    "not shown": f"{MARKS['open']} Not shown",
}
_FAULTS = {
    "results": "Its results have changed.",
    "errors": "The new side fails.",
    "speed": "It is too slow.",
    "memory": "It needs too much memory.",
}
_DOUBTS = {
    "results": "Not all of its results could be compared, so it may or may not be safe.",
    "errors": "The old side does not run either, so there is nothing to compare with.",
    "speed": "Its speed could not be judged, so it may or may not be safe.",
}


def answer(run: Run, analysis: Analysis, folder: str | None = None) -> list[Block]:
    verdict, (old, new) = safety(analysis), sides_of(run, analysis)
    details = [cell.detail for cell in (*new, *old) if cell.detail and verdict.state != "safe"]
    traceback = [Code("\n".join(detail.splitlines()[-_MOST_TRACEBACK:])) for detail in details[:1]]
    steps = next_steps.to_accept(new, folder)
    if verdict.check and verdict.state == "not safe":
        steps = [*next_steps.to_find_the_cause(run, analysis, verdict.check, folder), *steps]
    elif verdict.state == "not shown":
        steps = [*next_steps.to_see_more(run, analysis, folder), *steps]
    return [*summary(run, analysis), *traceback, *steps]


def summary(run: Run, analysis: Analysis) -> list[Block]:
    return [
        Strong(headline(run, analysis)),
        checklist(run, analysis),
        Bullets(notes(run, analysis)),
    ]


def answer_without_run(asked: Upgrade, obstacle: str = "") -> tuple[str, list[Block]]:
    """Return the state and the page, where the new side cannot run or is like the old."""
    origins = torch_origins(asked, (asked.old_torch, asked.new_torch))
    if not (obstacle or asked.unseen):
        same = "packages" if asked.lock_only or not asked.base else "packages and code"
        text = f"Nothing to check: both sides have torch {asked.new_torch} and the same {same}."
        return "safe", [Strong(f"{MARKS['good']} {text}"), Bullets(origins)]
    rows = [
        Row("none", label, "Nothing was run.") for label in ("Results", "Errors", "Speed", "Memory")
    ]
    if obstacle:
        torch = [f"torch {asked.old_torch} → {asked.new_torch}"]
        parts = [*(torch if asked.old_torch != asked.new_torch else []), *asked.changed]
        rows[1] = Row("bad", "Errors", sentence(obstacle))
        text = f"{_VERDICTS['not safe']}: {framed(asked, parts)}. The new side cannot be used."
        return "not safe", [Strong(text), Checklist(rows), Bullets(origins)]
    others = Bullets([*(f"{text}." for text in asked.unseen[1:]), *origins])
    text = f"{_VERDICTS['not shown']}: {asked.unseen[0]}."
    return "not shown", [Strong(text), Checklist(rows), others]


def headline(run: Run, analysis: Analysis) -> str:
    verdict = safety(analysis)
    start = f"{_VERDICTS[verdict.state]}: {change_in_brief(run)}."
    if not (check := verdict.check):
        return f"{start} {_what_is_safe(run, analysis)}"
    reasons = _FAULTS if verdict.state == "not safe" else _DOUBTS
    if check.aspect in reasons:
        return f"{start} {reasons[check.aspect]}"
    cause = cause_of(run, check)
    # A reason about the whole run may begin with a file's name, whose case must stay.
    return (
        f"{start} {cause.rstrip('.')}."
        if check.build == WHOLE_RUN
        else f"{start} {sentence(cause)}"
    )


def cause_of(run: Run, check: Check) -> str:
    """Return why this check has tripped, as a part of a sentence."""
    if check.case == "build":
        return f"it cannot be installed: {check.reason}"
    is_of_a_case = check.build != WHOLE_RUN and len(run.cases) > 1
    return f"on {check.case}: {check.reason}" if is_of_a_case else check.reason


def _what_is_safe(run: Run, analysis: Analysis) -> str:
    """Say at once what the gate has let pass without a decision."""
    if not analysis.comparisons:
        return "No test newly fails."
    if run.plan.question == "results":
        return "Speed and memory were not compared."
    parts = (part for check in analysis.checks for part in check.parts)
    if undecided := dict.fromkeys(str(part.aspect) for part in parts if part.state == "unsure"):
        what = " and ".join(undecided)
        return f"You can go ahead, unless you must be sure of its {what}, which is undecided."
    return "You can go ahead."


def notes(run: Run, analysis: Analysis) -> list[str]:
    """Return what the reader should know beside the four rows, the most important first."""
    assert run.upgrade
    (old, new), asked = sides_of(run, analysis), run.upgrade
    origins = torch_origins(asked, installed_torches(run))
    if all(cell.outcome for cell in old):
        return origins
    agreements = [cell.agreement for cell in new if cell.agreement]
    remarks = [
        f"{note}{on_case(run, agreement.case)}"
        for agreement in agreements
        for note in agreement.notes
    ]
    changes = first_few(list(all_changes(run).values()), _MOST_CHANGES)
    lines = [
        *(f"Not checked: {text}." for text in asked.unseen),
        *list(why.causes(analysis).values())[:1],
        *_old_files(new),
        *results.listed(agreements),
        *map(sentence, remarks[:_MOST_NAMED]),
        *_slower_start(analysis),
        *_warnings(new),
        *run.notes,
        *(f"{build.name}: {note}." for build in run.builds for note in build.notes[-1:]),
        *([f"Changed: {changes}."] if changes and changes not in change_in_brief(run) else []),
        *origins,
        _measured_on(run),
    ]
    return list(dict.fromkeys(lines))


def _old_files(new: list[Cell]) -> Iterator[str]:
    agreements = [cell.agreement for cell in new if cell.agreement]
    if read := [
        name
        for agreement in agreements
        if not agreement.disqualifies
        for name in agreement.old_files_read
    ]:
        yield f"The new side loads the old side's {first_few(read, _MOST_NAMED)}."
    if unread := [name for agreement in agreements for name in agreement.old_files_unread]:
        yield (
            f"Not checked: whether the new side can load an old {first_few(unread, _MOST_NAMED)}, "
            "since the program never reads that back."
        )


def _slower_start(analysis: Analysis) -> Iterator[str]:
    labels = {"import": "Importing torch", "first call": "The start, up to the first step,"}
    for cost in analysis.costs:
        if cost.what in labels and cost.verdict == "higher":
            times = f"{duration(cost.baseline_value)} → {duration(cost.value)}"
            yield f"{labels[cost.what]} takes longer: {times}."


def _warnings(new: list[Cell]) -> Iterator[str]:
    checked = [cell.agreement for cell in new if cell.agreement]
    texts = list(dict.fromkeys(text for agreement in checked for text in agreement.new_warnings))
    yield from (f"New warning: {text}" for text in texts[:MOST_WARNINGS])
    if len(texts) > MOST_WARNINGS:
        yield f"comparison.json has {plural(len(texts) - MOST_WARNINGS, 'more warning')}."


def _measured_on(run: Run) -> str:
    assert run.upgrade
    what = run.cases[0].name if len(run.cases) == 1 else plural(len(run.cases), "case")
    build = f" in {run.upgrade.build}" if run.upgrade.build else ""
    text = f"Measured on {what}{build}, on {run.machine}."
    if len(run.rounds) < LEAST_ROUNDS:
        return text
    return f"{text} The ranges in brackets hold with {confidence(run.plan)} confidence."
