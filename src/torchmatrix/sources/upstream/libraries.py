"""The release of torchvision or a sibling that goes with a torch, by what its wheels require."""

import bisect
from functools import cache, partial

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchmatrix.model.errors import BuildError
from torchmatrix.sources.upstream.indexes import packages_on, wheel_for
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.sources.upstream.metadata import requirements_of, without_labels


def library_release(library: str, torch: str, index: str | None, lookup: Lookup) -> str:
    """Return the library's release for this torch, from torch's own `index` or else from PyPI."""
    for place in dict.fromkeys(
        [index or lookup.settings.mirrors.pypi, lookup.settings.mirrors.pypi]
    ):
        question = ("library", place, library, torch, str(lookup.platform))
        if release := lookup.answers.recall(
            question, partial(_search, library, torch, place, lookup)
        ):
            return release
    raise BuildError(
        f"no release of {library} goes with torch {torch}",
        "choose a torch that it has been made for",
    )


def _search(library: str, torch: str, index: str | None, lookup: Lookup) -> str | None:
    """Bisect the library's releases for the one that goes with this torch.

    A later release never needs an earlier torch, so it is enough to read a few of the many wheels.
    """
    wheels = {}
    for package in packages_on(index, library, lookup, optional=True):
        is_nightly = Version(torch).is_prerelease
        if wheel := wheel_for(package.filename, lookup.platform, prereleases=is_nightly):
            wheels[wheel[0]] = package
    releases = sorted(wheels, key=Version)

    @cache
    def needs(release: str) -> SpecifierSet:
        required = requirements_of(wheels[release].url, lookup)
        specifiers = (
            without_labels(requirement.specifier)
            for requirement in required
            if requirement.name == "torch"
        )
        return SpecifierSet(",".join(specifiers))

    def is_too_new(release: str) -> bool:
        least = [
            clause.version for clause in needs(release) if clause.operator in ("==", ">=", "~=")
        ]
        # A release that names no torch uses the stable ABI. It serves every torch after the last
        # one that an earlier release pins.
        return not least or Version(least[0].removesuffix(".*")) > Version(torch)

    count = bisect.bisect_left(releases, True, key=is_too_new)
    if count and needs(releases[count - 1]).contains(torch, prereleases=True):
        return releases[count - 1]
    return releases[-1] if count < len(releases) and not needs(releases[count]) else None
