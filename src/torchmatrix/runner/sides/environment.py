"""The two sides of an upgrade that starts from the user's own environment or image."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from torchmatrix.builder.moving import PackageMover, public_version
from torchmatrix.builder.resolve import offers_of
from torchmatrix.model.build import LATEST, Build, Tree
from torchmatrix.model.dependencies import Dependencies, Dependency, Index, comes_with_torch
from torchmatrix.model.errors import BuildError, InputError
from torchmatrix.model.names import first_few
from torchmatrix.model.protocol import Installed
from torchmatrix.model.releases import LIBRARY_REPOS, matches, numbers
from torchmatrix.model.run import OLD, Upgrade
from torchmatrix.project.lines import dependency, from_url, git_url
from torchmatrix.runner.sides.builds import name_in
from torchmatrix.runner.sides.cuda import nearest_cuda
from torchmatrix.runner.sides.finding import Environment
from torchmatrix.runner.sides.pair import Sides
from torchmatrix.runner.sides.versions import Versions
from torchmatrix.sources.offer import Offer
from torchmatrix.sources.upstream.indexes import wheels_on
from torchmatrix.sources.upstream.pypi import cuda_on_pypi

_MOST_NAMED = 5
_INSTALLERS = ("pip", "wheel", "conda", "mamba", "uv")


@dataclass(frozen=True)
class Start:
    environment: Environment
    mover: PackageMover

    @property
    def torch(self) -> Installed:
        for package in self.mover.inventory.packages:
            if package.name == "torch":
                return package
        cause = f"{self.environment.described} has no torch"
        raise InputError(cause, "give --from the one that your project runs in")

    @property
    def release(self) -> str:
        return ".".join(map(str, numbers(self.torch.version)[:3]))

    def in_place(self, asked: Upgrade, to: Versions, *, uses_gpu: bool) -> Sides:
        """Return the sides of an upgrade that is made in place.

        The old side is the environment itself. The new one has a layer of packages over it.
        """
        moved = [dependency(text, "--to", Path.cwd()) for text in to.packages]
        old = new = self.environment.build
        origins, new_torch = [self.environment.described] * 2, self.release
        notes: tuple[str, ...] = ()
        if to.torch and (wheel := self._wheel(to.torch)).torch != self.release:
            new_torch, origins[1] = wheel.torch or "", "--to"
            index = Index(wheel.index, ignored_statuses=(403,)) if wheel.index else None
            moved.append(Dependency("torch", f"=={new_torch}", "--to", index=index))
            if self.torch.is_conda:
                notes = ("The old side's torch is conda's, and the new side's is a wheel.",)
            elif wheel.substitution:
                notes = (f"{wheel.substitution}.",)
            if uses_gpu:
                old, new = (
                    replace(old, cuda=self.mover.inventory.cuda),
                    replace(new, cuda=wheel.cuda),
                )
        asked = self._described(asked, to, new_torch, origins)
        sides = Sides(asked, old, new, self._nothing(), self._nothing()).named()
        try:
            pins = self.mover.replacements(moved) if moved else []
        except BuildError as error:
            return replace(sides, conflict=str(error))
        packages = replace(self._nothing(), replacements=tuple(pins), notes=notes)
        return replace(sides, new_packages=packages, is_unchanged=not pins)

    def copied(self, asked: Upgrade, to: Versions, template: Build, root: Path | None) -> Sides:
        """Return two sides that are builds of ours, with the environment's package versions."""
        inventory = self.mover.inventory
        libraries = {
            package.name: Tree() for package in inventory.packages if package.name in LIBRARY_REPOS
        }
        python = template.python or self.mover.target.series
        old = replace(template, torch=self.release, python=python, libraries=libraries)
        new = replace(old, torch=to.torch or old.torch)
        if old.source == "pip" and old.cuda and to.torch:
            new = replace(new, cuda=self._wheel(to.torch).cuda)
        origins = [self.environment.described, "--to" if to.torch else self.environment.described]
        asked = self._described(asked, to, new.torch, origins)
        pins, left_out = self._pins(root)
        note = f"Both sides have the packages of {self.environment.described}, installed anew"
        if left_out:
            note += f", except for {first_few(left_out, _MOST_NAMED)}, which no index has"
        packages = replace(self._nothing(), packages=tuple(pins), notes=(f"{note}.",))
        sides = Sides(asked, old, new, packages, packages).named()
        moved = [dependency(text, "--to", Path.cwd()) for text in to.packages]
        if new.torch != old.torch:
            moved.append(Dependency("torch", f"=={self._wheel(new.torch).torch}"))
        try:
            changes = self.mover.replacements(moved) if moved else []
        except BuildError as error:
            return replace(sides, conflict=str(error))
        later = {pin.name: pin for pin in (*pins, *changes) if not comes_with_torch(pin.name)}
        packages = replace(packages, packages=tuple(later.values()))
        return replace(sides, new_packages=packages, is_unchanged=not changes)

    def _nothing(self) -> Dependencies:
        """Return dependencies that name no packages, and only the indexes.

        The project's files say nothing here, since the environment has what it needs.
        """
        return Dependencies(indexes=self.mover.indexes)

    def _described(
        self, asked: Upgrade, to: Versions, new_torch: str, origins: list[str]
    ) -> Upgrade:
        return replace(
            asked,
            old_torch=self.release,
            new_torch=new_torch,
            changed=tuple(map(name_in, to.packages)),
            start=tuple(filter(None, [self.environment.argument])),
            origins=tuple(origins),
        )

    def like_it(self, *, uses_gpu: bool) -> Build:
        """Return the build of ours that installs torch as the environment has it."""
        inventory = self.mover.inventory
        cuda = inventory.cuda if uses_gpu else None
        if not self.torch.is_conda:
            return Build(OLD, "pip", cuda=cuda)
        blas = "openblas" if inventory.has_openblas else None
        return Build(OLD, "conda", cuda=cuda and cuda.partition(".")[0], blas=blas)

    def _wheel(self, torch: str) -> Offer:
        """Return the wheel of that torch version, from the same source as the installed torch."""
        lookup, python = self.mover.lookup, self.mover.target.series
        if re.search(r"\+(cpu|cu\d+)$", self.torch.version):  # Only PyTorch's index has labels.
            cuda = self.mover.inventory.cuda
            cuda = cuda and (nearest_cuda(cuda, torch) if torch != LATEST else cuda)
            offers = offers_of(Build(OLD, "pip", cuda, torch=torch, python=python), lookup)
        else:
            wheels = wheels_on(lookup.settings.mirrors.pypi, "torch", lookup)
            versions = [version for version, series in wheels if series == python]
            offers = [
                Offer(version, python)
                for version in versions
                if torch == LATEST or matches(torch, version)
            ]
            if not offers:
                raise InputError(
                    f"PyPI has no torch {torch} for Python {python}, which "
                    f"{self.environment.described} has",
                    f"it has {', '.join(sorted(versions, key=numbers)) or 'none'}",
                )
        newest = max(offers, key=lambda offer: numbers(offer.torch or ""))
        if newest.index:
            return newest
        return replace(newest, cuda=cuda_on_pypi(newest.torch or "", lookup))

    def _pins(self, root: Path | None) -> tuple[list[Dependency], list[str]]:
        """Return the packages that can be installed again, and the names of the others."""
        pins, left_out = [], []
        for package in self.mover.inventory.packages:
            if comes_with_torch(package.name) or package.name in _INSTALLERS:
                continue
            version = public_version(package.version)
            pin = Dependency(package.name, f"=={version}", self.environment.described, "pin")
            if package.source:
                pin = from_url(pin, _url_of(package), Path.cwd())
                if pin.path and root and pin.path.is_relative_to(root):
                    continue  # The project's own code runs in place.
            is_available = pin.is_direct and (not pin.path or pin.path.exists())
            if is_available or self.mover.is_published(package):
                pins.append(pin)
            else:
                left_out.append(package.name)
        return pins, left_out


def _url_of(package: Installed) -> str:
    url, repository = str(package.source["url"]), package.source.get("vcs_info")
    if not repository:
        return url
    return git_url(url, repository["commit_id"], package.source.get("subdirectory"))
