"""A run's samples by build and case, and the absolute figures of each cell."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from operator import truediv

from torchmatrix.analysis.intervals import Ratios
from torchmatrix.analysis.kernels import with_kernel_share
from torchmatrix.model.comparison import Cell, Series, Timing
from torchmatrix.model.protocol import LATENCY_BIN
from torchmatrix.model.run import Run, Sample

_P99_STEPS = 100
_LEAK = 20e6


class Samples:
    def __init__(self, run: Run) -> None:
        self.outcomes = {(o.build, o.case): o for r in run.rounds for o in r.outcomes}
        self.agreements = {(a.build, a.case): a for r in run.rounds for a in r.agreements}
        self._profiles = {(profile.build, profile.case): profile for profile in run.profiles}
        self._baselines = {case.name: run.baselines[case.device] for case in run.cases}
        self._ratios: dict[tuple[str, str, str], Ratios] = {}
        self._rounds: dict[tuple[str, str], dict[int, Sample]] = defaultdict(dict)
        self._of_baseline: dict[tuple[str, int, int], Sample] = {}  # by case, round and group
        for finished in run.rounds:
            for sample in finished.samples:
                # A cell that failed in any round has no figures: the rest would flatter it.
                if (sample.build, sample.case) not in self.outcomes:
                    self._rounds[sample.build, sample.case][finished.number] = sample
                    if sample.build == self._baselines.get(sample.case):
                        self._of_baseline[sample.case, finished.number, sample.group] = sample

    @cached_property
    def _levels(self) -> dict[str, dict[int, dict[str, float]]]:
        """Log-times, by case, round and build."""
        levels: dict[str, dict[int, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
        for (build, case), samples in self._rounds.items():
            for number, sample in samples.items():
                levels[case][number][build] = _level(sample)
        return levels

    def count(self, build: str, case: str) -> int:
        return len(self._rounds.get((build, case), ()))

    def ratios(self, build: str, baseline: str, case: str) -> Ratios:
        """Turns are paired, since neighbours in time share their noise; a median drops the rest."""
        key = build, baseline, case
        if key not in self._ratios:
            self._ratios[key] = self._paired(*key, _by_median)
        return self._ratios[key]

    def stalls(self, build: str, baseline: str, case: str) -> Ratios:
        """What the median drops: how far the ratio of total times is from it, in each round."""
        totals = self._paired(build, baseline, case, _by_total)
        return {n: totals[n] - ratio for n, ratio in self.ratios(build, baseline, case).items()}

    def _paired(
        self, build: str, other: str, case: str, ratio: Callable[[Sample, Sample], float]
    ) -> Ratios:
        found, others = {}, self._rounds.get((other, case), {})
        for number, ours in self._rounds.get((build, case), {}).items():
            theirs = others.get(number)
            if theirs and theirs.group == ours.group:
                found[number] = ratio(ours, theirs)
            elif theirs:  # timed apart, so each is taken against the baseline of its own group
                near, far = (self._of_baseline.get((case, number, s.group)) for s in (ours, theirs))
                if near and far:
                    found[number] = ratio(ours, near) - ratio(theirs, far)
        return found

    def series(self, build: str, case: str) -> Series:
        samples, ratios = self._rounds[build, case], self.ratios(build, self._baselines[case], case)
        seconds = (math.exp(self._levels[case][number][build]) for number in samples)
        return Series(build, case, tuple(samples), tuple(seconds), tuple(map(ratios.get, samples)))

    def cell(self, build: str, case: str) -> Cell:
        key = build, case
        samples = self._rounds.get(key)
        timing = None
        if samples:
            timing = with_kernel_share(
                _timing(samples, self._levels[case]), self._profiles.get(key)
            )
        return Cell(build, case, timing, self.outcomes.get(key), self.agreements.get(key))


def _by_median(ours: Sample, theirs: Sample) -> float:
    ordered = sorted(map(truediv, theirs.turns, ours.turns))
    return math.log(ordered[len(ordered) // 2] * ordered[(len(ordered) - 1) // 2]) / 2


def _by_total(ours: Sample, theirs: Sample) -> float:
    return math.log(sum(theirs.turns) / sum(ours.turns))


def _level(sample: Sample) -> float:
    return math.log(statistics.median(sample.turns))


def _timing(rounds: Mapping[int, Sample], levels: Mapping[int, Mapping[str, float]]) -> Timing:
    samples = list(rounds.values())
    logs = [levels[number][sample.build] for number, sample in rounds.items()]
    # When every build slows down at once, that is the machine and not a mode of this build.
    apart = [
        own - (sum(levels[number].values()) - own) / max(len(levels[number]) - 1, 1)
        for number, own in zip(rounds, logs, strict=True)
    ]
    latencies: Counter[int] = Counter()
    for sample in samples:
        latencies.update(sample.latencies)
    gpu_peaks = [s.peak_gpu_memory for s in samples if s.peak_gpu_memory is not None]
    return Timing(
        seconds=math.exp(statistics.fmean(logs)),
        first_call=statistics.median(sample.first_call for sample in samples),
        p50=_percentile(latencies, 0.5),
        p99=_percentile(latencies, 0.99) if latencies.total() >= _P99_STEPS else None,
        faults=statistics.fmean(sample.faults for sample in samples),
        peak_memory=max(sample.peak_memory for sample in samples),
        peak_gpu_memory=max(gpu_peaks, default=None),
        two_modes=_has_two_modes(logs) and _has_two_modes(apart),
        leak=_leak(samples),
        work=samples[0].work,
    )


def _leak(samples: Sequence[Sample]) -> float | None:
    """A heap that is still settling grows in some rounds, and a leak in all."""
    if any(sample.growth < _LEAK or len(sample.turns) < 4 for sample in samples):
        return None
    return statistics.median(s.growth / s.steps / (len(s.turns) // 2) for s in samples)


def _percentile(latencies: Counter[int], share: float) -> float | None:
    left = share * latencies.total()
    for index, count in sorted(latencies.items()):
        left -= count
        if left <= 0:
            return float(LATENCY_BIN**index / 1e9)
    return None


def _has_two_modes(logs: Sequence[float]) -> bool:
    """Whether the rounds fall into two groups, 15% apart and each much tighter than that gap."""
    ordered = sorted(logs)
    gaps = [(b - a, index) for index, (a, b) in enumerate(pairwise(ordered), 1)][1:-1]
    if len(logs) < 5:
        return False
    gap, split = max(gaps)
    groups = ordered[:split], ordered[split:]
    return gap > math.log(1.15) and gap > 4 * max(map(statistics.pstdev, groups))
