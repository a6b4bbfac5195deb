"""What to do: which builds to use, the most that this can cost, and which to avoid."""

import math
import shlex
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torchmatrix.model.comparison import Analysis, Cell, Comparison, Standing, Sweep
from torchmatrix.model.options import Value
from torchmatrix.model.run import Run
from torchmatrix.model.sweeps import peers_of
from torchmatrix.report import aspects, sweeps
from torchmatrix.report.answer import answer
from torchmatrix.report.figures import duration, factor, listing, plural, size
from torchmatrix.report.page import Block, Bullets, Strong
from torchmatrix.report.why import export_command

_TIE_BREAKING = 1.25  # the ratio from which memory, start-up or size is worth a word
_WORTH_A_RANGE = 0.8  # its lower end ÷ its upper one, at most
_FAULTS = {
    "nan": "it returns NaN",
    "wrong": "its results are wrong",
    "differs": "its results differ from {baseline}'s, and nothing shows which is right",
}


@dataclass(frozen=True)
class Recommendation:
    device: str | None
    text: str
    use: list[str] = field(default_factory=list)  # the fastest so far first
    avoid: list[str] = field(default_factory=list)
    most_lost: float | None = None  # the extra time that one of `use` may take, as a share
    lines: list[str] = field(default_factory=list)
    settings: dict[str, Value] = field(default_factory=dict)  # for the first of `use`, from a sweep


def recommendations(run: Run, analysis: Analysis, folder: str = "RUN_DIR") -> list[Recommendation]:
    """One for each device on which anything was timed, the GPU's first."""
    devices = {case.name: case.device for case in run.cases}
    timed = {devices[cell.case] for cell in analysis.cells if cell.timing}
    standings = [each for each in reversed(analysis.standings) if each.device in timed]
    found = [
        _with_settings(_recommendation(run, analysis, standing, folder), run, analysis, folder)
        for standing in standings
    ]
    return found or [Recommendation(None, answer(run, analysis))]


def blocks(found: list[Recommendation]) -> list[Block]:
    return [block for each in found for block in (Strong(headline(each)), Bullets(each.lines))]


def headline(found: Recommendation) -> str:
    return f"On the GPU: {found.text}" if found.device == "cuda" else found.text


def _recommendation(
    run: Run, analysis: Analysis, standing: Standing, folder: str
) -> Recommendation:
    cases = {case.name for case in run.cases if case.device == standing.device}
    cells = [cell for cell in analysis.cells if cell.case in cases]
    compared = [found for found in analysis.comparisons if found.case in cases]
    avoid = dict(_avoided(run, standing, cells))
    use = [build for build in standing.ranking if build not in avoid]
    has_verdict = all(lead.low is not None for lead in standing.leads)
    if not (has_verdict and (standing.leads or avoid)):
        use = []
    losses = [standing.most_lost[build] for build in use if build in standing.most_lost]
    sentences = [_choice(run, standing, use, cells), *_tie_breakers(run, analysis, use, cells)]
    sentences += [f"Avoid {build}: {reason}." for build, reason in avoid.items()]
    lines = []
    if compared:
        costs = [cost for cost in analysis.costs if cost.case in cases]
        lines = [
            f"Outputs: {aspects.outputs(cells, standing.baseline)}.",
            f"Speed: {aspects.speed(run, standing, compared)}.",
            f"Memory: {aspects.memory(cells, costs)}.",
            *(
                []
                if _only_sweep(run, analysis, standing.device)
                else _more_time(run, standing.leads, folder)
            ),
        ]
    return Recommendation(
        device=standing.device,
        text=" ".join(sentences),
        use=use,
        avoid=list(avoid),
        most_lost=max(losses, default=0.0) if use else None,
        lines=lines,
    )


def _only_sweep(run: Run, analysis: Analysis, device: str | None) -> Sweep | None:
    """The one that has all the cases of a device, if it can recommend something."""
    found = [sweep for sweep in analysis.sweeps if sweep.device == device]
    cases = {case.name for case in run.cases if case.device == device}
    if len(found) == 1 and found[0].exact and cases == set(peers_of(run)[found[0].entries[0].case]):
        return found[0]
    return None


def _with_settings(
    found: Recommendation, run: Run, analysis: Analysis, folder: str
) -> Recommendation:
    """A build's average over good and bad settings matters less than its best."""
    compiling = [*sweeps.compiling_lines(run, analysis, found.device)]
    sweep = _only_sweep(run, analysis, found.device)
    if sweep is None:
        lines = [sweeps.sentence(run, s) for s in analysis.sweeps if s.device == found.device]
        if lines and len(run.builds) == 1:
            return replace(found, text=lines[0], lines=[*lines[1:], *compiling])
        return replace(found, lines=[*found.lines, *lines, *compiling])
    assert sweep.exact
    best, lines = sweep.entry(sweep.exact.best), [*found.lines, *compiling]
    lines += _more_time(run, sweep.leads, folder)
    text = sweeps.sentence(run, sweep)
    if any(lead.low is None for lead in sweep.leads):
        return replace(found, text=text, lines=lines)
    level = [lead for lead in sweep.exact.leads if lead.verdict != "faster"]
    use = list(dict.fromkeys([best.build, *(sweep.entry(lead.baseline).build for lead in level)]))
    avoid = [b.name for b in run.builds if found.device in b.devices and b.name not in use]
    if avoid:
        text += f" Avoid {listing(avoid, 'and')}: no setting there is both as fast and sound."
    return replace(
        found,
        text=text,
        use=use,
        avoid=avoid,
        most_lost=max([0.0, *(max(1 / x.low, x.high) - 1 for x in level if x.low and x.high)]),
        lines=[*lines, f"To deploy it: {export_command(run, best.build, best.case, folder)}"],
        settings=best.settings,
    )


def _avoided(run: Run, standing: Standing, cells: list[Cell]) -> Iterator[tuple[str, str]]:
    live = {cell.case for cell in cells if cell.timing}
    for build in run.builds:
        if standing.device not in build.devices:
            continue
        own = [cell for cell in cells if cell.build == build.name and cell.case in live]
        faults = [fault for cell in own if (fault := _fault(cell, standing, len(live) > 1))]
        beaten = [x for x in standing.leads if x.baseline == build.name and x.verdict == "faster"]
        if build.failure:
            yield build.name, "it could not be installed"
        elif faults:
            more = f" (and {plural(len(faults) - 1, 'more case')})" if faults[1:] else ""
            yield build.name, faults[0] + more
        elif beaten:
            yield build.name, f"{beaten[0].build} is {factor(beaten[0].speedup)}× as fast"


def _fault(cell: Cell, standing: Standing, names_case: bool) -> str | None:
    where = f"on {cell.case} " if names_case else ""
    if cell.outcome and cell.outcome.kind != "skipped":
        return f"{where}it fails ({cell.outcome.reason.rstrip('.')})"
    if cell.agreement and cell.agreement.disqualifies:
        return where + _FAULTS[cell.agreement.kind].format(baseline=standing.baseline)
    return None


def _choice(run: Run, standing: Standing, use: list[str], cells: list[Cell]) -> str:
    timed = list(dict.fromkeys(cell.build for cell in cells if cell.timing))
    if len(use) > 1:
        loss = max(standing.most_lost[build] for build in use)
        average = " on average" if len(standing.cases) > 1 else ""
        return (
            f"Use {listing(use, 'or')}: none of them takes over {math.ceil(100 * loss)}% longer "
            f"than the fastest{average}."
        )
    if use:
        return f"Use {use[0]}."
    if sum(standing.device in build.devices for build in run.builds) == 1:
        return f"{timed[0]} was measured alone. To compare it, select a second build too."
    if standing.baseline not in timed:
        return (
            f"No recommendation: the baseline {standing.baseline} could not be timed. "
            "Fix it, or choose another with --baseline."
        )
    if not standing.cases:
        return "No recommendation: no case ran in every build."
    if standing.leads:
        rounds = min(lead.rounds for lead in standing.leads)
        return (
            f"No recommendation yet: it takes {run.plan.least_rounds} rounds of timing, and this "
            f"run has {rounds}."
        )
    return (
        f"Only {timed[0]} could be timed." if standing.ranking else "No build can be recommended."
    )


def _tie_breakers(run: Run, analysis: Analysis, use: list[str], cells: list[Cell]) -> list[str]:
    peaks = {
        build: max(cell.timing.peak_memory for cell in cells if cell.build == build and cell.timing)
        for build in use
    }
    imports = {build: analysis.imports.get(build) or 0 for build in use}
    sizes = {build.name: build.size or 0 for build in run.builds if build.name in use}
    merits: dict[str, list[str]] = {}  # by build
    kinds: list[tuple[Mapping[str, float], str, Callable[[Any], str]]] = [
        (peaks, "needs the least memory", size),
        (imports, "starts soonest", duration),
        (sizes, "is the smallest", size),
    ]
    for values, merit, shown in kinds:
        least, most = min(values.values(), default=0), max(values.values(), default=0)
        if least and most >= _TIE_BREAKING * least:
            best = min(values, key=values.__getitem__)
            merits.setdefault(best, []).append(f"{merit} ({shown(least)} against {shown(most)})")
    return [f"{build} {listing(found, 'and')}." for build, found in merits.items()]


def _more_time(run: Run, leads: Sequence[Comparison], folder: str) -> Iterator[str]:
    """A range, since what it takes depends on where the truth lies."""
    unsure = [lead for lead in leads if lead.verdict == "unsure"]
    if not unsure or run.is_merge:
        return
    each = statistics.median(finished.seconds for finished in run.rounds[-3:])
    fewest = max(min(lead.more_rounds or math.inf, _most_rounds(run, lead)) for lead in unsure)
    most = max(_most_rounds(run, lead) for lead in unsure)
    if fewest + len(run.rounds) > run.plan.looks[-1]:
        yield "To tell them apart would take a quieter machine."
        return
    budget = 10 * math.ceil(most * each / 10)
    unit, seconds = ("minutes", 60) if budget > 120 else ("seconds", 1)
    low, high = max(int(fewest * each / seconds), 1), math.ceil(budget / seconds)
    span = f"{low} to {high}" if low < _WORTH_A_RANGE * high else f"about {high}"
    command = shlex.join(["torchmatrix", "bench", "--resume", folder, "--budget", str(budget)])
    yield f"To tell them apart, allow {span} more {unit}: {command}"


def _most_rounds(run: Run, lead: Comparison) -> int:
    if lead.low is None:
        return run.plan.looks[0] - lead.rounds
    return lead.most_rounds or max(run.plan.looks[-1] - lead.rounds, 1)
