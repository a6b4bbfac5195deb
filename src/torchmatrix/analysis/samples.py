"""A run's samples by build and case, and the absolute figures of each cell."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from operator import truediv
from statistics import fmean

from torchmatrix.analysis.course import Courses, Pacing
from torchmatrix.analysis.intervals import Ratios
from torchmatrix.analysis.kernels import with_kernel_share
from torchmatrix.analysis.stalls import Times, step_times
from torchmatrix.model.comparison import Cell, Series, Timing
from torchmatrix.model.protocol import LATENCY_BIN
from torchmatrix.model.run import Run, Sample
from torchmatrix.model.sweeps import Place, peers_of

_P99_STEPS = 100
_LEAK = 20e6


class Samples:
    def __init__(self, run: Run) -> None:
        self.outcomes = {(o.build, o.case): o for r in run.rounds for o in r.outcomes}
        self.agreements = {(a.build, a.case): a for r in run.rounds for a in r.agreements}
        self._courses = Courses(
            (t for finished in run.rounds for t in finished.traces), peers_of(run)
        )
        self._plan = run.plan
        self._by_median = run.plan.method == "median turn"
        self._profiles = {(profile.build, profile.case): profile for profile in run.profiles}
        self._baselines = {case.name: run.baselines[case.device] for case in run.cases}
        self._ratios: dict[tuple[str, str, str], Ratios] = {}
        self._times: dict[str, dict[str, Times]] = {}
        self._rounds: dict[str, dict[str, dict[int, Sample]]] = defaultdict(dict)  # by case, build
        self._of_baseline: dict[tuple[str, int, int], Sample] = {}  # by case, round and group
        self.compiling: dict[Place, list[Sample]] = defaultdict(list)  # of early rounds too
        pacings = {case.name: self._courses.pacing(case.name) for case in run.cases}
        samples = [(r.number, sample) for r in run.rounds for sample in r.samples]
        latest = {sample.case: number for number, sample in samples}
        for number, sample in samples:
            # A cell that failed in any round has no figures: the rest would flatter it.
            if (sample.build, sample.case) in self.outcomes:
                continue
            if sample.compiling:
                self.compiling[sample.build, sample.case].append(sample)
            if number == latest[sample.case] or _is_steady(sample, pacings[sample.case]):
                self._rounds[sample.case].setdefault(sample.build, {})[number] = sample
                if sample.build == self._baselines.get(sample.case):
                    self._of_baseline[sample.case, number, sample.group] = sample

    def rounds(self, build: str, case: str) -> Mapping[int, Sample]:
        return self._rounds[case].get(build, {})

    def count(self, build: str, case: str) -> int:
        return len(self.rounds(build, case))

    def times(self, build: str, case: str) -> Times:
        """A step's seconds in each round."""
        if case not in self._times:
            self._times[case] = self._times_of(case)
        return self._times[case].get(build, {})

    def times_across(self, places: Mapping[str, Place], reference: str) -> dict[str, Times]:
        """For the cells of a sweep, which took their turns together. They are by any names."""
        cells = {
            name: {n: replace(s, alone=s.alone or s.apart) for n, s in self.rounds(*place).items()}
            for name, place in places.items()
        }
        if any(sample.figures for rounds in cells.values() for sample in rounds.values()):
            return {name: self.times(*place) for name, place in places.items()}
        return step_times(cells, reference, self._plan)

    def _times_of(self, case: str) -> dict[str, Times]:
        cells, baseline = self._rounds[case], self._baselines[case]
        if any(sample.figures for rounds in cells.values() for sample in rounds.values()):
            return {
                build: {number: fmean(sample.figures) for number, sample in rounds.items()}
                for build, rounds in cells.items()
            }
        if self._by_median or not cells:
            return {
                build: {n: statistics.median(sample.turns) for n, sample in rounds.items()}
                for build, rounds in cells.items()
            }
        times = step_times(cells, baseline, self._plan)
        for build, rounds in cells.items():
            for number, sample in rounds.items():
                # Timed in another group, it is scaled by how the baseline fared in each.
                near = self._of_baseline.get((case, number, sample.group))
                if near and near is not (far := cells[baseline][number]):
                    times[build][number] *= fmean(far.turns) / fmean(near.turns)
        return times

    def ratios(self, build: str, baseline: str, case: str) -> Ratios:
        """One value for each round. Their mean is the log of the speedup."""
        key = build, baseline, case
        if key not in self._ratios and self._by_median:
            self._ratios[key] = self._paired(*key, _by_median)
        elif key not in self._ratios:
            self._ratios[key] = ratios_of_totals(
                self.times(build, case), self.times(baseline, case)
            )
        return self._ratios[key]

    def stalls(self, build: str, baseline: str, case: str) -> Ratios:
        """What a median drops: how far the ratio of total times is from it, in each round."""
        totals = self._paired(build, baseline, case, _by_total)
        return {n: totals[n] - ratio for n, ratio in self.ratios(build, baseline, case).items()}

    def _paired(
        self, build: str, other: str, case: str, ratio: Callable[[Sample, Sample], float]
    ) -> Ratios:
        found, others = {}, self.rounds(other, case)
        for number, ours in self.rounds(build, case).items():
            theirs = others.get(number)
            if theirs and theirs.group == ours.group:
                found[number] = ratio(ours, theirs)
            elif theirs:  # timed apart, so each is taken against the baseline of its own group
                near, far = (self._of_baseline.get((case, number, s.group)) for s in (ours, theirs))
                if near and far:
                    found[number] = ratio(ours, near) - ratio(theirs, far)
        return found

    def series(self, build: str, case: str) -> Series:
        times, ratios = self.times(build, case), self.ratios(build, self._baselines[case], case)
        return Series(
            build, case, tuple(times), tuple(times.values()), tuple(map(ratios.get, times))
        )

    def cell(self, build: str, case: str) -> Cell:
        key, timing = (build, case), None
        if self.count(build, case):
            timing = with_kernel_share(self._timing(build, case), self._profiles.get(key))
        return Cell(build, case, timing, self.outcomes.get(key), self.agreements.get(key))

    def _timing(self, build: str, case: str) -> Timing:
        samples, times = list(self.rounds(build, case).values()), self.times(build, case)
        logs = list(map(math.log, times.values()))
        latencies: Counter[int] = Counter()
        for sample in samples:
            latencies.update(sample.latencies)
        gpu_peaks = [s.peak_gpu_memory for s in samples if s.peak_gpu_memory is not None]
        own_peaks = [s.own_memory for s in samples if s.own_memory is not None]
        steps = [s.starts[-1] + s.steps - 1 for s in samples if s.starts]
        steps += [trace.steps for trace in self._courses.traces(build, case)]
        seconds = math.exp(fmean(logs)) if self._by_median else fmean(times.values())
        cold = [s for s in self.compiling.get((build, case), ()) if not s.is_cached]
        figure = None
        if better := samples[0].work.better:
            figure = seconds if better == "lower" else 1 / seconds
            seconds = fmean(fmean(sample.turns) for sample in samples)
        return Timing(
            seconds=seconds,
            first_call=statistics.median(sample.first_call for sample in cold or samples),
            p50=_percentile(latencies, 0.5),
            p99=_percentile(latencies, 0.99) if latencies.total() >= _P99_STEPS else None,
            faults=fmean(sample.faults for sample in samples),
            peak_memory=max(sample.peak_memory for sample in samples),
            peak_gpu_memory=max(gpu_peaks, default=None),
            two_modes=_has_two_modes(logs) and _has_two_modes(self._apart(build, case)),
            leak=_leak(samples),
            work=samples[0].work,
            own_memory=round(statistics.median(own_peaks)) if own_peaks else None,
            steps_seen=max(steps, default=None),
            course=self._courses.course(build, case),
            steady_gain=_steady_gain(samples),
            figure=figure,
        )

    def _apart(self, build: str, case: str) -> list[float]:
        """Log-times against the other builds'. When all slow down at once, that is the machine."""
        others = [self.times(name, case) for name in self._rounds[case] if name != build]
        return [
            math.log(own) - fmean([math.log(times[n]) for times in others if n in times] or [0])
            for n, own in self.times(build, case).items()
        ]


def _is_steady(sample: Sample, pacing: Pacing) -> bool:
    """False for a round that was timed before a long run showed that it was too early or short."""
    if not sample.starts:
        return True
    covers_period = len(sample.turns) * sample.steps >= 0.9 * (pacing.period or 0)
    return covers_period and sample.starts[0] > pacing.settled


def ratios_of_totals(ours: Times, theirs: Times) -> Ratios:
    """The ratio of total times, spread over the rounds by the delta method."""
    rounds = [number for number in ours if number in theirs]
    if not rounds:
        return {}
    our_mean, their_mean = (fmean(times[n] for n in rounds) for times in (ours, theirs))
    overall = math.log(their_mean / our_mean)
    return {n: overall + (theirs[n] / their_mean - ours[n] / our_mean) for n in rounds}


def _steady_gain(samples: Sequence[Sample]) -> float | None:
    tried = [s for s in samples if s.steady_saving is not None]
    if not tried:
        return None
    saved = statistics.median((s.steady_saving or 0) / fmean(s.turns) for s in tried)
    gain = 1 / max(1 - saved, 1e-3)
    # The machine's noise is in it too, so few trials must show more.
    return gain if gain > 1.05 + 0.45 / len(tried) ** 1.5 else None


def _by_median(ours: Sample, theirs: Sample) -> float:
    ordered = sorted(map(truediv, theirs.turns, ours.turns))
    return math.log(ordered[len(ordered) // 2] * ordered[(len(ordered) - 1) // 2]) / 2


def _by_total(ours: Sample, theirs: Sample) -> float:
    return math.log(sum(theirs.turns) / sum(ours.turns))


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
