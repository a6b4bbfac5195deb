"""How much of the noise comes with each import, each fork and each step.

See Kalibera and Jones, "Rigorous Benchmarking in Reasonable Time" (2013).
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import lru_cache
from statistics import fmean

from torchmatrix.method.parameters import LEAST_LUCK
from torchmatrix.method.times import Times
from torchmatrix.model.sweeps import Place


@dataclass(frozen=True)
class Noise:
    """Noise holds the variances of the log-ratio of two cells, by where they come from."""

    of_import: float = 0.0
    of_fork: float = 0.0
    of_step: float = 0.0
    gap: float = math.inf  # the size of the mean log-ratio

    def of_round(self, forks: int, steps: int) -> float:
        return self.of_import + (self.of_fork + self.of_step / steps) / forks


def noise_of(times: Times, case: str) -> Noise:
    """Return the mean noise of the cells that take turns together, each against the first."""
    first, *others = times.cells(case)
    noises = [noise for place in others if (noise := _noise(times, place, first))]
    if not noises:
        return Noise()
    of_import, of_fork, of_step, gaps = zip(*map(astuple, noises), strict=True)
    return Noise(fmean(of_import), fmean(of_fork), fmean(of_step), min(gaps))


def _noise(times: Times, place: Place, reference: Place) -> Noise | None:
    theirs = defaultdict(list)
    for process, counted in times.counted(reference):
        theirs[process.round].append(counted)
    logs: dict[int, list[float]] = defaultdict(list)  # by round, for each fork
    of_steps, steps = [], []
    for process, ours in times.counted(place):
        if partners := theirs[process.round]:
            partner = partners.pop(0)
            logs[process.round].append(math.log(partner.seconds / ours.seconds))
            of_steps.append(_of_step(ours.parts, partner.parts) * ours.steps)
            steps.append(ours.steps)
    if not logs:
        return None
    all_logs = [log for forks in logs.values() for log in forks]
    of_step = fmean(of_steps)
    from_steps = of_step * fmean(1 / count for count in steps)
    luck = _squares(all_logs) / max(len(all_logs) - 1, 1) - from_steps
    # Split it evenly until rounds with several forks tell an import's luck from a fork's.
    of_fork = luck / 2
    if (freedom := len(all_logs) - len(logs)) > 2:
        of_fork = min(sum(map(_squares, logs.values())) / freedom - from_steps, luck)
    of_fork = max(of_fork, LEAST_LUCK)
    return Noise(max(luck - of_fork, LEAST_LUCK), of_fork, of_step, abs(fmean(all_logs)))


@lru_cache(maxsize=8192)
def _of_step(ours: tuple[float, ...], theirs: tuple[float, ...]) -> float:
    """Return the variance that a fork's turns give to its log-ratio."""
    gaps = [our_part - their_part for our_part, their_part in zip(ours, theirs, strict=False)]
    return _squares(gaps) / max(len(gaps) - 1, 1) / len(gaps)


def _squares(values: Sequence[float]) -> float:
    mean = sum(values) / len(values)
    return sum((value - mean) ** 2 for value in values)
