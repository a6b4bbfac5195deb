"""Seeds the random generators, so that every build gets the same weights and inputs."""

from __future__ import annotations

import random
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Sequence

import torch

_NUMPY_RANDOM = "numpy.random"


def seed() -> None:
    random.seed(0)
    if hasattr(torch, "manual_seed"):
        torch.manual_seed(0)
    if _NUMPY_RANDOM in sys.modules:
        sys.modules[_NUMPY_RANDOM].seed(0)
    else:
        # numpy 2 imports it on first use. Importing it here would spare every DataLoader worker
        # an import that it pays for in the user's own program.
        sys.meta_path.insert(0, _SeedingFinder())


class _SeedingFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, _target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _NUMPY_RANDOM else None
        if spec and spec.origin:
            spec.loader = _SeedingLoader(name, spec.origin)
        return spec


class _SeedingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        module.seed(0)
