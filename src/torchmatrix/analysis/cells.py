"""Each cell's own figures."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median, pstdev

from torchmatrix.analysis.kernels import with_kernel_share
from torchmatrix.method.times import Times
from torchmatrix.model.comparison import Cell, Series, Timing
from torchmatrix.model.run import LATENCY_BIN, Sample
from torchmatrix.model.sweeps import Place

_P99_STEPS = 100
_LEAK = 10e6  # bytes, in each of a process's last two quarters
_MODES_APART = math.log(1.15)


def cells_of(times: Times, places: Sequence[Place]) -> tuple[Cell, ...]:
    agreements = {(a.build, a.case): a for r in times.run.rounds for a in r.agreements}
    profiles = {(profile.build, profile.case): profile for profile in times.run.profiles}

    def timing(place: Place) -> Timing | None:
        if not times.seconds(place):
            return None
        return with_kernel_share(_timing(times, place), profiles.get(place))

    return tuple(
        Cell(*place, timing(place), times.outcomes.get(place), agreements.get(place))
        for place in places
    )


def series_of(times: Times, place: Place) -> Series:
    seconds, ratios = times.seconds(place), times.ratios(place, times.baseline(place[1]))
    return Series(*place, tuple(seconds), tuple(seconds.values()), tuple(map(ratios.get, seconds)))


def _timing(times: Times, place: Place) -> Timing:
    samples, seconds, figure = times.samples(place), times.mean_seconds(place), None
    counted = [process.sample for process, _ in times.counted(place)]
    turns = [turn for sample in counted for turn in sample.turns if not turn.is_warm_up]
    steps = sum(turn.steps for turn in turns)
    if better := samples[0].work.better:
        figure = seconds if better == "lower" else 1 / seconds
        seconds = sum(turn.seconds for turn in turns) / steps
    latencies = Counter[int]()
    for sample in counted:
        latencies.update(sample.latencies)
    own_peaks = [s.own_memory for s in samples if s.own_memory is not None]
    gains = [sample.steady_gain for sample in samples if sample.steady_gain]
    is_command = next(case.kind for case in times.run.cases if case.name == place[1]) == "command"
    return Timing(
        seconds=seconds,
        first_call=median(s.first_call for s in [s for s in samples if not s.is_cached] or samples),
        p50=_percentile(latencies, 0.5),
        p99=_percentile(latencies, 0.99) if latencies.total() >= _P99_STEPS else None,
        faults=sum(turn.faults for turn in turns) / steps,
        peak_memory=max(sample.peak_memory for sample in samples),
        peak_gpu_memory=max(sample.peak_gpu_memory or 0 for sample in samples) or None,
        two_modes=_has_two_modes(times, place),
        leak=_leak(samples),
        work=samples[0].work,
        own_memory=round(median(own_peaks)) if own_peaks else None,
        steps_seen=None if is_command else max(sample.last for sample in samples),
        course=times.course(place),
        steady_gain=median(gains) if gains else None,
        figure=figure,
    )


def _leak(samples: Sequence[Sample]) -> float | None:
    """Bytes a step. A heap that is settling stops growing, and a leak does not."""
    watched = [sample for sample in samples if sample.turns[-1].memory]
    longest = max((sample.steps for sample in watched), default=0)
    rates = []
    for turns in (sample.turns for sample in watched if 2 * sample.steps >= longest):
        half, later, end = turns[len(turns) // 2], turns[3 * len(turns) // 4], turns[-1]
        if min(later.memory - half.memory, end.memory - later.memory) < _LEAK:
            return None
        rates.append((end.memory - half.memory) / (end.last - half.last))
    return median(rates) if rates else None


def _percentile(latencies: Counter[int], share: float) -> float | None:
    left = share * latencies.total()
    for index, count in sorted(latencies.items()):
        left -= count
        if left <= 0:
            return float(LATENCY_BIN**index / 1e9)
    return None


def _has_two_modes(times: Times, place: Place) -> bool:
    """In its own times, and against the other builds'. When all slow down, that is the machine."""
    own = {number: math.log(seconds) for number, seconds in times.seconds(place).items()}
    others = [times.seconds(other) for other in times.cells(place[1]) if other != place]
    apart = (
        log - fmean([math.log(each[n]) for each in others if n in each] or [0])
        for n, log in own.items()
    )
    return _is_split(sorted(own.values())) and _is_split(sorted(apart))


def _is_split(logs: Sequence[float]) -> bool:
    """Into two groups, each much tighter than the gap between them."""
    if len(logs) < 5:
        return False
    gap, split = max([(b - a, index) for index, (a, b) in enumerate(pairwise(logs), 1)][1:-1])
    return gap > _MODES_APART and gap > 4 * max(map(pstdev, (logs[:split], logs[split:])))
