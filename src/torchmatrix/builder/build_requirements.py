"""Finds what source packages need for their own builds, where the installer cannot."""

import math
import tarfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.builder.pins import Base
from torchmatrix.builder.resolver import Problem, solve
from torchmatrix.engines.scripts import fetch_package
from torchmatrix.model.dependencies import Dependencies, Dependency, Index, Target
from torchmatrix.model.engine import Log
from torchmatrix.model.errors import BuildError
from torchmatrix.project.lines import at, dependency, parse_toml
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.sources.upstream.package_files import (
    PUBLIC,
    fetched,
    located,
    search_order,
    source_archive,
    wheel_of,
)
from torchmatrix.system.scratch import scratch

_MANIFEST = "pyproject.toml"
_USUAL_TOOLS = (
    "setuptools",
    "wheel",
)  # A bare setup.py takes these for granted.


def private_build_requirements(
    pins: Sequence[Dependency], indexes: Sequence[Index], target: Target, lookup: Lookup, log: Log
) -> list[Dependency]:
    """Return the private packages that building the pins needs, as files on this host.

    The installer knows only PyPI, and would take a stranger's package of the same name from there.
    `pins` must have been through `fetched`.
    """
    if search_order(indexes, lookup.settings.mirrors.pypi) == [PUBLIC]:
        return []
    private: dict[str, Dependency] = {}
    for pin in pins:
        origin = f"the build requirements of {pin.name}"
        listed = [dependency(text, origin, Path()) for text in _requirements(pin, lookup, log)]
        wanted = tuple(requirement for requirement in listed if target.takes(requirement.marker))
        if not wanted:
            continue
        # The installer uses one version of a private package for all source builds, so earlier
        # choices are held. torch is public, so it need not be resolved here.
        earlier = {name: earlier_pin.version for name, earlier_pin in private.items()}
        problem = Problem(wanted, target, tuple(indexes), held=earlier, forced={"torch": "0"})
        try:
            solved = [located(solved_pin, indexes, lookup) for solved_pin in solve(problem, lookup)]
        except BuildError as error:
            raise BuildError(f"cannot install {origin}: {error.cause}", error.fix) from None
        for package in solved:
            if package.index != PUBLIC and not package.is_direct:
                private[package.name] = fetched(package, target, lookup)
    return list(private.values())


@dataclass(frozen=True)
class SourceBuilds:
    """These source packages need to see what the build has installed while they are built.

    They are given as files on this host.
    """

    pins: tuple[Dependency, ...] = ()
    tools: tuple[Dependency, ...] = ()  # Their builds need these too.
    variables: tuple[str, ...] = ()


def unisolated_builds(
    pins: Sequence[Dependency], wanted: Dependencies, base: Base, lookup: Lookup, log: Log
) -> SourceBuilds:
    sources, texts, variables = [], list(_USUAL_TOOLS), []
    for pin in pins:
        settings = [setting for setting in wanted.unisolated if setting.name in (pin.name, "*")]
        if settings and not wheel_of(pin, base.target, lookup):
            sources.append(source_archive(pin, base.target, lookup))
            texts += _requirements(sources[-1], lookup, log)
            texts += [text for setting in settings for text in setting.requirements]
            variables += [text for setting in settings for text in setting.variables]
    if not sources:
        return SourceBuilds()
    present = {**base.versions, **{pin.name: pin.version for pin in pins}}
    listed = (dependency(text, "the build requirements", Path()) for text in texts)
    lacking = tuple(
        requirement
        for requirement in listed
        if base.target.takes(requirement.marker) and requirement.name not in present
    )
    forced = {name: version or "0" for name, version in present.items()}
    solved = solve(Problem(lacking, base.target, wanted.indexes, forced=forced), lookup)
    tools = (fetched(located(tool, wanted.indexes, lookup), base.target, lookup) for tool in solved)
    return SourceBuilds(tuple(sources), tuple(tools), tuple(variables))


def _requirements(pin: Dependency, lookup: Lookup, log: Log) -> list[str]:
    """Return the `requires` of a package's [build-system] table."""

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
    """Return the pyproject.toml of a folder or a source archive, or "" if it has none."""

    def top_one(names: Sequence[str]) -> str | None:
        return next(
            (entry for entry in names if _MANIFEST in (entry, entry.partition("/")[2])), None
        )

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
