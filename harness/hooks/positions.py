"""Where the random generators stand. Builds whose generators end alike have drawn alike."""

from __future__ import annotations

import hashlib
import random
import sys
from typing import Any

from ..results.record import Record

_JUST_SEEDED = 624  # A Mersenne Twister has this index until it is drawn from.


def position() -> str:
    """Return a digest of the default generators of torch, numpy and Python in this process."""
    parts: list[object] = []
    if torch := sys.modules.get("torch"):
        # Releases lay a state out differently and map it to integers differently, but they all
        # make the same float64 of it.
        copy = torch.Generator().set_state(torch.get_rng_state())
        parts.append(torch.rand(2, generator=copy, dtype=torch.float64, device="cpu").tolist())
    *words, index = random.getstate()[1]
    if index != _JUST_SEEDED:
        parts.append((words[0], index))
    if numpy_random := sys.modules.get("numpy.random"):
        state = numpy_random.get_state(legacy=False)["state"]
        if state.get("pos", _JUST_SEEDED) != _JUST_SEEDED:
            parts.append((int(state["key"][0]), state["pos"]))
    return hashlib.sha1(repr(parts).encode()).hexdigest()


def note_position(record: Record) -> None:
    # A process without torch is a helper, and releases start different helpers.
    if "torch" in sys.modules:
        record.add("positions", position())


def watch_loader_workers(torch: Any, record: Record) -> None:
    """Note where each loader's first worker stands once it has made its first batch.

    The other workers may or may not have got that far when the program reads the record.
    """
    fetchers = torch.utils.data._utils.fetch
    for kind in (fetchers._MapDatasetFetcher, fetchers._IterableDatasetFetcher):

        def fetch(fetcher: Any, index: Any, usual: Any = kind.fetch) -> Any:
            batch, worker = usual(fetcher, index), torch.utils.data.get_worker_info()
            if worker and worker.id == 0 and not hasattr(fetcher, "has_noted_position"):
                fetcher.has_noted_position = True
                note_position(record)
            return batch

        kind.fetch = fetch
