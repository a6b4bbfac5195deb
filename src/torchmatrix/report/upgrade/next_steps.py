"""The commands that an upgrade's answer offers: to accept, to find the cause, or to see more."""

import math
import shlex

from torchmatrix.analysis.coverage import has_reached_end, is_script
from torchmatrix.analysis.safety import safety
from torchmatrix.method.parameters import FULL_SHARE
from torchmatrix.model.comparison import Analysis, Cell, Check
from torchmatrix.model.run import Run
from torchmatrix.report import results
from torchmatrix.report.commands import (
    bisect_command,
    command_of,
    explain_command,
    run_flag,
    upgrade_words,
)
from torchmatrix.report.figures import duration
from torchmatrix.report.page import Block, Code
from torchmatrix.report.upgrade.changes import releases, sides_of

_MOST_OFFERED = 3
_ROOM = 1.5  # An advised budget has this much room for evaluation, turns and a slower day.
_FURTHER = 4  # The last budget is multiplied by this where nothing tells how long the program is.


def to_accept(new: list[Cell], folder: str | None) -> list[Block]:
    """Return the blocks that offer to accept the results that stand in the way.

    Nobody should waive a long list without reading it, so the offer is made only for a few results.
    """
    agreements = [cell.agreement for cell in new if cell.agreement]
    names = results.names_in(agreements, "changed", "not compared")
    if not 0 < len(names) <= _MOST_OFFERED:
        return []
    flags = [f"--accept={name}" for name in names]
    command = ["torchmatrix", "upgrade", "--resume", *filter(None, [folder]), *flags]
    which = "this result" if len(names) == 1 else "these results"
    return [
        f"If {which} may differ, go on without {'it' if len(names) == 1 else 'them'}:",
        Code(shlex.join(command), "sh"),
        "To do so in every run, add this to the matrix file:",
        Code(results.as_matrix_key(names), "yaml"),
    ]


def to_find_the_cause(
    run: Run, analysis: Analysis, fault: Check, folder: str | None
) -> list[Block]:
    assert run.upgrade
    (good, bad), (old, new), case = releases(run), (build.name for build in run.builds), fault.case
    cells = [cell for cell in analysis.cells if (cell.build, cell.case) == (new, case)]
    asked, is_torch_alone = run.upgrade, not (run.upgrade.changed or run.upgrade.files)
    ends, text = [f"--good={good}", f"--bad={bad}"], "To find the release in which it began:"
    if asked.base or asked.start or not (is_torch_alone and asked.build):
        ends, text = upgrade_words(asked), "To find the package or code that causes it:"
    if not cells or not (asked.base or good != bad or asked.changed):
        return []
    metric = ["--metric=memory"] if fault.aspect == "memory" else []
    blocks: list[Block] = [text, Code(bisect_command(run, asked.build, case, *ends, *metric), "sh")]
    agreement, flags = cells[0].agreement, run_flag(folder)
    if agreement and agreement.disqualifies:
        has_operator = agreement.stage == "first steps" or agreement.parting is not None
        flags.insert(0, "--outputs")
    else:  # A profile sees only the first steps, so it cannot explain a case that was timed whole.
        has_operator = fault.aspect == "speed" and all(
            whole.case != case for whole in analysis.wholes
        )
    if cells[0].timing and has_operator:
        command = explain_command(run, old, new, case, *flags)
        blocks += ["To look for the cause within a step:", Code(command, "sh")]
    return blocks


def _lacks_rounds(analysis: Analysis) -> bool:
    check = safety(analysis).check
    return bool(check and check.needs_rounds)


def to_see_more(run: Run, analysis: Analysis, folder: str | None) -> list[Block]:
    old, new = sides_of(run, analysis)
    resume = ["torchmatrix", "upgrade", "--resume", *filter(None, [folder])]
    sides = zip(old, new, strict=False)
    pairs = [pair for pair in sides if pair[0].timing and pair[1].timing]
    full_runs = [
        [cell.covered("full run") for cell in pair]
        for pair in pairs
        if not has_reached_end(pair[1])
    ]
    blocks: list[Block] = []
    scripts = sum(is_script(cell) for _, cell in pairs)
    stopped_early = (
        [full for full in pair if full and full.ending == "limit"] for pair in full_runs
    )
    unended = list(filter(None, stopped_early)) if scripts else []
    if unended:
        seconds = [
            sum(full.seconds / (full.progress or 1 / _FURTHER) for full in pair) for pair in unended
        ]
        budget = 10 * math.ceil(_ROOM * max(seconds) * scripts / FULL_SHARE / 10)
        text = f"Nothing tells how long the whole would take. To allow {budget} more seconds:"
        if all(full.progress for pair in unended for full in pair):
            text = (
                f"The whole would take about {duration(max(seconds) / 2)} in each build. To run it:"
            )
        blocks += [text, Code(shlex.join([*resume, f"--budget={budget}"]), "sh")]
    if not blocks and _lacks_rounds(analysis):
        blocks += ["To measure its speed for longer:", Code(shlex.join(resume), "sh")]
    stopped = [
        full for pair in full_runs for full in pair if full and (full.ending == "error" or unended)
    ]
    if (steps := min((full.steps for full in stopped), default=0)) > 1:
        text = "Or shorten it with the script's own flags, or judge" if blocks else "To judge"
        command = command_of(run, steps=str(steps))
        text += f" only its first {steps:,} steps, which would miss any later fault:"
        blocks += [text, Code(command, "sh")]
    return blocks
