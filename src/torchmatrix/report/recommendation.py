"""The advice in words: which builds to use, the most that this can cost, and which to avoid."""

import math
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torchmatrix.analysis.advice import Advice, Avoid, MoreTime, advice
from torchmatrix.method.parameters import LEAST_ROUNDS
from torchmatrix.model.comparison import Analysis, Aspect, Cell, Standing
from torchmatrix.model.devices import GPU
from torchmatrix.model.options import Value
from torchmatrix.model.run import Run
from torchmatrix.report import aspects, sweeps
from torchmatrix.report.commands import export_command
from torchmatrix.report.figures import duration, factor, listing, plural, size
from torchmatrix.report.marks import checks_of, mark_of
from torchmatrix.report.page import Block, Bullets, Checklist, Code, Mark, Row, Strong, sentence

_TIE_BREAKING = 1.25  # A difference in memory, start-up or size is mentioned from this ratio on.
# A run is too noisy to choose if the fastest build so far may lose more than this many margins.
_TOO_NOISY = 3
# A time is given as a range only if the lower end is below this share of the upper one.
_WORTH_A_RANGE = 0.8
_FAULTS = {
    "nan": "it returns NaN",
    "wrong": "its results are wrong",
    "differs": "its results differ from {baseline}'s, and nothing shows which is right",
}


@dataclass(frozen=True)
class Recommendation:
    device: str | None
    text: str
    use: list[str] = field(default_factory=list)  # The fastest build so far comes first.
    avoid: list[str] = field(default_factory=list)
    # This is the extra time that a build in `use` may take, as a share of the fastest one's.
    most_lost: float | None = None
    # These are the settings that a sweep has chosen for the first build in `use`.
    settings: dict[str, Value] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    commands: list[tuple[str, str]] = field(default_factory=list)  # Each has its purpose first.

    def as_data(self) -> dict[str, object]:
        """Return the recommendation as comparison.json has it.

        All that follows its text is given as plain lines.
        """
        lines = [f"{row.label}: {row.text}" for row in self.rows]
        lines += [*self.notes, *(" ".join(command) for command in self.commands)]
        names = "device", "text", "use", "avoid", "most_lost", "settings"
        return {**{name: getattr(self, name) for name in names}, "lines": lines}


def recommendations(
    run: Run, analysis: Analysis, folder: str | None = None
) -> list[Recommendation]:
    """Return a recommendation for each device on which anything was timed, the GPU's first.

    A stored report does not know its `folder`, so its commands take the latest run.
    """
    per_device = [_worded(advised, run, analysis, folder) for advised in advice(run, analysis)]
    return per_device or [Recommendation(None, _nothing_measured(run, analysis))]


def blocks(per_device: list[Recommendation]) -> list[Block]:
    page: list[Block] = []
    for recommendation in per_device:
        page += [
            Strong(headline(recommendation)),
            Checklist(recommendation.rows),
            Bullets(recommendation.notes),
        ]
        for purpose, command in recommendation.commands:
            page += [purpose, Code(command, "sh")]
    return page


def headline(recommendation: Recommendation) -> str:
    return (
        f"On the GPU: {recommendation.text}"
        if recommendation.device == GPU
        else recommendation.text
    )


def answer(run: Run, analysis: Analysis) -> str:
    return " ".join(map(headline, recommendations(run, analysis)))


def _nothing_measured(run: Run, analysis: Analysis) -> str:
    if not run.rounds:
        return "Nothing was measured: the run ended before its first round did."
    if tested := [agreement for cell in analysis.cells if (agreement := cell.agreement)]:
        return " ".join(
            f"In {agreement.build}, {agreement.reason or 'no test newly fails'}."
            for agreement in tested
        )
    if passed := [coverage for cell in analysis.cells if (coverage := cell.covered("tests"))]:
        return f"{passed[0].build} passes {plural(passed[0].steps, 'test')}, and was not compared."
    reasons = {cell.outcome.reason for cell in analysis.cells if cell.outcome}
    cause = f" The cause: {reasons.pop().rstrip('.')}." if len(reasons) == 1 else ""
    return f"Nothing was measured: every case failed or was skipped.{cause}"


def _worded(advised: Advice, run: Run, analysis: Analysis, folder: str | None) -> Recommendation:
    standing, sweep, settings = advised.standing, advised.sweep, {}
    cases = {case.name for case in run.cases if case.device == standing.device}
    cells = [cell for cell in analysis.cells if cell.case in cases]
    of_sweeps = [
        sweeps.sentence(device_sweep)
        for device_sweep in analysis.sweeps
        if device_sweep.device == standing.device
    ]
    if of_sweeps and (sweep or len(run.builds) == 1):
        sentences = [of_sweeps.pop(0)]
    else:
        sentences = [
            _choice(run, advised, cells, analysis),
            *_tie_breakers(run, analysis, advised.use, cells),
        ]
    names_cases = len({cell.case for cell in cells if cell.timing}) > 1
    sentences += [
        f"Avoid {avoided.build}: {_reason(avoided, standing.baseline, names_cases)}."
        for avoided in advised.avoid
    ]
    notes, commands = [*of_sweeps, *sweeps.compiling_lines(run, analysis, standing.device)], []
    if advised.more_time and advised.more_time.resolution:
        notes.append(
            "More time is unlikely to help: on this machine, even the longest run tells no gap "
            f"under {advised.more_time.resolution:.0%}."
        )
    elif advised.more_time:
        commands.append(_more_time(advised.more_time, folder))
    if sweep and sweep.exact and all(lead.low for lead in sweep.leads):
        best = sweep.entry(sweep.exact.best)
        settings = best.settings
        commands.append(("To deploy it:", export_command(run, best.build, best.case, folder)))
    return Recommendation(
        device=standing.device,
        text=" ".join(sentences),
        use=[*advised.use],
        avoid=[avoided.build for avoided in advised.avoid],
        most_lost=advised.most_lost,
        settings=settings,
        rows=_rows(run, analysis, standing, cells),
        notes=notes,
        commands=commands,
    )


def _rows(run: Run, analysis: Analysis, standing: Standing, cells: list[Cell]) -> list[Row]:
    """Return the rows on results, errors, speed and memory.

    Return no rows if nothing was compared, as in a run of one build.
    """
    cases = {cell.case for cell in cells}
    if not (
        compared := [comparison for comparison in analysis.comparisons if comparison.case in cases]
    ):
        return []

    def mark(aspect: Aspect) -> Mark:
        return mark_of([check for check in checks_of(analysis, aspect) if check.case in cases])

    failing = [cell.build for cell in cells if cell.outcome and cell.outcome.kind != "skipped"]
    errors = f"A case fails in {listing(failing, 'and')}." if failing else "None."
    costs = [cost for cost in analysis.costs if cost.case in cases]
    kinds = {
        cell.agreement and cell.agreement.kind
        for cell in cells
        if cell.build != standing.baseline and cell.timing
    }
    of_results = "open" if mark("results") == "good" and kinds != {"agree"} else mark("results")
    is_unsure = any(comparison.verdict == "unsure" for comparison in compared)
    return [
        Row(of_results, "Results", sentence(aspects.outputs(cells, standing.baseline))),
        Row("bad" if failing else "good", "Errors", errors),
        Row("open" if is_unsure else "good", "Speed", f"{aspects.speed(run, standing, compared)}."),
        Row(mark("memory"), "Memory", f"{aspects.memory(cells, costs)}."),
    ]


def _reason(avoid: Avoid, baseline: str, names_cases: bool) -> str:
    if avoid.lead:
        return f"{avoid.lead.build} is {factor(avoid.lead.speedup)}× as fast"
    if avoid.why == "not installed":
        return "it could not be installed"
    if avoid.why == "no good setting":
        return "no setting there is both as fast and sound"
    first, *others = avoid.faults
    if first.outcome:
        fault = f"it fails ({first.outcome.reason.rstrip('.')})"
    else:
        assert first.agreement
        fault = _FAULTS[first.agreement.kind].format(baseline=baseline)
        fault = first.agreement.reason if first.agreement.stage == "tests" else fault
    more = f" (and {plural(len(others), 'more case')})" if others else ""
    return f"on {first.case} {fault}{more}" if names_cases else fault + more


def _choice(run: Run, advised: Advice, cells: list[Cell], analysis: Analysis) -> str:
    standing, use, wholes = advised.standing, advised.use, analysis.wholes
    timed = list(dict.fromkeys(cell.build for cell in cells if cell.timing))
    if use:
        return _use(run, advised)
    if sum(standing.device in build.devices for build in run.builds) == 1:
        return f"{timed[0]} was measured alone. To compare it, select a second build too."
    if standing.baseline not in timed:
        return (
            f"No recommendation: the baseline {standing.baseline} could not be timed. "
            "Fix it, or choose another with --baseline."
        )
    if not standing.cases:
        return "No recommendation: no case ran in every build."
    if standing.leads and set(analysis.too_busy) & set(standing.cases):
        return "No recommendation: the machine is too busy with other programs to time the builds."
    if standing.leads and [whole.case for whole in wholes] == list(standing.cases):
        lead, seconds = standing.leads[0], wholes[0].seconds
        return (
            f"{lead.build} is ahead, with {duration(seconds[lead.build])} against "
            f"{duration(seconds[lead.baseline])} in {lead.baseline}. That is unsure: a verdict "
            f"takes {LEAST_ROUNDS} such runs, and the budget has held {lead.rounds}."
        )
    if standing.leads:
        rounds = min(lead.rounds for lead in standing.leads)
        return (
            f"No recommendation yet: it takes {LEAST_ROUNDS} rounds of timing, and this run has "
            f"{rounds}."
        )
    return (
        f"Only {timed[0]} could be timed." if standing.ranking else "No build can be recommended."
    )


def _use(run: Run, advised: Advice) -> str:
    standing, use = advised.standing, advised.use
    if standing.most_lost[use[0]] > _TOO_NOISY * run.plan.margin:
        doubt = min(standing.leads, key=lambda lead: lead.low or 0)
        assert doubt.low and doubt.high
        return (
            f"Too noisy to choose: {doubt.build} has {factor(doubt.low)}× to "
            f"{factor(doubt.high)}× the speed of {doubt.baseline}."
        )
    if not advised.most_lost and len(use) == 1:
        return f"Use {use[0]}."
    limit = f"{math.ceil(100 * (advised.most_lost or 0))}% longer than the fastest"
    limit += " on average" if len(standing.cases) > 1 else ""
    if len(use) == 1:
        return f"Use {use[0]}: it takes at most {limit}."
    return f"Use {listing(use, 'or')}: none of them takes over {limit}."


def _tie_breakers(
    run: Run, analysis: Analysis, use: Sequence[str], cells: list[Cell]
) -> Iterator[str]:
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
    return (f"{build} {listing(phrases, 'and')}." for build, phrases in merits.items())


def _more_time(needed: MoreTime, folder: str | None) -> tuple[str, str]:
    """Give a range of time, since what it takes depends on where the truth lies."""
    budget = 10 * math.ceil(needed.most_seconds / 10)
    unit, seconds = ("minutes", 60) if budget > 120 else ("seconds", 1)
    low, high = max(int(needed.least_seconds / seconds), 1), math.ceil(budget / seconds)
    span = f"{low} to {high}" if low < _WORTH_A_RANGE * high else f"about {high}"
    command = shlex.join(
        ["torchmatrix", "bench", "--resume", *filter(None, [folder]), "--budget", str(budget)]
    )
    return f"To tell them apart, allow {span} more {unit}:", command
