"""Acts on a module when the workload imports it, so that we never import it for them."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any, Callable, Sequence

Load = Callable[[], None]


def after_import(name: str, action: Callable[[Any], object]) -> None:
    def around(load: Load) -> None:
        load()
        action(sys.modules[name])

    if name in sys.modules:
        action(sys.modules[name])
    else:
        around_import(name, around)


def hide_until_imported(package: str, action: Callable[[], object]) -> None:
    """Make a package that is loaded look as if it were not, and act when it is asked for."""
    names = [name for name in sys.modules if name.partition(".")[0] == package]
    hidden = {name: sys.modules.pop(name) for name in names}

    def around(_load: Load) -> None:
        sys.modules.update(hidden)  # Python then hands out this entry in place of its new one.
        action()

    around_import(package, around)


def around_import(wanted: str, around: Callable[[Load], None]) -> None:
    """Have `around` do the first loading of a module. Later callers go around earlier ones."""

    class Loader(SourceFileLoader):
        usual: Any

        def exec_module(self, module: ModuleType) -> None:
            if finder in sys.meta_path:
                sys.meta_path.remove(finder)
            around(lambda: self.usual.exec_module(module))

    class Finder:
        def find_spec(
            self, name: str, path: Sequence[str] | None, _target: ModuleType | None = None
        ) -> ModuleSpec | None:
            if name != wanted:
                return None
            # An editable install has a finder of its own.
            later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
            specs = (
                later_finder.find_spec(name, path)
                for later_finder in later_finders
                if hasattr(later_finder, "find_spec")
            )
            spec = next(filter(None, specs), None)
            if spec and spec.origin:
                loader = Loader(name, spec.origin)
                loader.usual, spec.loader = spec.loader, loader
            return spec

    finder = Finder()
    sys.meta_path.insert(0, finder)
