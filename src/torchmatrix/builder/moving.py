"""Moves packages in the user's own environment, as `pip install` would in a copy of it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torchmatrix.builder.resolver import Problem, solve
from torchmatrix.model.dependencies import Dependency, Index, Target, comes_with_torch, fits
from torchmatrix.model.errors import BuildError
from torchmatrix.model.protocol import Installed, Inventory
from torchmatrix.model.releases import LIBRARY_REPOS, TORCH_AND_LIBRARIES
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.sources.upstream.metadata import without_labels
from torchmatrix.sources.upstream.package_files import located, releases_on, search_order


@dataclass(frozen=True)
class PackageMover:
    inventory: Inventory
    indexes: tuple[Index, ...]
    lookup: Lookup

    @property
    def target(self) -> Target:
        return Target(self.inventory.python, self.lookup.platform)

    def replacements(self, moved: Sequence[Dependency]) -> list[Dependency]:
        """Return the pins that go over the environment: those asked for, and what must follow."""
        installed = {package.name: package for package in self.inventory.packages}
        asked = {package.name: package for package in moved}
        for name, package in asked.items():
            current = installed.get(name)
            if (
                current
                and name != "torch"
                and not package.is_direct
                and not self.is_published(current)
            ):
                raise BuildError(
                    f"{name} {current.version} is on no index that we know, so another {name} "
                    "there may be a stranger's",
                    f'name the new one as "{name} @ URL"',
                )
        torch = asked.get("torch")
        if torch:  # Their compiled code fits one torch, whatever their metadata says.
            libraries = (name for name in LIBRARY_REPOS if name in installed)
            asked |= {
                library: Dependency(library, index=torch.index)
                for library in libraries
                if library not in asked
            }
        while True:
            pins = self._solved(list(asked.values()), installed)
            versions = {pin.name: pin.version for pin in pins}
            if not (broken := list(self._broken_by(versions, installed))):
                break
            asked |= {name: Dependency(name) for name in broken}
        # torch finds NVIDIA's libraries beside itself, so a new one needs them all again.
        return [
            located(pin, self.indexes, self.lookup)
            for pin in pins
            if pin.is_direct
            or (torch and comes_with_torch(pin.name))
            or not (pin.name in installed and _is_at(installed[pin.name], pin.version))
        ]

    def is_published(self, package: Installed) -> bool:
        """Return whether an index has this very release, and so the same package."""
        indexes = search_order(self.indexes, self.lookup.settings.mirrors.pypi)
        release = public_version(package.version)
        return not package.source and any(
            public_version(str(listed)) == release
            for index in indexes
            for listed in releases_on(index, package.name, self.lookup)
        )

    def _solved(
        self, asked: Sequence[Dependency], installed: Mapping[str, Installed]
    ) -> list[Dependency]:
        names = {package.name for package in asked}
        versions = {name: public_version(package.version) for name, package in installed.items()}
        others = {name: version for name, version in versions.items() if name not in names}
        fixed = {name for name in others if installed[name].source}
        if "torch" not in names:
            fixed |= set(filter(comes_with_torch, others))
        held = {name: others[name] for name in fixed if name in TORCH_AND_LIBRARIES}
        problem = Problem(
            tuple(asked),
            self.target,
            self.indexes,
            held=held,
            forced={name: others[name] or "0" for name in sorted(fixed - held.keys())},
            preferred={
                name: version for name, version in versions.items() if version and name not in fixed
            },
        )
        if moved := {package.name for package in asked if package.specifier}:
            kept = {
                name: version for name, version in problem.preferred.items() if name not in moved
            }
            problem = replace(problem, preferred=kept)
        return solve(problem, self.lookup)

    def _broken_by(
        self, versions: Mapping[str, str], installed: Mapping[str, Installed]
    ) -> Iterator[str]:
        """Yield the published packages that need a version which has been replaced."""
        for package in installed.values():
            is_broken = package.name not in versions and any(
                name in versions
                and name in installed
                and fits(public_version(installed[name].version), specifier)
                and not fits(public_version(versions[name]), specifier)
                for name, specifier in self._needs_of(package)
            )
            if is_broken and self.is_published(package):
                yield package.name

    def _needs_of(self, package: Installed) -> Iterator[tuple[str, str]]:
        for text in package.requires:
            with suppress(InvalidRequirement):  # Old packages have requirements that pip forgave.
                need = Requirement(text)
                if self.target.takes(str(need.marker or "")):
                    yield canonicalize_name(need.name), without_labels(need.specifier)


def public_version(version: str) -> str:
    """Return the version without a label such as +cpu, or "" if it is not a valid version."""
    try:
        return Version(version).public
    except InvalidVersion:
        return ""


def _is_at(package: Installed, version: str) -> bool:
    return public_version(package.version) == public_version(version)
