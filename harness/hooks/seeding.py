"""Seeds the random generators, so that every build gets the same weights and inputs.

Each rank has a number of its own, as it has other draws in a plain run.
"""

from __future__ import annotations

import random

from .imports import after_import


def seed() -> None:
    seed_python(0)
    seed_torch(0)


def seed_python(number: int) -> None:
    random.seed(number)
    # numpy 2 imports it on first use. Importing it here would spare every DataLoader worker an
    # import that it pays for in the user's own program.
    after_import("numpy.random", lambda module: module.seed(number))


def seed_torch(number: int) -> None:
    import torch

    torch.manual_seed(number)


def reseed() -> None:
    """Make torch draw other numbers from here on, even if the workload seeds it itself."""
    import torch

    usual = torch.manual_seed
    torch.manual_seed = torch.random.manual_seed = lambda seed: usual(int(seed) + 1)
    torch.manual_seed(torch.initial_seed())
