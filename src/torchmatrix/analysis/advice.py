"""Which builds to use, the most that this can cost, and which to avoid."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from torchmatrix.analysis.comparer import is_faulty
from torchmatrix.method.parameters import LEAST_ROUNDS, MOST_ROUNDS
from torchmatrix.method.stopping import resolution
from torchmatrix.model.comparison import Analysis, Cell, Comparison, Standing, Sweep, WholeTiming
from torchmatrix.model.run import Run
from torchmatrix.model.sweeps import peers_of

# A round of whole runs takes this many times as long as their steps, because of start-up.
_START_UP = 1.25


@dataclass(frozen=True)
class Avoid:
    build: str
    why: Literal["not installed", "faulty", "slower", "no good setting"]
    faults: tuple[Cell, ...] = ()
    lead: Comparison | None = None  # This compares the fastest build with the one to avoid.


@dataclass(frozen=True)
class MoreTime:
    """This says how much more measuring it would take to make the choice."""

    least_seconds: float  # This is enough if the speedups stay as they are.
    most_seconds: float  # This is enough however the speedups change.
    # If no run is long enough to choose, this is the smallest gap that the longest run could show.
    resolution: float | None = None


@dataclass(frozen=True)
class Advice:
    standing: Standing
    use: tuple[str, ...]  # The fastest build so far comes first.
    avoid: tuple[Avoid, ...]
    # This is the extra time that a build in `use` may take, as a share of the fastest one's.
    most_lost: float | None
    more_time: MoreTime | None
    # This is set if one sweep has all the cases, and so makes the choice.
    sweep: Sweep | None = None


def advice(run: Run, analysis: Analysis) -> list[Advice]:
    """Return advice for each device on which anything was timed, the GPU's first."""
    per_device = []
    for standing in reversed(analysis.standings):
        cases = {case.name for case in run.cases if case.device == standing.device}
        cells = [cell for cell in analysis.cells if cell.case in cases]
        if any(cell.timing for cell in cells):
            of_builds = _of_builds(run, standing, cells, analysis.wholes)
            sweep = _only_sweep(run, analysis.sweeps, cases)
            per_device.append(_of_settings(run, of_builds, sweep) if sweep else of_builds)
    return per_device


def _of_builds(
    run: Run, standing: Standing, cells: Sequence[Cell], wholes: Sequence[WholeTiming]
) -> Advice:
    avoid, losses = tuple(_avoided(run, standing, cells)), standing.most_lost
    use = [build for build in losses if all(avoided.build != build for avoided in avoid)]
    if not all(lead.low for lead in standing.leads) or not (standing.leads or avoid):
        use = []
    # Once the choice is made, name only the builds that are known to be within the margin.
    if use and losses[use[0]] <= run.plan.margin:
        use = [build for build in use if losses[build] <= run.plan.margin]
    most_lost = max((losses[build] for build in use), default=None)
    is_chosen = bool(use) and losses[use[0]] <= run.plan.margin
    more_time = None if is_chosen else _more_time(run, standing.leads, wholes)
    return Advice(standing, tuple(use), avoid, most_lost, more_time)


def _avoided(run: Run, standing: Standing, cells: Sequence[Cell]) -> Iterator[Avoid]:
    live_cases = {cell.case for cell in cells if cell.timing or cell.covered("tests")}
    leads = {lead.baseline: lead for lead in standing.leads}
    for build in (build for build in run.builds if standing.device in build.devices):
        own_cells = (cell for cell in cells if cell.build == build.name and cell.case in live_cases)
        faults = [cell for cell in own_cells if is_faulty(cell.outcome, cell.agreement)]
        lead = leads.get(build.name)
        if build.failure:
            yield Avoid(build.name, "not installed")
        elif faults:
            yield Avoid(build.name, "faulty", tuple(faults))
        elif lead and _is_beyond_margin(run, lead):
            yield Avoid(build.name, "slower", lead=lead)


def _is_beyond_margin(run: Run, lead: Comparison) -> bool:
    """Return whether a lead is known to be larger than the margin.

    A gap within the margin is `same` in one run and `faster` in the next, and advice must not flip.
    """
    return (lead.low or 0) > 1 + run.plan.margin


def _only_sweep(run: Run, sweeps: Sequence[Sweep], cases: set[str]) -> Sweep | None:
    covering = (sweep for sweep in sweeps if cases == set(peers_of(run)[sweep.entries[0].case]))
    return next((sweep for sweep in covering if sweep.exact), None)


def _of_settings(run: Run, advised: Advice, sweep: Sweep) -> Advice:
    """Return the advice, revised to judge each build by its best setting in the sweep.

    A build's average over good and bad settings matters less than its best.
    """
    assert sweep.exact
    advised = replace(advised, sweep=sweep, more_time=_more_time(run, sweep.leads))
    if not all(lead.low for lead in sweep.leads):
        return advised
    best, leads = sweep.entry(sweep.exact.best).build, sweep.exact.leads
    unbeaten = [lead for lead in leads if lead.verdict != "faster"]
    close_builds = {
        sweep.entry(lead.baseline).build for lead in leads if not _is_beyond_margin(run, lead)
    }
    builds = [build.name for build in run.builds if sweep.device in build.devices]
    return replace(
        advised,
        use=tuple(dict.fromkeys([best, *(sweep.entry(lead.baseline).build for lead in unbeaten)])),
        avoid=tuple(
            Avoid(name, "no good setting") for name in builds if name not in (best, *close_builds)
        ),
        most_lost=max(
            [
                0.0,
                *(max(1 / lead.low, lead.high) - 1 for lead in unbeaten if lead.low and lead.high),
            ]
        ),
    )


def _more_time(
    run: Run, leads: Sequence[Comparison], wholes: Sequence[WholeTiming] = ()
) -> MoreTime | None:
    """Estimate how much longer the run must go on to make the choice.

    Return None once the fastest so far is known to lose no more than the margin, and for a merged
    or migrated run.
    """
    open_leads = [lead for lead in leads if (lead.low or 0) < 1 / (1 + run.plan.margin)]
    if not open_leads or run.is_merge or run.migrated_from:
        return None
    round_seconds = statistics.median(finished.seconds for finished in run.rounds[-3:])
    round_seconds = max(
        round_seconds, _START_UP * sum(sum(whole.seconds.values()) for whole in wholes)
    )
    least_rounds = most_rounds = 0
    for lead in open_leads:
        if lead.low and not lead.more_rounds:
            return MoreTime(math.inf, math.inf, math.expm1(resolution(lead)))
        longest = MOST_ROUNDS if lead.low else 3 * LEAST_ROUNDS
        least_rounds = max(least_rounds, lead.more_rounds or 0)
        most_rounds = max(most_rounds, least_rounds, lead.most_rounds or longest - lead.rounds)
    return MoreTime(least_rounds * round_seconds, most_rounds * round_seconds)
