"""Decides which packages come from an index that is laid out like PyTorch's.

PyTorch's own also has old copies of many packages from PyPI, which nobody wants from there.
"""

from dataclasses import replace

from torchmatrix.model.dependencies import Dependencies, Dependency, Index, fits
from torchmatrix.model.errors import UnreachableError
from torchmatrix.model.settings import PYTORCH_INDEX
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.sources.upstream.package_files import PUBLIC, releases_on


def with_wheel_indexes(wanted: Dependencies, lookup: Lookup) -> Dependencies:
    for listed in wanted.wheel_indexes:
        url = listed.url.replace(PYTORCH_INDEX, lookup.settings.mirrors.pytorch, 1)
        index = replace(listed, url=url, replaces_pypi=False)
        try:
            if not releases_on(index, "torch", lookup):
                wanted = replace(wanted, indexes=(*wanted.indexes, index))
                continue
            packages = tuple(_tied(package, index, lookup) for package in wanted.packages)
        except UnreachableError:
            if not url.startswith(lookup.settings.mirrors.pytorch):
                raise
            # PyPI stands in for PyTorch's index, as it does for torch. It has no version with a
            # label such as +cpu, so those stay tied to the index.
            packages = tuple(
                replace(package, index=package.index or index)
                if "+" in package.version
                else package
                for package in wanted.packages
            )
        wanted = replace(wanted, packages=packages)
    return wanted


def _tied(package: Dependency, index: Index, lookup: Lookup) -> Dependency:
    """Tie a package to the index if that has builds of its own for it, or PyPI has none."""
    if package.index or package.files or package.is_direct or not package.is_wanted:
        return package
    releases = releases_on(index, package.name, lookup)
    if package.version:
        releases = {
            version: files
            for version, files in releases.items()
            if fits(str(version), package.specifier)
        }
    is_own = any(release.local for release in releases)
    if is_own or (releases and not releases_on(PUBLIC, package.name, lookup)):
        return replace(package, index=replace(index, ignored_statuses=(403,)))
    return package
