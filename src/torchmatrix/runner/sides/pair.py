"""The two sides of an upgrade: a build, its packages and its code, before and after."""

from dataclasses import dataclass

from torchmatrix.model.build import Build
from torchmatrix.model.dependencies import Dependencies
from torchmatrix.model.run import Upgrade
from torchmatrix.project.checkout import Checkout


@dataclass(frozen=True)
class Sides:
    asked: Upgrade
    old: Build
    new: Build
    old_packages: Dependencies
    new_packages: Dependencies
    checkout: Checkout | None = None  # where the old side has code of its own
    is_unchanged: bool = False

    @property
    def versions(self) -> str:
        return ",".join(dict.fromkeys((self.old.torch, self.new.torch)))

    @property
    def packages(self) -> dict[str, Dependencies]:
        return {self.old.name: self.old_packages, self.new.name: self.new_packages}
