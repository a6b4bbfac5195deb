"""One turn: the only code that runs while a clock is counting."""

from __future__ import annotations

import math
import resource
import sys
from collections import Counter
from time import perf_counter_ns

import torch

from . import cores
from .case import Case
from .pipe import Message, Misuse

_LOG_BIN = math.log(1.01)
_MOST_LAPS = 2001  # binning a microsecond's step takes longer than running it
_WHO = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)


def turn(case: Case, request: Message) -> Message:
    step, steps = case.step, request["steps"]
    if case.reset:
        case.reset()
    for _ in range(request["warm"]):
        step()
    case.synchronise()
    waited, faults = cores.waited(), _faults()
    marks = [perf_counter_ns()]
    mark = marks.append
    if request.get("each"):  # a GPU step's own latency, which is not its throughput
        for _ in range(steps):
            step()
            case.synchronise()
            mark(perf_counter_ns())
    else:
        for _ in range(steps):
            step()
            mark(perf_counter_ns())
    case.synchronise()
    ended = perf_counter_ns()
    faults, waited = _faults() - faults, cores.waited() - waited

    laps = (max(later - earlier, 1) for earlier, later in zip(marks, marks[1:_MOST_LAPS]))
    peak = max(resource.getrusage(who).ru_maxrss for who in _WHO)
    return {
        "seconds": (ended - marks[0]) / 1e9 / steps,
        "faults": faults / steps,
        "waited": waited,
        "latencies": Counter(round(math.log(lap) / _LOG_BIN) for lap in laps),
        "peak_memory": peak if sys.platform == "darwin" else peak * 1024,
        "peak_gpu_memory": _gpu_memory(case),
    }


def _faults() -> int:
    return sum(resource.getrusage(who).ru_minflt for who in _WHO)


def _gpu_memory(case: Case) -> int | None:
    if case.device != "cuda":
        return None
    peak: int = torch.cuda.max_memory_allocated()
    if not peak and not case.is_built_in:
        raise Misuse(
            "this CUDA case put nothing on the GPU; move the model and input to the device"
        )
    return peak or None
