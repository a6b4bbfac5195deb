"""Steps in a pool of threads. They end in any order, and builds are compared request by request."""

from __future__ import annotations

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

from .. import PACKAGE

# A task waits only this many seconds for the one before it, which may itself be waiting for a later
# one.
_WAIT = 1.0

lock = threading.RLock()  # The thread that ends a step holds this.
# This has an event for each task, in the order in which they were submitted.
_unfinished: dict[int, threading.Event] = {}
_own = threading.local()
_USUAL_SUBMIT = ThreadPoolExecutor.submit


def task_number() -> int | None:
    """Return the number of the task that this thread is running."""
    return getattr(_own, "number", None) if _is_numbering() else None


def first_unfinished() -> int | None:
    return min(_unfinished.copy(), default=None) if _is_numbering() else None


def number_tasks(*, in_order: bool) -> None:
    """Number the tasks that are submitted to thread pools.

    With `in_order`, each task starts once the one before it has ended. That is not for timing.
    """
    numbers = itertools.count(1)

    def submit(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if str(getattr(function, "__module__", "")).startswith(f"{PACKAGE}.results.arrays"):
            return _USUAL_SUBMIT(pool, function, *args, **kwargs)
        number = next(numbers)
        ended = _unfinished[number] = threading.Event()

        def run() -> Any:
            earlier = _unfinished.get(number - 1) if in_order else None
            # The lock is held for as long as the process is frozen, and that time does not count as
            # waiting.
            while earlier and not earlier.wait(_WAIT) and _was_held_up():
                pass
            _own.number = number
            try:
                return function(*args, **kwargs)
            finally:
                del _own.number
                finish()

        def finish(_future: object = None) -> None:
            _unfinished.pop(number, None)
            ended.set()

        future = _USUAL_SUBMIT(pool, run)
        future.add_done_callback(finish)  # A task that is cancelled never runs.
        return future

    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign]


def stop_numbering() -> None:
    ThreadPoolExecutor.submit = _USUAL_SUBMIT  # type: ignore[method-assign]


def _is_numbering() -> bool:
    return ThreadPoolExecutor.submit is not _USUAL_SUBMIT


def _was_held_up() -> bool:
    if lock.acquire(blocking=False):
        lock.release()
        return False
    with lock:
        return True
