"""What the report says about settings, and about torch.compile."""

from collections.abc import Iterator

from torchmatrix.method.parameters import LEAST_ROUNDS
from torchmatrix.model.comparison import Analysis, Choice, CompileCost, Entry, Sweep
from torchmatrix.model.run import Run
from torchmatrix.report.figures import (
    MISSING,
    duration,
    factor,
    interval,
    listing,
    plural,
    throughput,
)
from torchmatrix.report.outputs import in_brief
from torchmatrix.report.page import Table

_MOST_NAMED = 3


def sentence(sweep: Sweep) -> str:
    rounds = min((entry.against.rounds for entry in sweep.entries if entry.against), default=0)
    if rounds < LEAST_ROUNDS:
        return (
            f"No recommendation yet for {sweep.subject}: it takes {LEAST_ROUNDS} rounds "
            f"of timing, and this run has {rounds}. So far {sweep.entries[0].label} leads."
        )
    if not sweep.exact:
        return f"No setting can be recommended for {sweep.subject}: the outputs of each are off."
    text = f"For {sweep.subject}, use {_chosen(sweep, sweep.exact)}"
    if sweep.lossy and _gains(sweep.lossy, sweep.exact):
        change = _output_error(sweep.entry(sweep.lossy.best))
        text += f" If the outputs may change {change}, use {_chosen(sweep, sweep.lossy)}"
    return text


def _chosen(sweep: Sweep, choice: Choice) -> str:
    text, against = choice.best, sweep.entry(choice.best).against
    if against:
        text += f": {factor(against.speedup)}× the speed of {sweep.reference} ({interval(against)})"
    elif choice.leads and choice.leads[0].verdict == "faster":
        lead = choice.leads[0]
        text += f": {factor(lead.speedup)}× the speed of {lead.baseline} ({interval(lead)})"
    unbeaten = [lead.baseline for lead in choice.leads if lead.verdict != "faster"]
    if not unbeaten:
        return f"{text}."
    if len(unbeaten) > _MOST_NAMED:
        return f"{text}. It is not shown to be faster than {len(unbeaten)} others in the table."
    return f"{text}. It is not shown to be faster than {'; or '.join(unbeaten)}."


def _gains(lossy: Choice, exact: Choice) -> bool:
    return any(lead.baseline == exact.best and lead.verdict == "faster" for lead in lossy.leads)


def _output_error(entry: Entry) -> str:
    error = entry.agreement.error if entry.agreement else None
    return "by an amount that was not measured" if error is None else f"by {_percent(error)}"


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.995 else f"{share:.0%}"


def table(analysis: Analysis) -> Table:
    rows = []
    rates = {
        (cell.build, cell.case): throughput(cell.timing) for cell in analysis.cells if cell.timing
    }
    for sweep in analysis.sweeps:
        for entry in sweep.entries:
            speed = duration(entry.seconds), rates[entry.build, entry.case]
            judged = "", "", "reference"
            if comparison := entry.against:
                judged = f"{factor(comparison.speedup)}×", interval(comparison), comparison.verdict
            rows.append((sweep.subject, entry.label, *speed, *judged, _outputs(entry)))
    figures = "Time", "Throughput", "Speedup"
    headers = "Case", "Build and settings", *figures, "Interval", "Verdict", "Outputs"
    return Table(headers, rows, figures).filled()


def _outputs(entry: Entry) -> str:
    if entry.is_lossy and entry.agreement and entry.agreement.error is not None:
        too_much = "" if entry.is_sound else ", too much"
        return f"lossy: off by {_percent(entry.agreement.error)}{too_much}"
    if not entry.is_sound and not (entry.agreement and entry.agreement.disqualifies):
        return "off against the baseline"
    return in_brief(entry.agreement)


def compiling_table(analysis: Analysis) -> Table:
    rows = [
        (
            *(cost.case, cost.build),
            *(duration(cost.cold_seconds), duration(cost.cached_seconds)),
            *(str(cost.graph_breaks), str(cost.recompiles), _payback(cost)),
        )
        for cost in analysis.compiled
    ]
    figures = "Cold compile", "Cached", "Graph breaks", "Recompiles"
    return Table(("Case", "Build", *figures, "Pays"), rows, figures).filled()


def _payback(cost: CompileCost) -> str:
    against = cost.against_eager
    if against is None:
        return MISSING
    if against.verdict == "unsure":
        return "unsure"
    if against.verdict != "faster":
        return "never" if against.verdict == "slower" else "never by more than the margin"
    steps = {"cold": cost.pays_after_cold, "cached": cost.pays_after_cached}
    return "after " + ", ".join(
        f"{count:,} steps {cache_state}" for cache_state, count in steps.items() if count
    )


def compiling_lines(run: Run, analysis: Analysis, device: str | None) -> Iterator[str]:
    cases = {case.name for case in run.cases if case.device == device}
    compared = {
        cost: cost.against_eager
        for cost in analysis.compiled
        if cost.case in cases and cost.against_eager and cost.against_eager.low
    }
    paying = [cost for cost in compared if cost.pays_after_cold or cost.pays_after_cached]
    if paying:
        best = max(paying, key=lambda cost: compared[cost].speedup)
        yield (
            f"Compiling pays in {len(paying)} of {plural(len(compared), 'case')}; for "
            f"{best.case} in {best.build}, {_payback(best)}."
        )
    elif compared and all(against.verdict != "unsure" for against in compared.values()):
        best = max(compared, key=lambda cost: compared[cost].speedup)
        builds = listing([cost.build for cost in compared], "or")
        yield (
            f"Compiling never pays in {builds}: at best a compiled step has "
            f"{factor(compared[best].speedup)}× the speed of an eager one."
        )
    elif compared:
        yield "Compiling is not shown to pay."
