"""One turn, and what is read before and after it."""

from __future__ import annotations

import operator
import resource
from time import process_time
from typing import Callable

import torch

from ..cases.case import Case, Steps
from ..hooks import generation
from ..isolation import downloads
from ..protocol import GpuReading, ReadGpu, Timed, Turn, misuse, wrong_device
from . import cores, memory, stopwatch

_WHO = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)


def turn(case: Case, request: Turn) -> Steps[Timed]:
    device = case.device
    case.reset()
    device.synchronise()
    device.reset_peak_memory()  # Otherwise cuDNN's trials in the first call would count.
    for readings in (case.figures, case.latencies, generation.finished):
        readings.clear()
    waits, faults, cpu_seconds = cores.waits(), _faults(), process_time()
    # In a plain run the host prepares a step while the device still works on the one before. A
    # turn starts with an idle device, so that work is put back, and its time is not counted.
    restored: Callable[[], int] = int if request.synchronise_each else device.restore_backlog()
    paused = case.paused_seconds()
    stopwatch.resume()
    *marks, ended = yield from case.timed(request.steps, request.synchronise_each)
    stopwatch.stop()
    faults, waited = _faults() - faults, cores.longest_wait(waits, cores.waits())
    cpu_seconds = process_time() - cpu_seconds
    if device.is_asynchronous and not request.synchronise_each:
        start = min(marks[0] + restored(), ended - 1)
        # A host that never waits runs ever further ahead, but one step hides all that it can.
        device.note_backlog(min(ended - marks[-1], (ended - start) // request.steps))
        marks = [start, ended]  # The marks between these show only when each step was launched.
    downloads.mark_first_step()
    _require_the_right_device(case)
    return Timed(
        nanoseconds=list(map(operator.sub, marks[1:], marks)),
        faults=faults,
        waited=waited,
        peak_memory=memory.peak(),
        own_memory=case.own_memory(),
        peak_gpu_memory=case.device.peak_memory() or None,
        reserved_gpu_memory=device.reserved_memory() or None,
        figure=sum(case.figures) / len(case.figures) if case.figures else None,
        compiling=case.cache.compiling(),
        is_nan=bool(case.follower and case.follower.is_nan()),
        latencies=case.latencies,
        tokens=sum(call.tokens for call in generation.finished),
        first_tokens=[call.first_token for call in generation.finished],
        step=case.work.get("step"),
        modules_called=case.modules_called,
        shareable=tuple(case.shareable_modules()),
        steps_ahead=case.steps_ahead(),
        cpu_seconds=cpu_seconds,
        paused=case.paused_seconds() - paused,
        import_seconds=case.import_seconds(),
    )


def read_gpu(case: Case, request: ReadGpu) -> Steps[GpuReading]:
    """Run some untimed steps, and return a reading of the card.

    The steps are still running, or have only just ended, when the card is read.
    """
    case.reset()
    yield from case.run(request.steps)
    reading = case.device.reading()
    case.device.synchronise()
    return reading


def _faults() -> int:
    return sum(resource.getrusage(who).ru_minflt for who in _WHO)


def _require_the_right_device(case: Case) -> None:
    """Refuse a turn whose time would be reported for a device that it did not run on."""
    device, request = case.device, case.request
    if other := device.other_in_use():
        raise misuse(f"this workload runs on {other}, and only the CPU and CUDA can be timed")
    if device.name == "cpu" and torch.cuda.is_initialized():
        raise wrong_device("it takes the GPU by itself, so it cannot be timed on the CPU")
    if device.reserved_memory() != 0 or case.is_built_in or request.chooses_device:
        return
    if request.module == "loop":
        raise wrong_device("the script puts nothing on the GPU")
    raise misuse("this CUDA case put nothing on the GPU; move the model and input to the device")
