"""What pinned packages require of one another, by their wheels' metadata."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from torchmatrix.model.dependencies import Dependency, Target, fits
from torchmatrix.model.errors import UnreachableError
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.sources.upstream.metadata import requirements_of, without_labels
from torchmatrix.sources.upstream.package_files import wheel_of

_AT_ONCE = 12


@dataclass(frozen=True)
class Need:
    of: Dependency
    name: str
    specifier: str

    def is_met_by(self, versions: Mapping[str, str]) -> bool:
        """Return whether `versions` has the needed package at a version that fits.

        A package that is present with no known version meets any requirement.
        """
        if not (version := versions.get(self.name)):
            return self.name in versions
        return fits(version, self.specifier)

    def __str__(self) -> str:
        wanted = Dependency(self.name, self.specifier)
        return (
            f"{self.of.name} {self.of.version} needs {self.name} {wanted.version or self.specifier}"
        )


def needs_of(pins: Sequence[Dependency], target: Target, lookup: Lookup) -> list[Need]:
    """Return what the pins require. They must have been through `located`.

    Nothing is returned for a pin that has no wheel, or whose wheel cannot be reached.
    """

    def of(pin: Dependency) -> Iterator[Need]:
        try:
            wheel = wheel_of(pin, target, lookup)
            required = requirements_of(wheel, lookup) if wheel else []
        except UnreachableError:  # The install reports this error later.
            return
        for requirement in required:
            if target.takes(str(requirement.marker or "")):
                yield Need(
                    pin, canonicalize_name(requirement.name), without_labels(requirement.specifier)
                )

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return [
            need for pin_needs in pool.map(lambda pin: list(of(pin)), pins) for need in pin_needs
        ]
