"""Latency, memory and start-up against the baseline, each with an interval and a verdict."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import Literal

from torchmatrix.analysis.latency import percentiles_by_round
from torchmatrix.method.estimate import ErrorShare, Figures, compare, estimate, log_ratios
from torchmatrix.method.stopping import spent_on_costs
from torchmatrix.method.times import Times
from torchmatrix.model.comparison import Comparison, Cost, CostKind
from torchmatrix.model.run import Sample
from torchmatrix.model.sweeps import Place

MARGINS: dict[CostKind, float] = {
    "memory": 0.1,
    "GPU memory": 0.1,
    "first call": 0.25,
    "import": 0.25,
}
MARGINS |= {"p50": 0.05, "p99": 0.1}
LEAST_OWN_MEMORY = 20e6  # A difference in memory matters only from this many bytes on.
_NOTABLE_MEMORY = 1.25
# Smaller figures are raised to this one, since the harness's own heap varies by megabytes.
_LEAST_MEMORY = 10e6
_VERDICTS: dict[str, Literal["lower", "higher", "same", "unsure"]] = {
    "faster": "lower",
    "slower": "higher",
    "same": "same",
    "unsure": "unsure",
}


def costs(times: Times, comparisons: Sequence[Comparison]) -> tuple[Cost, ...]:
    pairs = [pair for pair in _pairs(times, comparisons) if pair[-1].keys() & pair[-2].keys()]
    gate = times.run.plan.gate

    def alpha(what: CostKind, case: str | None) -> ErrorShare:
        is_guarded = what == "p99" and case and gate and gate.p99
        last_round = times.last_round(case) if case and is_guarded else None
        return spent_on_costs(times.run, len(pairs), last_round)

    return tuple(_cost(*pair, alpha(pair[0], pair[3])) for pair in pairs)


def is_notable_memory(cost: Cost) -> bool:
    is_decided = cost.verdict in ("lower", "higher") or cost.low is None
    is_large = max(cost.ratio, 1 / cost.ratio) > _NOTABLE_MEMORY
    is_large &= abs(cost.value - cost.baseline_value) > LEAST_OWN_MEMORY
    return cost.what in ("memory", "GPU memory") and is_decided and is_large


def figures_of(times: Times, place: Place, what: CostKind) -> Figures:
    by_round = defaultdict(list)
    for process in times.processes(place):
        if figure := _figure(what, process.sample):
            by_round[process.round].append(figure)
    return {number: geometric_mean(figures) for number, figures in by_round.items()}


def _pairs(
    times: Times, comparisons: Sequence[Comparison]
) -> Iterator[tuple[CostKind, str, str, str | None, Figures, Figures]]:
    gate = times.run.plan.gate
    kinds = ("own", "built-in") if gate and gate.p99 else ("own",)
    with_latency = {case.name for case in times.run.cases if case.kind in kinds}
    for comparison in comparisons:
        pair = comparison.build, comparison.baseline
        what: CostKind
        for what in ("memory", "GPU memory", "first call"):
            ours, theirs = (figures_of(times, (build, comparison.case), what) for build in pair)
            yield what, *pair, comparison.case, ours, theirs
        for what in ("p50", "p99") if comparison.case in with_latency else ():
            places = (comparison.build, comparison.case), (comparison.baseline, comparison.case)
            ours, theirs = percentiles_by_round(times, places, what)
            yield what, *pair, comparison.case, ours, theirs
    for pair in dict.fromkeys(
        (comparison.build, comparison.baseline) for comparison in comparisons
    ):
        ours, theirs = (
            {
                finished.number: finished.imports[build]
                for finished in times.run.rounds
                if finished.imports.get(build)
            }
            for build in pair
        )
        yield "import", *pair, None, ours, theirs


def _figure(what: CostKind, sample: Sample) -> float | None:
    if what == "first call":
        return None if sample.is_cached else sample.first_call
    used = sample.own_memory if what == "memory" else sample.peak_gpu_memory
    return None if used is None else max(used, _LEAST_MEMORY)


def _cost(
    what: CostKind,
    build: str,
    baseline: str,
    case: str | None,
    ours: Figures,
    theirs: Figures,
    alpha: ErrorShare,
) -> Cost:
    rounds = log_ratios(ours, theirs)
    comparison = compare(build, baseline, case or "", estimate(rounds), alpha, MARGINS[what])
    return Cost(
        what=what,
        build=build,
        baseline=baseline,
        case=case,
        value=geometric_mean(ours[number] for number in rounds),
        baseline_value=geometric_mean(theirs[number] for number in rounds),
        ratio=1 / comparison.speedup,
        low=1 / comparison.high if comparison.high else None,
        high=1 / comparison.low if comparison.low else None,
        verdict=_VERDICTS[comparison.verdict],
        rounds=len(rounds),
    )
