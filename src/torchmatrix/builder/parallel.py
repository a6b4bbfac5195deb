"""Several builds at once."""

import queue
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from torchmatrix.model.build import Build

T = TypeVar("T")


# One build can download while another unpacks. Compiles take a lock, and so run one at a time.
_AT_ONCE = 3


def in_parallel(builds: Sequence[Build], work: Callable[[Build], T]) -> list[T]:
    """Call `work` for several builds at once, and return the results in the builds' order.

    It runs on daemon threads, so that Ctrl-C does not wait for a compile. Their child processes end
    when this process does.
    """
    slots = threading.Semaphore(_AT_ONCE)
    done: queue.SimpleQueue[tuple[str, T | BaseException]] = queue.SimpleQueue()

    def run(build: Build) -> None:
        with slots:
            try:
                done.put((build.name, work(build)))
            except BaseException as error:
                done.put((build.name, error))

    for build in builds:
        threading.Thread(target=run, args=(build,), daemon=True).start()
    results = {}
    for _ in builds:
        name, result = done.get()
        if isinstance(result, BaseException):
            raise result
        results[name] = result
    return [results[build.name] for build in builds]
