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
        at: own for at in timings if (own := [s for s in times.samples(at) if s.compiling])
    }
    for place, taken in compiling.items():
        counts = [sample.compiling for sample in taken if sample.compiling]
        found = CompileCost(
            *place,
            cold_seconds=_waited([sample for sample in taken if not sample.is_cached]),
            cached_seconds=_waited([sample for sample in taken if sample.is_cached]),
            graph_breaks=max(each.graph_breaks for each in counts),
            recompiles=max(each.recompiles for each in counts),
        )
        eager, against = next(_eager_twins(place, sweeps, comparisons), (place, None))
        if against and eager not in compiling:
            found = _with_payback(replace(found, against_eager=against), timings[eager])
        yield found


def _waited(taken: Sequence[Sample]) -> float | None:
    """Return the median seconds that the samples waited for compiling, or None if none compiled.

    The compiler's own count is used where it exceeds the first call, since it also has what was
    compiled in `setup` or for later steps.
    """
    times = [max(s.first_call, s.compiling.seconds) for s in taken if s.compiling]
    return median(times) if times else None


def _eager_twins(
    place: Place, sweeps: Sweeps, comparisons: Sequence[Comparison]
) -> Iterator[tuple[Place, Comparison]]:
    """Yield the cells that may be this one's eager counterpart, each with its comparison.

    The one in the cell's sweep comes first, and then the cell's baseline.
    """
    if twin := sweeps.against_eager(*place):
        yield (twin[0].build, twin[0].case), twin[1]
    for found in comparisons:
        if (found.build, found.case) == place:
            yield (found.baseline, found.case), found


def _with_payback(found: CompileCost, eager: Timing) -> CompileCost:
    against = found.against_eager
    if not against or against.verdict != "faster":
        return found
    saved = eager.seconds * (1 - 1 / against.speedup)

    def steps(seconds: float | None) -> int | None:
        return None if seconds is None else max(math.ceil((seconds - eager.first_call) / saved), 1)

    return replace(
        found,
        pays_after_cold=steps(found.cold_seconds),
        pays_after_cached=steps(found.cached_seconds),
    )
