"""One turn, and what is read before and after it."""

from __future__ import annotations

import operator
import resource
from time import process_time

from ..cases.case import Case, Steps
from ..hooks import generation
from ..isolation import downloads
from ..protocol import GpuReading, ReadGpu, Timed, Turn, misuse
from . import cores, memory, stopwatch

_WHO = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)


def turn(case: Case, request: Turn) -> Steps[Timed]:
    device = case.device
    case.reset()
    device.synchronise()
    device.reset_peak_memory()  # or cuDNN's trials in the first call would count
    for found in (case.figures, case.latencies, generation.finished):
        found.clear()
    waits, faults, cpu_seconds = cores.waits(), _faults(), process_time()
    # In a plain run the host prepares a step while the device still works on the one before. A
    # turn starts with an idle device, so that work is put back, and its time is not counted.
    overlaps = device.is_asynchronous and not request.synchronise_each
    occupied = device.occupy(device.backlog) if overlaps and device.backlog else lambda: 0
    paused = case.paused_seconds()
    stopwatch.go_on()
    *marks, ended = yield from case.timed(request.steps, request.synchronise_each)
    stopwatch.stop()
    faults, waited = _faults() - faults, cores.longest_wait(waits, cores.waits())
    cpu_seconds = process_time() - cpu_seconds
    if overlaps:
        start = min(marks[0] + occupied(), ended - 1)
        # A host that never waits runs ever further ahead, but one step hides all that it can.
        device.backlog = min(ended - marks[-1], (ended - start) // request.steps)
        marks = [start, ended]  # those between show only when each step was launched
    downloads.mark_first_step()
    if other := device.other_in_use():
        raise misuse(f"this workload runs on {other}, and only the CPU and CUDA can be timed")
    return Timed(
        nanoseconds=list(map(operator.sub, marks[1:], marks)),
        faults=faults,
        waited=waited,
        peak_memory=memory.peak(),
        own_memory=case.own_memory(),
        peak_gpu_memory=case.device.peak_memory() or None,
        reserved_gpu_memory=_reserved_gpu_memory(case),
        figure=sum(case.figures) / len(case.figures) if case.figures else None,
        compiling=case.cache.compiling(),
        is_nan=bool(case.follower and case.follower.is_nan()),
        latencies=case.latencies,
        tokens=sum(each.tokens for each in generation.finished),
        first_tokens=[each.first_token for each in generation.finished],
        step=case.work.get("step"),
        modules_called=case.modules_called,
        shareable=tuple(case.shareable_modules()),
        steps_ahead=case.steps_ahead(),
        cpu_seconds=cpu_seconds,
        paused=case.paused_seconds() - paused,
        import_seconds=case.import_seconds(),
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
