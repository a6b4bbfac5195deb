"""One turn, and what is read before and after it."""

from __future__ import annotations

import operator
import resource
import statistics

from . import cores, memory
from .case import Case, Steps
from .protocol import GpuReading, ReadGpu, Timed, Turn, misuse

_WHO = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)


def turn(case: Case, request: Turn) -> Steps[Timed]:
    case.reset()
    case.device.synchronise()
    case.device.reset_peak_memory()  # or cuDNN's trials in the first call would count
    case.figures.clear()
    waits, faults = cores.waits(), _faults()
    *marks, ended = yield from case.timed(request.steps, request.synchronise_each)
    faults, waited = _faults() - faults, cores.longest_wait(waits, cores.waits())
    if case.device.is_asynchronous and not request.synchronise_each:
        marks = [marks[0], ended]  # those between show only when each step was launched
    return Timed(
        nanoseconds=list(map(operator.sub, marks[1:], marks)),
        faults=faults,
        waited=waited,
        peak_memory=memory.peak(),
        own_memory=case.own_memory(),
        peak_gpu_memory=case.device.peak_memory() or None,
        reserved_gpu_memory=_reserved_gpu_memory(case),
        figure=statistics.fmean(case.figures) if case.figures else None,
        compiling=case.cache.compiling(),
        is_nan=bool(case.follower and case.follower.is_nan()),
    )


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
