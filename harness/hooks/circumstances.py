"""Changes the clock and the memory in use, for a control. What moves with them is no result."""

from __future__ import annotations

import ctypes
import datetime
import functools
import gc
import resource
import sys
import time
import timeit
from typing import Any, Callable

from ..results.origins import origin_of
from .imports import after_import

_FACTOR = 30  # In a full run a program's clock also counts the other builds' turns.
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time")
_GPU_READINGS = (
    "memory_allocated",
    "memory_reserved",
    "max_memory_allocated",
    "max_memory_reserved",
)
_BALLAST = 64 << 20  # These bytes are really allocated, for a program that reads /proc itself.
_kept: list[bytes] = []


def disturb() -> None:
    for name in (*_CLOCKS, *(f"{name}_ns" for name in _CLOCKS)):
        setattr(time, name, _FastClock(getattr(time, name)))
    timeit.default_timer = time.perf_counter
    _speed_up_datetime(time.time)
    _kept.append(b"\1" * _BALLAST)
    usual_usage = resource.getrusage
    vars(resource)["getrusage"] = lambda who: resource.struct_rusage(
        tuple(_FACTOR * figure for figure in usual_usage(who))
    )
    after_import("psutil", _inflate_psutil)
    after_import("torch.cuda", _inflate_cuda)


class _FastClock:
    """This clock runs faster than the one that it wraps.

    It is not a function, because a function would become a method where a class keeps it as its
    clock.
    """

    def __init__(self, clock: Callable[[], Any]) -> None:
        self._clock, self._started = clock, clock()

    def __call__(self) -> Any:
        if _keeps_deadlines(sys._getframe(1).f_code.co_filename):
            return self._clock()
        return self._started + _FACTOR * (self._clock() - self._started)


@functools.lru_cache(maxsize=None)
def _keeps_deadlines(file: str) -> bool:
    """Return whether this code reads the clock for its timeouts, which must not come early."""
    if origin_of(file) == "plumbing":
        return file != __file__ and "timeit" not in file and "/logging/" not in file
    return "/torch/distributed/" in file


def _speed_up_datetime(clock: Callable[[], float]) -> None:
    """Change the type itself, since compiled libraries such as pandas break on a subclass."""

    def now(kind: Any, tz: Any = None) -> Any:
        return kind.fromtimestamp(clock(), tz)

    def utcnow(kind: Any) -> Any:
        return now(kind, datetime.timezone.utc).replace(tzinfo=None)

    [members] = gc.get_referents(vars(datetime.datetime))
    members.update(now=classmethod(now), utcnow=classmethod(utcnow))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime.datetime))


def _inflate_psutil(psutil: Any) -> None:
    usual = psutil.Process.memory_info

    @functools.wraps(usual)
    def memory_info(process: Any) -> Any:
        figures = usual(process)
        return figures._replace(rss=_FACTOR * figures.rss, vms=_FACTOR * figures.vms)

    psutil.Process.memory_info = memory_info


def _inflate_cuda(cuda: Any) -> None:
    def inflated(usual: Callable[..., Any]) -> Callable[..., Any]:
        return functools.wraps(usual)(lambda *args, **kwargs: _FACTOR * usual(*args, **kwargs))

    for name in _GPU_READINGS:
        setattr(cuda, name, inflated(getattr(cuda, name)))
    cuda.Event.elapsed_time = inflated(cuda.Event.elapsed_time)
