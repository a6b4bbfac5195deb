"""One turn: the only code that runs while a clock is counting."""

from __future__ import annotations

import heapq
import math
import operator
import resource
import statistics
from collections import Counter
from time import perf_counter_ns

from . import cores, memory
from .case import Case
from .protocol import LATENCY_BIN, GpuReading, ReadGpu, Timed, Turn, misuse

_LOG_BIN = math.log(LATENCY_BIN)
_SLOWEST = 4
_MOST_LAPS = 2000  # binning a microsecond's step takes longer than running it
_WHO = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)


def turn(case: Case, request: Turn) -> Timed:
    step, steps = case.step, request.steps
    if case.reset:
        case.reset()
    for _ in range(request.warm):
        step()
    case.device.synchronise()
    case.device.reset_peak_memory()  # or cuDNN's trials in the first call would count
    waits, faults = cores.waits(), _faults()
    marks = [perf_counter_ns()]
    mark = marks.append
    if request.synchronise_each:
        for _ in range(steps):
            step()
            case.device.synchronise()
            mark(perf_counter_ns())
    else:
        for _ in range(steps):
            step()
            mark(perf_counter_ns())
    case.device.synchronise()
    ended = perf_counter_ns()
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
    )


def read_gpu(case: Case, request: ReadGpu) -> GpuReading:
    """Not timed. The steps are still running, or have only just ended, when the card is read."""
    if case.reset:
        case.reset()
    for _ in range(request.steps):
        case.step()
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
