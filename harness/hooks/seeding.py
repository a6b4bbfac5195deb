"""Seeds the random generators, so that every build gets the same weights and inputs.

Each rank has a number of its own, as it has other draws in a plain run.
"""

from __future__ import annotations

import functools
import json
import numbers
import os
import random
import sys
from collections import Counter
from typing import Any, Callable

from ..protocol import Alteration
from ..results.origins import asker_of
from ..results.record import Record
from .imports import after_import

_MOST_SEEDS = 1000  # At most this many seeds are noted for each generator.
# Other seeds lie this far apart, since a program may give its ranks or folds consecutive seeds.
_APART = 7919
_LIMIT = 1 << 32  # numpy takes no larger seed.


def seed() -> None:
    seed_python(0)
    seed_torch(0)


def seed_python(number: int) -> None:
    random.seed(number)
    # numpy 2 imports numpy.random on first use. Importing it here would spare every DataLoader
    # worker an import that it pays for in the user's own program.
    after_import("numpy.random", lambda module: module.seed(number))


def seed_torch(number: int) -> None:
    import torch

    torch.manual_seed(number)


def watch_seeds(record: Record, process: str | None, alteration: Alteration) -> None:
    """Note the seeds that the program chooses, and replace them as the alteration says.

    A process without a name keeps its own seeds, unless all are to be other ones.
    """
    pid = os.getpid()
    counts: Counter[str] = Counter()

    def chosen(generator: str, value: Any) -> Any:
        if not isinstance(value, numbers.Real):
            return value
        key = f"{process} {generator} {asker_of(sys._getframe(1))}"
        # A fork derives its seeds from its parent's, so this block leaves them alone.
        if process and os.getpid() == pid and counts[key] < _MOST_SEEDS:
            value = next(iter(alteration.seeds.get(key, [])[counts[key] :]), value)
            plain = int(value) if isinstance(value, numbers.Integral) else float(value)
            record.add("seeds", json.dumps([key, plain]))
            counts[key] += 1
        if alteration.other_seeds:
            return (int(value) + _APART * alteration.other_seeds) % _LIMIT
        return value

    def watched(generator: str, usual: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(usual)
        def call(seed: Any = None) -> Any:
            return usual(chosen(generator, seed))

        return call

    def watch_numpy(module: Any) -> None:
        module.seed = watched("numpy", module.seed)
        module.default_rng = watched("default_rng", module.default_rng)

    def watch_torch(torch: Any) -> None:
        torch.manual_seed = torch.random.manual_seed = watched("torch", torch.manual_seed)

    usual_seed = random.Random.seed

    def seed_random(generator: random.Random, a: Any = None, version: int = 2) -> None:
        usual_seed(generator, chosen("random", a), version)

    random.Random.seed = seed_random  # type: ignore[method-assign, assignment]
    random.seed = vars(random)["_inst"].seed
    after_import("numpy.random", watch_numpy)
    after_import("torch", watch_torch)


def seeds_in(record: Record) -> dict[str, list[float]]:
    """Return the seeds that the launch has chosen so far, by process, generator and asker."""
    seeds: dict[str, list[float]] = {}
    for key, number in map(json.loads, record.lines("seeds")):
        seeds.setdefault(key, []).append(number)
    return seeds
