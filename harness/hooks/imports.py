"""Acts on a module once the workload imports it, so that we never import it for them."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, Callable, Sequence


def after_import(wanted: str, action: Callable[[Any], object]) -> None:
    class Loader(SourceFileLoader):
        def exec_module(self, module: ModuleType) -> None:
            super().exec_module(module)
            action(module)

    class Finder:
        def find_spec(
            self, name: str, path: Sequence[str] | None, _target: ModuleType | None = None
        ) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name, path) if name == wanted else None
            if spec and spec.origin:
                spec.loader = Loader(name, spec.origin)
            return spec

    if wanted in sys.modules:
        action(sys.modules[wanted])
    else:
        sys.meta_path.insert(0, Finder())
