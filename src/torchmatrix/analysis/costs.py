"""Memory, first call and import time against the baseline, each with an interval and a verdict."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import Literal

from torchmatrix.method.estimate import Alpha, Figures, compare, estimate, log_ratios
from torchmatrix.method.stopping import spent_on_costs
from torchmatrix.method.times import Times
from torchmatrix.model.comparison import Comparison, Cost
from torchmatrix.model.run import Sample
from torchmatrix.model.sweeps import Place

What = Literal["memory", "GPU memory", "first call", "import"]

MARGINS: dict[What, float] = {"memory": 0.1, "GPU memory": 0.1, "first call": 0.25, "import": 0.25}
LEAST_OWN_MEMORY = 20e6  # by which two builds must differ for it to matter
_NOTABLE_MEMORY = 1.25
_LEAST_MEMORY = 10e6  # less counts as this much: the harness's own heap varies by megabytes
_VERDICTS: dict[str, Literal["lower", "higher", "same", "unsure"]] = {
    "faster": "lower",
    "slower": "higher",
    "same": "same",
    "unsure": "unsure",
}


def costs(times: Times, comparisons: Sequence[Comparison]) -> tuple[Cost, ...]:
    pairs = [pair for pair in _pairs(times, comparisons) if pair[-1].keys() & pair[-2].keys()]
    return tuple(_cost(*pair, spent_on_costs(times.run, len(pairs))) for pair in pairs)


def is_notable_memory(cost: Cost) -> bool:
    is_decided = cost.verdict in ("lower", "higher") or cost.low is None
    is_large = max(cost.ratio, 1 / cost.ratio) > _NOTABLE_MEMORY
    is_large &= abs(cost.value - cost.baseline_value) > LEAST_OWN_MEMORY
    return cost.what in ("memory", "GPU memory") and is_decided and is_large


def figures_of(times: Times, place: Place, what: What) -> Figures:
    found = defaultdict(list)
    for process in times.processes(place):
        if figure := _figure(what, process.sample):
            found[process.round].append(figure)
    return {number: geometric_mean(figures) for number, figures in found.items()}


def _pairs(
    times: Times, comparisons: Sequence[Comparison]
) -> Iterator[tuple[What, str, str, str | None, Figures, Figures]]:
    for found in comparisons:
        pair = found.build, found.baseline
        what: What
        for what in ("memory", "GPU memory", "first call"):
            ours, theirs = (figures_of(times, (build, found.case), what) for build in pair)
            yield what, *pair, found.case, ours, theirs
    for pair in dict.fromkeys((found.build, found.baseline) for found in comparisons):
        ours, theirs = (
            {r.number: r.imports[build] for r in times.run.rounds if r.imports.get(build)}
            for build in pair
        )
        yield "import", *pair, None, ours, theirs


def _figure(what: What, sample: Sample) -> float | None:
    if what == "first call":
        return None if sample.is_cached else sample.first_call
    used = sample.own_memory if what == "memory" else sample.peak_gpu_memory
    return None if used is None else max(used, _LEAST_MEMORY)


def _cost(
    what: What,
    build: str,
    baseline: str,
    case: str | None,
    ours: Figures,
    theirs: Figures,
    alpha: Alpha,
) -> Cost:
    rounds = log_ratios(ours, theirs)
    found = compare(build, baseline, case or "", estimate(rounds), alpha, MARGINS[what])
    return Cost(
        what=what,
        build=build,
        baseline=baseline,
        case=case,
        value=geometric_mean(ours[number] for number in rounds),
        baseline_value=geometric_mean(theirs[number] for number in rounds),
        ratio=1 / found.speedup,
        low=1 / found.high if found.high else None,
        high=1 / found.low if found.low else None,
        verdict=_VERDICTS[found.verdict],
        rounds=len(rounds),
    )
