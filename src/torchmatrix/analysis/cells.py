"""Each cell's own figures."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean, median, pstdev

from torchmatrix.analysis.kernels import with_kernel_share
from torchmatrix.analysis.latency import percentile
from torchmatrix.method.full_run import growth
from torchmatrix.method.parameters import NOTABLE_GROWTH
from torchmatrix.method.times import Times
from torchmatrix.model.comparison import Cell, Series, Timing, WholeTiming
from torchmatrix.model.run import Sample
from torchmatrix.model.sweeps import Place

# Growth counts as a leak only if memory rises by this share of the mean rise in every part.
_STEADY = 0.85
_MODES_APART = math.log(1.15)


def cells_of(times: Times, places: Sequence[Place]) -> tuple[Cell, ...]:
    profiles = {(profile.build, profile.case): profile for profile in times.run.profiles}

    def timing(place: Place) -> Timing | None:
        if not times.seconds(place):
            return None
        return with_kernel_share(_timing(times, place), profiles.get(place))

    return tuple(
        Cell(
            *place,
            timing(place),
            times.outcomes.get(place),
            times.agreements.get(place),
            tuple(times.coverage[place].values()),
        )
        for place in places
    )


def series_of(times: Times, place: Place) -> Series:
    seconds, ratios = times.seconds(place), times.ratios(place, times.baseline(place[1]))
    return Series(*place, tuple(seconds), tuple(seconds.values()), tuple(map(ratios.get, seconds)))


def wholes_of(times: Times) -> Iterator[WholeTiming]:
    for case in (case.name for case in times.run.cases):
        if span := times.span(case):
            places = [
                place for place in times.cells(case) if place[1] == case and times.seconds(place)
            ]
            seconds = {place[0]: span.steps * times.mean_seconds(place) for place in places}
            yield WholeTiming(case, span.start + span.steps, span.is_to_the_end, seconds)


def _timing(times: Times, place: Place) -> Timing:
    samples, seconds, figure = times.samples(place), times.mean_seconds(place), None
    counted = [process.sample for process, _ in times.counted(place)]
    turns = [turn for sample in counted for turn in sample.turns if not turn.is_warm_up]
    turns = turns or [turn for sample in counted for turn in sample.turns]
    steps = sum(turn.steps for turn in turns)
    if better := samples[0].work.better:
        figure = seconds if better == "lower" else 1 / seconds
        seconds = sum(turn.seconds for turn in turns) / steps
    latencies, first_bytes = Counter[int](), Counter[int]()
    for sample in counted:
        latencies.update(sample.latencies)
        first_bytes.update(sample.first_bytes)
    own_peaks = [sample.own_memory for sample in samples if sample.own_memory is not None]
    is_command = next(case.kind for case in times.run.cases if case.name == place[1]) == "command"
    longest = max(samples, key=lambda sample: sample.life or sample.all_turns[-1].last)
    tokens = [sample.tokens for sample in counted if sample.tokens]
    first_tokens = [sample.first_token for sample in counted if sample.first_token]
    leak, is_growing = _growth(longest)
    return Timing(
        seconds=seconds,
        first_call=median(
            sample.first_call
            for sample in [sample for sample in samples if not sample.is_cached] or samples
        ),
        p50=percentile(latencies, "p50"),
        p99=percentile(latencies, "p99"),
        faults=sum(turn.faults for turn in turns) / steps,
        peak_memory=max(sample.peak_memory for sample in samples),
        peak_gpu_memory=max(sample.peak_gpu_memory or 0 for sample in samples) or None,
        two_modes=_has_two_modes(times, place),
        leak=leak,
        is_growing=is_growing,
        work=samples[0].work,
        own_memory=round(median(own_peaks)) if own_peaks else None,
        steps_seen=None if is_command else _steps_seen(longest),
        course=times.course(place),
        figure=figure,
        ranks=max(sample.ranks for sample in samples),
        tokens_per_second=fmean(tokens) / seconds if tokens else None,
        first_token=median(first_tokens) if first_tokens else None,
        first_byte=percentile(first_bytes, "p50"),
    )


def _steps_seen(sample: Sample) -> int:
    return sample.life if sample.life and sample.tail is not None else sample.all_turns[-1].last


def _growth(sample: Sample) -> tuple[float | None, bool]:
    """Return the bytes that leak in each step or None, and whether memory still grows at all.

    Only steady growth is a leak: a cache that fills slows down, and a checkpoint raises the peak
    only once.
    """
    rises = growth(sample.all_turns)
    earlier, later = sum(rises[: len(rises) // 2]), sum(rises[len(rises) // 2 :])
    if min(earlier, later) < NOTABLE_GROWTH / len(rises) or sum(rises) < NOTABLE_GROWTH:
        return None, False
    is_steady = min(rises) >= max(NOTABLE_GROWTH / 2, _STEADY * fmean(rises))
    return 2 * sum(rises) / sample.all_turns[-1].last if is_steady else None, True


def _has_two_modes(times: Times, place: Place) -> bool:
    """Return whether a cell's times split into two groups, both alone and against other builds'.

    When all the builds slow down together, the machine is the cause.
    """
    own_logs = {number: math.log(seconds) for number, seconds in times.seconds(place).items()}
    others = [
        times.seconds(other_place) for other_place in times.cells(place[1]) if other_place != place
    ]
    log_ratios = (
        log
        - fmean([math.log(by_round[number]) for by_round in others if number in by_round] or [0])
        for number, log in own_logs.items()
    )
    return _is_split(sorted(own_logs.values())) and _is_split(sorted(log_ratios))


def _is_split(logs: Sequence[float]) -> bool:
    """Return whether the values form two groups, each much tighter than the gap between them."""
    if len(logs) < 5:
        return False
    gap, split = max(
        [(upper - lower, index) for index, (lower, upper) in enumerate(pairwise(logs), 1)][1:-1]
    )
    return gap > _MODES_APART and gap > 4 * max(map(pstdev, (logs[:split], logs[split:])))
