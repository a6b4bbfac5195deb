"""One turn, and what is read before and after it."""

from __future__ import annotations

import heapq
import math
import operator
import resource
import statistics
from collections import Counter

from . import cores, memory
from .case import Case, Steps
from .protocol import LATENCY_BIN, GpuReading, ReadGpu, Timed, Turn, misuse

_LOG_BIN = math.log(LATENCY_BIN)
_SLOWEST = 4
_MOST_LAPS = 2000  # binning a microsecond's step takes longer than running it
_WHO = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)


def turn(case: Case, request: Turn) -> Steps[Timed]:
    steps = request.steps
    case.reset()
    yield from case.run(request.warm)
    case.device.synchronise()
    case.device.reset_peak_memory()  # or cuDNN's trials in the first call would count
    case.figures.clear()
    waits, faults = cores.waits(), _faults()
    marks = yield from case.timed(steps, request.synchronise_each)
    ended = marks.pop()
    faults, waited = _faults() - faults, cores.longest_wait(waits, cores.waits())

    laps = list(map(operator.sub, marks[1:], marks))
    binned = [max(lap, 1) for lap in laps[:_MOST_LAPS]]
    return Timed(
        seconds=(ended - marks[0]) / 1e9 / steps,
        faults=faults / steps,
        waited=waited,
        latencies=dict(Counter(round(math.log(lap) / _LOG_BIN) for lap in binned)),
        median_step=statistics.median_low(binned) / 1e9,
        slowest={laps.index(lap): lap / 1e9 for lap in heapq.nlargest(_SLOWEST, laps)},
        peak_memory=memory.peak(),
        own_memory=case.own_memory(),
        peak_gpu_memory=case.device.peak_memory() or None,
        reserved_gpu_memory=_reserved_gpu_memory(case),
        figure=statistics.fmean(case.figures) if case.figures else None,
        compiling=case.cache.compiling(),
        early_ratio=_early_ratio(laps),
    )


def _early_ratio(laps: list[int]) -> float | None:
    """Without the first tenth of the steps, which rounds leave untimed in any case."""
    rest = laps[max(len(laps) // 10, 1) :]
    half = len(rest) // 2
    return max(sum(rest[:half]), 1) / max(sum(rest[-half:]), 1) if half else None


def read_gpu(case: Case, request: ReadGpu) -> Steps[GpuReading]:
    """Not timed. The steps are still running, or have only just ended, when the card is read."""
    case.reset()
    yield from case.run(request.steps)
    reading = case.device.reading()
    case.device.synchronise()
    return reading


def _faults() -> int:
    return sum(resource.getrusage(who).ru_minflt for who in _WHO)


def _reserved_gpu_memory(case: Case) -> int | None:
    reserved = case.device.reserved_memory()
    if reserved == 0 and not case.is_built_in:
        raise misuse(
            "this CUDA case put nothing on the GPU; move the model and input to the device"
        )
    return reserved or None
