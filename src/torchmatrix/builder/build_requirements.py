"""Finds the private packages that a source package needs for its own build.

The installer knows only PyPI, and would take a stranger's package of the same name from there.
"""

import math
import tarfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from torchmatrix.builder.resolver import Problem, solve
from torchmatrix.engines.scripts import fetch_package
from torchmatrix.model.dependencies import Dependency, Index, Target
from torchmatrix.model.engine import Log
from torchmatrix.model.errors import BuildError
from torchmatrix.project.lines import at, dependency, parse_toml
from torchmatrix.sources.upstream.files import PUBLIC, fetched, located, search_order
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.system.scratch import scratch

_MANIFEST = "pyproject.toml"


def private_build_requirements(
    pins: Sequence[Dependency], indexes: Sequence[Index], target: Target, lookup: Lookup, log: Log
) -> list[Dependency]:
    """Returns them as files on this host. `pins` have been through `fetched`."""
    if search_order(indexes, lookup.settings.mirrors.pypi) == [PUBLIC]:
        return []
    private: dict[str, Dependency] = {}
    for pin in pins:
        origin = f"the build requirements of {pin.name}"
        listed = [dependency(text, origin, Path()) for text in _requirements(pin, lookup, log)]
        wanted = tuple(each for each in listed if target.takes(each.marker))
        if not wanted:
            continue
        # The installer takes one version of a private package for all builds. torch is public.
        earlier = {name: each.version for name, each in private.items()}
        problem = Problem(wanted, target, tuple(indexes), held=earlier, forced={"torch": "0"})
        try:
            solved = [located(each, indexes, lookup) for each in solve(problem, lookup)]
        except BuildError as error:
            raise BuildError(f"cannot install {origin}: {error.cause}", error.fix) from None
        for each in solved:
            if each.index != PUBLIC and not each.is_direct:
                private[each.name] = fetched(each, target, lookup)
    return list(private.values())


def _requirements(pin: Dependency, lookup: Lookup, log: Log) -> list[str]:
    """Returns the `requires` of a package's [build-system] table."""

    def fetch_manifest() -> str:
        assert pin.tree
        with scratch() as folder:
            fetch_package(pin.tree, folder / "tree", lookup.settings, log)
            return _manifest_in(folder / "tree" / pin.subdirectory)

    try:
        if pin.tree:
            question = _MANIFEST, pin.tree.place, pin.tree.ref, pin.subdirectory
            text = lookup.answers.recall(question, fetch_manifest, fresh_for=math.inf)
        else:
            text = _manifest_in(pin.path) if pin.path else ""
        return list(at(parse_toml(text), "build-system").get("requires", ()))
    except (ValueError, tarfile.TarError, zipfile.BadZipFile):
        return []  # The installer cannot build such a package either, and will say why.


def _manifest_in(package: Path) -> str:
    """Returns the pyproject.toml of a folder or a source archive, or nothing if it has none."""

    def top_one(names: Sequence[str]) -> str | None:
        return next((x for x in names if _MANIFEST in (x, x.partition("/")[2])), None)

    if package.is_dir():
        path = package / _MANIFEST
        return path.read_text(encoding="utf-8-sig") if path.is_file() else ""
    if package.suffix == ".whl" or not package.exists():
        return ""
    if package.suffix == ".zip":
        with zipfile.ZipFile(package) as zipped:
            return zipped.read(name).decode() if (name := top_one(zipped.namelist())) else ""
    with tarfile.open(package) as archive:
        member = archive.extractfile(name) if (name := top_one(archive.getnames())) else None
        return member.read().decode() if member else ""
