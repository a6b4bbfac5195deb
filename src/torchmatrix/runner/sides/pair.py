"""The two sides of an upgrade: a build, its packages and its code, before and after."""

from dataclasses import dataclass, replace

from torchmatrix.model.build import Build
from torchmatrix.model.dependencies import Dependencies
from torchmatrix.model.run import NEW, OLD, Upgrade
from torchmatrix.project.checkout import Checkout


@dataclass(frozen=True)
class Sides:
    asked: Upgrade
    old: Build
    new: Build
    old_packages: Dependencies
    new_packages: Dependencies
    checkout: Checkout | None = None  # This is set where the old side has code of its own.
    is_unchanged: bool = False
    conflict: str = ""  # This says why the new side cannot be installed, if that is known.

    @property
    def builds(self) -> list[Build]:
        return [self.old, self.new]

    @property
    def packages(self) -> dict[str, Dependencies]:
        return {self.old.name: self.old_packages, self.new.name: self.new_packages}

    def named(self) -> "Sides":
        old, new = (
            replace(build, name=name, aliases=())
            for build, name in ((self.old, OLD), (self.new, NEW))
        )
        return replace(self, old=old, new=new)
