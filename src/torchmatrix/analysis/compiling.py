"""What torch.compile costs in each cell that uses it, and after how many steps it has paid."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean, median

from torchmatrix.analysis.samples import Samples
from torchmatrix.analysis.sweeps import Sweeps
from torchmatrix.model.comparison import Comparison, Compiled
from torchmatrix.model.run import Sample
from torchmatrix.model.sweeps import Place


def compiled(
    samples: Samples, sweeps: Sweeps, comparisons: Sequence[Comparison]
) -> Iterator[Compiled]:
    for place, taken in samples.compiling.items():
        counts = [sample.compiling for sample in taken if sample.compiling]
        found = Compiled(
            *place,
            cold_seconds=_waited([sample for sample in taken if not sample.is_cached]),
            cached_seconds=_waited([sample for sample in taken if sample.is_cached]),
            graph_breaks=max(each.graph_breaks for each in counts),
            recompiles=max(each.recompiles for each in counts),
        )
        eager, against = next(_eager_twins(place, sweeps, comparisons), (place, None))
        if against and eager not in samples.compiling:
            found = _with_payback(replace(found, against_eager=against), eager, samples)
        yield found


def _waited(taken: Sequence[Sample]) -> float | None:
    """The compiler's own count also has what it did in `setup`, or for later steps."""
    times = [max(s.first_call, s.compiling.seconds) for s in taken if s.compiling]
    return median(times) if times else None


def _eager_twins(
    place: Place, sweeps: Sweeps, comparisons: Sequence[Comparison]
) -> Iterator[tuple[Place, Comparison]]:
    """In its sweep, or else its baseline."""
    if twin := sweeps.against_eager(*place):
        yield (twin[0].build, twin[0].case), twin[1]
    for found in comparisons:
        if (found.build, found.case) == place:
            yield (found.baseline, found.case), found


def _with_payback(found: Compiled, eager: Place, samples: Samples) -> Compiled:
    against, rounds = found.against_eager, list(samples.rounds(*eager).values())
    if not against or against.verdict != "faster":
        return found
    saved = fmean(fmean(sample.turns) for sample in rounds) * (1 - 1 / against.speedup)
    first_call = median(sample.first_call for sample in rounds)

    def steps(seconds: float | None) -> int | None:
        return None if seconds is None else max(math.ceil((seconds - first_call) / saved), 1)

    return replace(
        found,
        pays_after_cold=steps(found.cold_seconds),
        pays_after_cached=steps(found.cached_seconds),
    )
