"""What `tune` prints."""

import json
import math
import shlex
from collections.abc import Sequence

from torchmatrix.commands.tune.candidates import Candidate, Trial
from torchmatrix.model.comparison import Analysis, Comparison
from torchmatrix.model.run import Run
from torchmatrix.model.variation import combined
from torchmatrix.report import tables
from torchmatrix.report.figures import MISSING, factor, interval
from torchmatrix.report.findings import findings
from torchmatrix.report.page import Block, Bullets, Code, Heading, Table, section


def search(trials: Sequence[Trial], chosen: Sequence[Candidate]) -> list[Block]:
    rows = [
        (
            trial.candidate.name,
            f"{factor(trial.speedup)}×" if trial.speedup else MISSING,
            str(trial.rounds or MISSING),
            "chosen" if trial.candidate in chosen else trial.problem or "dropped",
        )
        for trial in trials
    ]
    figures = "Against the best so far", "Rounds"
    return section("The search, unconfirmed", Table(("Setting", *figures, ""), rows, figures))


def nothing_found(build: str) -> list[Block]:
    return [Heading("Conclusion"), f"No gain: no setting that was tried made {build} faster."]


def unconfirmed(chosen: Sequence[Candidate], budget: float) -> list[Block]:
    names = ", ".join(candidate.name for candidate in chosen)
    return [
        Heading("Conclusion"),
        f"No gain is confirmed: no time was left to check the best of the search ({names}). "
        f"--budget {10 * math.ceil(budget / 10)} would leave enough.",
    ]


def confirmation(run: Run, analysis: Analysis) -> list[Block]:
    speed = tables.speed(run, analysis)
    return section("The confirmation, on fresh rounds", speed, Bullets(findings(run, analysis)))


def no_gain(build: str, chosen: Sequence[Candidate], comparison: Comparison | None) -> list[Block]:
    result = "did not run soundly again"
    if comparison:
        result = f"gave {factor(comparison.speedup)}× ({interval(comparison)}) on fresh rounds"
    advice = (
        " More --budget may settle it." if comparison and comparison.verdict == "unsure" else ""
    )
    names = ", ".join(candidate.name for candidate in chosen)
    text = f"No gain is confirmed for {build}: the best of the search ({names}) {result}.{advice}"
    return [Heading("Conclusion"), text]


def gain(
    build: str,
    chosen: Sequence[Candidate],
    comparison: Comparison,
    analysis: Analysis,
    export: list[str],
) -> list[Block]:
    errors = [cell.agreement.error for cell in analysis.cells if cell.agreement]
    known = [error for error in errors if error is not None]
    outputs = "Its outputs could not be compared."
    if known and len(known) == len(errors):
        outputs = f"The largest output error is {max(known):.0e}." if max(known) else ""
    variation = combined(candidate.variation for candidate in chosen)
    keys = [f"{key}: {json.dumps(value)}" for key, value in vars(variation).items() if value]
    return [
        Heading("To keep it"),
        'Add these keys to a build under "builds", or export it:',
        Code("\n".join(keys), "yaml"),
        Code(shlex.join(export), "sh"),
        Heading("Conclusion"),
        f"Confirmed gain: with {' and '.join(candidate.name for candidate in chosen)}, {build} has "
        f"{factor(comparison.speedup)}× the speed ({interval(comparison)}) that it has as "
        f"shipped. {outputs}",
    ]
