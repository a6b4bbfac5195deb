"""The answer in a sentence."""

from torchmatrix.model.comparison import Analysis, Cell, Comparison, Standing
from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.releases import numbers
from torchmatrix.model.run import Run
from torchmatrix.report import sweeps
from torchmatrix.report.figures import confidence, factor, interval, plural

_FAULTS = {
    "fails": "{build} fails on {where}",
    "nan": "{build} gives NaN on {where}",
    "wrong": "{build} is wrong on {where}, by a float64 reference",
    "differs": "{build} and {baseline} give different outputs on {where}, and nothing shows which "
    "is right",
}


def answer(run: Run, analysis: Analysis) -> str:
    if not run.rounds:
        return "Nothing was measured: the run ended before its first round did."
    device = {case.name: case.device for case in run.cases}
    timed = {device[cell.case] for cell in analysis.cells if cell.timing}
    standings = [standing for standing in analysis.standings if standing.device in timed]
    if not standings:
        reasons = {cell.outcome.reason for cell in analysis.cells if cell.outcome}
        cause = f" The cause: {reasons.pop().rstrip('.')}." if len(reasons) == 1 else ""
        return f"Nothing was measured: every case failed or was skipped.{cause}"
    settings = [sweeps.sentence(run, sweep) for sweep in analysis.sweeps]
    if settings and len(run.builds) == 1:
        return " ".join(settings)
    if len(standings) == 1 and standings[0].device == "cpu":
        return " ".join([_sentence(run, analysis, standings[0]), *settings])
    builds = [f"On {s.device}: {_sentence(run, analysis, s)}" for s in standings]
    return " ".join([*builds, *settings])


def differences(run: Run, build: str, other: str) -> str:
    """The versions in which two builds differ, which a verdict compares as well."""
    found = {record.name: record.fingerprint for record in run.builds}
    ours, theirs = _axes(found[build]), _axes(found[other])
    return ", ".join(
        f"{axis} {value} against {theirs[axis]}"
        for axis, value in ours.items()
        if theirs.get(axis, value) != value
    )


def _axes(found: Fingerprint | None) -> dict[str, str]:
    if found is None:
        return {}
    axes = {"torch": numbers(found.torch), "Python": numbers(found.python)[:2]}
    if found.gpu and found.cuda:
        axes["CUDA"] = numbers(found.cuda)
    return {axis: ".".join(map(str, version)) for axis, version in axes.items()}


def _sentence(run: Run, analysis: Analysis, standing: Standing) -> str:
    cases = {case.name for case in run.cases if case.device == standing.device}
    timed = list(dict.fromkeys(c.build for c in analysis.cells if c.timing and c.case in cases))
    selected = [build.name for build in run.builds if standing.device in build.devices]
    if len(selected) == 1:
        return (
            f"{timed[0]} was measured alone, so there is no verdict. To compare it, select a "
            "second build too; the list command shows them."
        )
    if standing.baseline not in timed:
        return (
            f"There is no verdict, because the baseline {standing.baseline} could not be timed. "
            "Fix it, or choose another with --baseline."
        )
    if len(timed) == 1:
        return f"Only {timed[0]} could be timed.{_faults(run, analysis, standing)}"
    if not standing.cases:
        return "No case ran in every build, so the verdicts are per case only."
    faults = _faults(run, analysis, standing)
    ranked = _ranking(run, standing, standing.lead) if standing.lead else ""
    # A large change in speed matters even in a build that has something against it.
    speeds = [
        f" {found.build} has {_speed(run, found)}."
        for found in standing.overall
        if standing.lead is None or found.build in standing.disqualified
    ]
    return (ranked + faults + "".join(speeds)).strip()


def _faults(run: Run, analysis: Analysis, standing: Standing) -> str:
    """A sentence for each build and kind of fault. With no reference, neither side is blamed."""
    cases = {case.name for case in run.cases if case.device == standing.device}
    faults: dict[tuple[str, str], list[Cell]] = {}
    for cell in analysis.cells:
        if cell.case in cases and cell.outcome and cell.outcome.kind != "skipped":
            faults.setdefault((cell.build, "fails"), []).append(cell)
        elif cell.case in cases and cell.agreement and cell.agreement.disqualifies:
            faults.setdefault((cell.build, cell.agreement.kind), []).append(cell)
    sentences = []
    for (build, kind), cells in faults.items():
        where = cells[0].case if len(cells) == 1 else f"{len(cells)} cases"
        cause = f": {cells[0].outcome.reason}" if cells[0].outcome and len(cells) == 1 else ""
        text = _FAULTS[kind].format(build=build, baseline=standing.baseline, where=where)
        sentences.append(f" {text}{cause.rstrip('.')}.")
    return "".join(sentences)


def _ranking(run: Run, standing: Standing, lead: Comparison) -> str:
    count = len(standing.cases)
    over = f"over {count} cases" if count > 1 else f"on {standing.cases[0]}"
    speed = _speed(run, lead)
    against = next((c for c in standing.overall if c.build == lead.build), None)
    also = ""
    if against and lead.baseline != standing.baseline:
        also = f" {lead.build} has {_speed(run, against)}, the baseline."
    if standing.winner:
        sure = confidence(run.plan)
        return f"{lead.build} is fastest {over}, with {sure} confidence: {speed}.{also}"
    if lead.verdict == "same":
        margin = f"{run.plan.margin * 100:g}%"
        return (
            f"No build is fastest {over}: {lead.build} and {lead.baseline} are the same to within "
            f"{margin}; {lead.build} has {speed}.{also}"
        )
    if lead.low is None:
        return (
            f"Unsure: a verdict needs {run.plan.least_rounds} rounds, and the run ended after "
            f"{lead.rounds}. So far {lead.build} leads {over}, with {speed}."
        )
    more = (
        f"About {plural(lead.more_rounds, 'more round')}" if lead.more_rounds else "Only less noise"
    )
    return (
        f"Unsure which build is fastest {over}: {lead.build} leads with {speed}.{also} "
        f"{more} would settle it."
    )


def _speed(run: Run, found: Comparison) -> str:
    aside = [interval(found)] if found.low is not None else []
    aside += filter(None, [differences(run, found.build, found.baseline)])
    text = f"{factor(found.speedup)}× the speed of {found.baseline}"
    return f"{text} ({'; '.join(aside)})" if aside else text
