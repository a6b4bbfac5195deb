"""Where a case's threads run, and how long they wait to."""

from __future__ import annotations

import os
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter, thread_time
from typing import Iterator, Sequence

from ..probe import machine

_TASKS = Path("/proc/self/task")
# This is the process's number among the ranks or replicas of a case, each of which waits on another
# core.
position = 0


@contextmanager
def parked() -> Iterator[None]:
    """Hold the main thread on the first core while it waits, and keep the others off that core.

    That way every build's turn starts alike, and its threads are then free to move. A virtual
    machine's cores can differ in speed by half, and two threads that wake on one core take
    milliseconds to move apart.
    """
    usual = {}
    if machine.AFFINITY:
        allowed = sorted(os.sched_getaffinity(0))
        first = {allowed[position % len(allowed)]}
        for thread in _threads():
            with suppress(OSError):  # The thread has ended.
                cores = usual[thread] = os.sched_getaffinity(thread)
                is_main = thread == os.getpid()
                os.sched_setaffinity(thread, first if is_main else (cores - first or cores))
    yield
    for thread, cores in usual.items():
        with suppress(OSError):
            os.sched_setaffinity(thread, cores)


class UndisturbedClock:
    """This stopwatch leaves out the time in which this thread has waited for a core.

    By this clock, start-up takes about as long beside other builds as it would alone.
    """

    def __init__(self) -> None:
        self._started, self._worked = _now(), thread_time()

    def seconds(self) -> float:
        # The clock and the waits are read one after the other, so a wait between the two readings
        # is taken off although it was never counted.
        return max(_now() - self._started, thread_time() - self._worked)


def _now() -> float:
    return perf_counter() - waits().get(os.getpid(), 0) / 1e9


def waits(processes: Sequence[int] = ()) -> dict[int, int]:
    """Return, by thread, the nanoseconds that it has been ready to run and without a core.

    The threads are those of the `processes`, or else of this one.
    """
    waits_by_thread = {}
    for tasks in [Path(f"/proc/{pid}/task") for pid in processes] or [_TASKS]:
        for thread in _threads(tasks):
            with suppress(OSError, IndexError):
                waits_by_thread[thread] = int(
                    (tasks / str(thread) / "schedstat").read_bytes().split()[1]
                )
    return waits_by_thread


def longest_wait(before: dict[int, int], after: dict[int, int]) -> float:
    """Return the most seconds that any one thread has waited for a core.

    The sum would mislead, since many threads would make it large just by waking up.
    """
    return max((after[thread] - before.get(thread, 0) for thread in after), default=0) / 1e9


def _threads(tasks: Path = _TASKS) -> list[int]:
    try:
        return [int(path.name) for path in tasks.iterdir()]
    except OSError:
        return []
