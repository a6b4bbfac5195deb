"""Steps that only promise their work: generators, coroutines and futures."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from collections import deque
from typing import Any

# These iterators do their work as they are read, and they end. An open file or a counter is left
# alone.
_ITERATORS = (map, filter, zip, enumerate, itertools.chain, itertools.islice, itertools.starmap)
_DEPTH = 3  # Lazy values are looked for this deep in lists and dicts.


def is_lazy(value: Any, depth: int = _DEPTH) -> bool:
    if isinstance(value, (list, tuple, dict)):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and any(is_lazy(item, depth - 1) for item in itertools.islice(items, 64))
    return (
        inspect.isgenerator(value)
        or isinstance(value, _ITERATORS)
        or inspect.isasyncgen(value)
        or inspect.isawaitable(value)
        or _waiter(value) is not None
    )


def finished(value: Any, keep: bool) -> Any:
    """Return the value with all of its work done.

    Without `keep`, whatever it yields is dropped as it comes.
    """
    if not is_lazy(value):
        return value
    if isinstance(value, dict):
        return {key: finished(item, keep) for key, item in value.items()}
    if wait := _waiter(value):
        return finished(wait(), keep)
    if inspect.isawaitable(value):
        return finished(_loop().run_until_complete(value), keep)
    if inspect.isasyncgen(value):
        return finished(_loop().run_until_complete(_collect(value, keep)), keep)
    if keep or isinstance(value, (list, tuple)):
        return [finished(item, keep) for item in value]
    deque(value, maxlen=0)
    return None


def _waiter(value: Any) -> Any:
    """Return the method that waits for a future, or None if the value is not a future."""
    futures = sys.modules.get("concurrent.futures")
    if futures and isinstance(value, futures.Future):
        return value.result
    torch_core: Any = sys.modules.get("torch._C")
    if hasattr(torch_core, "Future") and isinstance(value, torch_core.Future):
        return value.wait
    return None


async def _collect(generator: Any, keep: bool) -> list[Any]:
    return [item async for item in generator if keep]


@functools.lru_cache(maxsize=None)
def _loop() -> Any:
    import asyncio  # Few workloads need this, and it is slow to import.

    return asyncio.new_event_loop()
