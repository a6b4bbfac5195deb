"""A clock that runs fast. Whatever changes with it in a program's results is a time."""

from __future__ import annotations

import time
import timeit
from typing import Any, Callable

_SPEED = 8
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time")


def start() -> None:
    for name in (*_CLOCKS, *(f"{name}_ns" for name in _CLOCKS)):
        setattr(time, name, _Fast(getattr(time, name)))
    timeit.default_timer = time.perf_counter


class _Fast:
    """Not a function, which would become a method where a class keeps it as its clock."""

    def __init__(self, clock: Callable[[], Any]) -> None:
        self._clock, self._started = clock, clock()

    def __call__(self) -> Any:
        return self._started + _SPEED * (self._clock() - self._started)
