"""What a cell's long processes show: its warm-up, and any period of extra work.

A machine drifts and stalls, so one process only raises a suspicion. What the workload itself does
comes at the same steps in the next ones.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import median

import numpy as np
from numpy.typing import NDArray

from torchmatrix.method import parameters as p
from torchmatrix.method.turns import SteadyState, clock, crowded
from torchmatrix.model.comparison import Course
from torchmatrix.model.run import Fork, Sample
from torchmatrix.model.sweeps import Place

Array = NDArray[np.float64]


@dataclass(frozen=True)
class _Curve:
    """A _Curve holds the step times of one process, with its steps in bins."""

    seconds: Array  # This is the time of a step in each bin.
    waited: Array  # the most that another program can have added to a step
    against_others: Array | None  # This is its log-time minus the other builds' mean.
    turns: int


def steady_state(courses: Iterable[Course]) -> SteadyState:
    """Return one steady state that suits the cells with all these courses."""
    courses = list(courses)
    cycles = [course.cycle for course in courses if course.cycle] or [0]
    common = math.lcm(*cycles)
    return SteadyState(
        warm_up=max((course.settled for course in courses), default=0),
        cycle=common if common <= p.LONGER**3 * max(cycles) else max(cycles),
        rewarming=max((course.rewarming for course in courses), default=0),
    )


@lru_cache(maxsize=8192)
def course_in(place: Place, *forks: Fork) -> Course:
    """Return the course that all these long processes show, over the steps that all have taken."""
    seen = min(fork.steps for fork in forks)
    edges = np.linspace(0, seen, min(seen, p.MOST_BINS) + 1).round()
    curves = [_curve(fork, place, edges) for fork in forks]
    if min(curve.turns for curve in curves) < p.LEAST_TURNS_SEEN:
        return Course()
    start, is_changing = _warm_up(curves)
    course = _start(curves, start, edges, is_changing)
    start, cycle, is_periodic = _extra_work(curves, start, edges)
    return replace(
        course,
        # The first call is in no turn, so it is added here.
        settled=int(edges[start]) + 1 if start else 0,
        cycle=cycle,
        period=cycle if is_periodic else None,
        rewarming=_rewarming(forks[0].at(place)),
    )


def _curve(fork: Fork, place: Place, edges: Array) -> _Curve:
    def seconds(sample: Sample) -> Array:
        return np.diff(clock(sample.turns, edges)) / np.diff(edges)

    own = fork.at(place)
    others = [np.log(seconds(sample)) for sample in fork.samples if sample is not own]
    turn_of_bin = np.searchsorted(np.cumsum([turn.steps for turn in own.turns]), edges[1:])
    waits = [
        turn.waited if is_crowded else 0
        for turn, is_crowded in zip(own.turns, crowded(fork.laps), strict=True)
    ]
    return _Curve(
        seconds=(times := seconds(own)),
        waited=np.array(waits)[turn_of_bin],
        against_others=np.log(times) - np.mean(others, axis=0) if others else None,
        turns=int(turn_of_bin[-1]) + 1,
    )


def _warm_up(curves: Sequence[_Curve]) -> tuple[int, bool]:
    """Return the bin at which the warm-up ends, and whether that is in the last window of all.

    It ends with the last window that is off the final speed in every process, and in the same
    direction.
    """
    bins = len(curves[0].seconds)
    last = bins - bins // 4
    ends = np.unique(np.geomspace(1, last, math.ceil(math.log(last, p.STRIDE)) + 1).round())
    errors = p.STANDARD_ERRORS / math.sqrt(len(curves))
    series = [[(curve, np.log(curve.seconds), p.OWN_CHANGE) for curve in curves]]
    series += [
        [
            (curve, curve.against_others, p.CHANGE)
            for curve in curves
            if curve.against_others is not None
        ]
    ]
    start = 0
    for processes in (candidates for candidates in series if len(candidates) == len(curves)):
        signs = sum(_departures(*process, ends, errors) for process in processes)
        start = max([start, *map(int, ends[np.abs(signs) == len(curves)])])
    return start, start == last


def _departures(curve: _Curve, logs: Array, least: float, ends: Array, errors: float) -> Array:
    """Compare the window up to each of the `ends` with the last quarter of the process.

    The result has 1 where a window is above that quarter, -1 where it is below, and otherwise 0.
    """
    turn, quarter = len(logs) / curve.turns, len(logs) // 4
    calm = np.where(curve.waited > 0, np.nan, logs)
    if math.isnan(_level(calm[-quarter:])):  # The machine is crowded throughout, so use every bin.
        calm = logs
    turns = [part.mean() for part in np.array_split(logs, curve.turns)]
    # Differences between neighbouring turns give an SD that a change of speed does not inflate.
    noise = 1.05 * np.median(np.abs(np.diff(turns)))
    starts = np.maximum(np.minimum(ends / p.WINDOW, ends - turn), 0)
    gaps = np.array(
        [_level(calm[int(start) : int(end)]) for start, end in zip(starts, ends, strict=True)]
    )
    gaps = np.nan_to_num(gaps - _level(calm[-quarter:]))
    error = noise * np.sqrt(turn / (ends - starts) + turn / quarter)
    return np.asarray(np.sign(gaps) * (np.abs(gaps) > np.maximum(least, errors * error)))


def _level(values: Array) -> float:
    """Return the mean of the middle half, which a stall does not move, or NaN if none is known."""
    known = np.sort(values[~np.isnan(values)])
    middle = known[len(known) // 4 : len(known) - len(known) // 4]
    return float(middle.sum() / len(middle)) if len(middle) else math.nan


def _start(curves: Sequence[_Curve], start: int, edges: Array, is_changing: bool) -> Course:
    """Return how the build's own steps before the bin `start` compare with its last ones."""
    if not start:
        return Course()
    logs = [np.log(curve.seconds) for curve in curves]
    logs = [log_times - _level(log_times[-(len(log_times) // 4) :]) for log_times in logs]
    gaps = [_level(log_times[: max(start // 2, 1)]) for log_times in logs]
    if min(gaps) < p.NOTABLE_START and max(gaps) > -p.NOTABLE_START:
        return Course()
    if is_changing:
        return Course(slowing=math.exp(-gaps[0]))
    is_early = logs[0][:start] / gaps[0] > 0.5
    steps = int(np.diff(edges)[:start][is_early].sum()) + 1
    return Course(early_steps=steps, early_factor=math.exp(gaps[0]))


def _extra_work(curves: Sequence[_Curve], start: int, edges: Array) -> tuple[int, int, bool]:
    """Find extra work in the steps that are slow in every process.

    Return the new start, the cycle, and whether the work repeats. Work that has stopped coming,
    such as a late compile, is part of the warm-up. Work that has no period counts by timing all the
    steps that were seen.
    """
    usual = [np.median(curve.seconds[start:]) for curve in curves]
    extras = [
        (curve.seconds - curve.waited)[start:] / usual_seconds - 1
        for curve, usual_seconds in zip(curves, usual, strict=True)
    ]
    extra = np.min(extras, axis=0)
    if extra[extra > 1].sum() < p.EXTRA_WORK * len(extra):
        return start, 0, False
    is_event = extra > max(1, p.LARGE_EVENT * extra.max())
    events = start + 1 + np.flatnonzero(is_event & ~np.append(is_event[1:], False))
    head, *gaps, tail = np.diff(edges[[start, *events, -1]])
    if gaps and max(head, *gaps, tail) <= p.PERIOD_SLACK * min(gaps) + edges[1]:
        return start, round(sum(gaps) / len(gaps)), True
    if tail > max([edges[events[0]], *gaps]):
        return _extra_work(curves, int(events[-1]), edges)
    turn = edges[-1] / curves[0].turns
    if extra[extra * edges[1] > max(p.LARGE_STALL * turn, 1)].sum() < p.CHANGE * len(extra):
        return start, 0, False
    return start, max(round(edges[-1] - edges[start] - 2 * p.WARM_UP_TURNS * turn), 1), False


def _rewarming(sample: Sample) -> int:
    """Return how many steps at the start of a turn are, as a rule, slower than its last one."""
    turns = [turn for turn in sample.turns if len(turn.nanoseconds) > 1]
    times = [np.array(turn.nanoseconds) / turn.batch_steps for turn in turns]
    for index in range(p.MOST_BATCHES):
        ratios = [
            step_times[index] / step_times[-1]
            for step_times in times
            if index < len(step_times) - 1
        ]
        if len(ratios) < p.LEAST_TURNS_SEEN or math.log(median(ratios)) < p.CHANGE:
            break
    return (
        round(index * median(turn.steps / len(turn.nanoseconds) for turn in turns)) if index else 0
    )
