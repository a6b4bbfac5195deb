"""The release of torchvision or a sibling that goes with a torch, by what its wheels require."""

import bisect
import io
import math
import zipfile
from email import message_from_bytes
from functools import cache, partial
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchmatrix.model.errors import BuildError, UnreachableError
from torchmatrix.sources.upstream.indexes import TIMEOUT, http_for, packages_on, wheel_for
from torchmatrix.sources.upstream.lookup import Lookup

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage


def library_release(library: str, torch: str, index: str | None, lookup: Lookup) -> str:
    """On torch's own `index`, or else on PyPI."""
    for place in dict.fromkeys(
        [index or lookup.settings.mirrors.pypi, lookup.settings.mirrors.pypi]
    ):
        question = ("library", place, library, torch, str(lookup.platform))
        if found := lookup.answers.recall(
            question, partial(_search, library, torch, place, lookup)
        ):
            return found
    raise BuildError(
        f"no release of {library} goes with torch {torch}",
        "choose a torch that it has been made for",
    )


def _search(library: str, torch: str, index: str | None, lookup: Lookup) -> str | None:
    """A later release never needs an earlier torch, so a few wheels of the many are enough."""
    wheels = {}
    for package in packages_on(index, library, lookup, optional=True):
        is_nightly = Version(torch).is_prerelease
        if found := wheel_for(package.filename, lookup.platform, prereleases=is_nightly):
            wheels[found[0]] = package
    releases = sorted(wheels, key=Version)

    @cache
    def needs(release: str) -> SpecifierSet:
        wheel = wheels[release]
        question = ("torch for", wheel.url)
        ask = partial(_torch_requirement, wheel, lookup)
        return SpecifierSet(lookup.answers.recall(question, ask, fresh_for=math.inf))

    def is_too_new(release: str) -> bool:
        least = [each.version for each in needs(release) if each.operator in ("==", ">=", "~=")]
        # One that names no torch is on the stable ABI, and serves those after the last pinned one.
        return not least or Version(least[0].removesuffix(".*")) > Version(torch)

    count = bisect.bisect_left(releases, True, key=is_too_new)
    if count and needs(releases[count - 1]).contains(torch, prereleases=True):
        return releases[count - 1]
    return releases[-1] if count < len(releases) and not needs(releases[count]) else None


def _torch_requirement(wheel: "DistributionPackage", lookup: Lookup) -> str:
    """Without a local version such as +cpu, which an offer does not have."""
    import requests

    url = wheel.metadata_url if wheel.has_metadata else wheel.url
    try:
        reply = http_for(url, lookup).get(url, timeout=TIMEOUT)
        reply.raise_for_status()
        metadata = reply.content if wheel.has_metadata else _metadata_in(reply.content)
    except (requests.RequestException, zipfile.BadZipFile) as error:
        raise UnreachableError(
            f"cannot read {wheel.filename} ({type(error).__name__})",
            "check the mirrors and proxy settings",
        ) from None
    required = map(Requirement, message_from_bytes(metadata).get_all("Requires-Dist", []))
    specifiers = [part for each in required if each.name == "torch" for part in each.specifier]
    return ",".join(str(each).partition("+")[0] for each in specifiers)


def _metadata_in(wheel: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
        names = (name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        return archive.read(min(names, key=len))
