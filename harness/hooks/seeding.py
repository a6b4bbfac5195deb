"""Seeds the random generators, so that every build gets the same weights and inputs."""

from __future__ import annotations

import random

import torch

from .imports import after_import


def seed(number: int = 0) -> None:
    """Each rank has another number, as it has other draws in a plain run."""
    random.seed(number)
    if hasattr(torch, "manual_seed"):
        torch.manual_seed(number)
    # numpy 2 imports it on first use. Importing it here would spare every DataLoader worker an
    # import that it pays for in the user's own program.
    after_import("numpy.random", lambda module: module.seed(number))


def reseed() -> None:
    """torch draws other numbers from here on, even if the workload seeds it itself."""
    usual = torch.manual_seed
    torch.manual_seed = torch.random.manual_seed = lambda seed: usual(int(seed) + 1)
    torch.manual_seed(torch.initial_seed())
