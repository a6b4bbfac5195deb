"""What torch.compile costs in each cell that uses it, and after how many steps it has paid."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from torchmatrix.analysis.sweeps import Sweeps
from torchmatrix.method.times import Times
from torchmatrix.model.comparison import Cell, Comparison, CompileCost, Timing
from torchmatrix.model.run import Sample
from torchmatrix.model.sweeps import Place


def compiled(
    times: Times, cells: Sequence[Cell], sweeps: Sweeps, comparisons: Sequence[Comparison]
) -> Iterator[CompileCost]:
    timings = {(cell.build, cell.case): cell.timing for cell in cells if cell.timing}
    compiling = {
        place: own_samples
        for place in timings
        if (own_samples := [sample for sample in times.samples(place) if sample.compiling])
    }
    for place, samples in compiling.items():
        counts = [sample.compiling for sample in samples if sample.compiling]
        cost = CompileCost(
            *place,
            cold_seconds=_waited([sample for sample in samples if not sample.is_cached]),
            cached_seconds=_waited([sample for sample in samples if sample.is_cached]),
            graph_breaks=max(count.graph_breaks for count in counts),
            recompiles=max(count.recompiles for count in counts),
        )
        eager, against = next(_eager_twins(place, sweeps, comparisons), (place, None))
        if against and eager not in compiling:
            cost = _with_payback(replace(cost, against_eager=against), timings[eager])
        yield cost


def _waited(samples: Sequence[Sample]) -> float | None:
    """Return the median seconds that the samples waited for compiling, or None if none compiled.

    The compiler's own count is used where it exceeds the first call, since it also has what was
    compiled in `setup` or for later steps.
    """
    waits = [
        max(sample.first_call, sample.compiling.seconds) for sample in samples if sample.compiling
    ]
    return median(waits) if waits else None


def _eager_twins(
    place: Place, sweeps: Sweeps, comparisons: Sequence[Comparison]
) -> Iterator[tuple[Place, Comparison]]:
    """Yield the cells that may be this one's eager counterpart, each with its comparison.

    The one in the cell's sweep comes first, and then the cell's baseline.
    """
    if twin := sweeps.against_eager(*place):
        yield (twin[0].build, twin[0].case), twin[1]
    for comparison in comparisons:
        if (comparison.build, comparison.case) == place:
            yield (comparison.baseline, comparison.case), comparison


def _with_payback(cost: CompileCost, eager: Timing) -> CompileCost:
    against = cost.against_eager
    if not against or against.verdict != "faster":
        return cost
    saved = eager.seconds * (1 - 1 / against.speedup)

    def steps(seconds: float | None) -> int | None:
        return None if seconds is None else max(math.ceil((seconds - eager.first_call) / saved), 1)

    return replace(
        cost,
        pays_after_cold=steps(cost.cold_seconds),
        pays_after_cached=steps(cost.cached_seconds),
    )
