"""Selectors to builds, and the baseline among them."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from torchmatrix.matrix.builds import name_of
from torchmatrix.model.build import Build, Platform, Tree
from torchmatrix.model.dependencies import Dependencies
from torchmatrix.model.errors import InputError, unknown
from torchmatrix.model.matrix import Matrix
from torchmatrix.project.code import speaks_of_ranks
from torchmatrix.project.dependencies import dependencies_of
from torchmatrix.sources import source_of, why_not, with_blas
from torchmatrix.system.platform import local_platform


def matching(builds: Sequence[Build], selector: str) -> list[Build]:
    """An exact name wins, so a name may hold glob characters."""
    exact = [build for build in builds if build.name == selector]
    aliased = [build for build in builds if selector in build.aliases]
    fitting = [
        build
        for build in builds
        if any(fnmatchcase(name, selector) for name in (build.name, *build.aliases))
    ]
    return exact or aliased or fitting


def is_named(name: str, selector: str) -> bool:
    return name == selector or fnmatchcase(name, selector)


def listed(matrix: Matrix, selectors: Sequence[str]) -> list[Build]:
    """Return every build that the selectors match, whether or not it can exist."""
    builds_by_name: dict[str, Build] = {}
    for selector in selectors or ["*"]:
        builds = matching(matrix.builds, selector)
        if not builds:
            cause = unknown("build", selector, (build.name for build in matrix.builds))
            raise InputError(cause, "`torchmatrix list` shows them all")
        builds_by_name.update({build.name: build for build in builds})
    return list(builds_by_name.values())


def select(matrix: Matrix, selectors: Sequence[str], platform: Platform) -> list[Build]:
    """Return the builds to work on.

    A glob skips the builds that cannot exist, whereas naming such a build is an error.
    """
    is_default, selectors = not selectors, selectors or matrix.default
    builds = listed(matrix, selectors)
    # On a Mac, Docker's builds are for Linux. Which engine it will be is not known yet.
    in_docker = replace(platform, system="linux")
    reasons = {
        candidate.name: why_not(candidate, in_docker) and why_not(candidate, platform)
        for candidate in builds
    }
    chosen = [build for build in builds if not reasons[build.name]]
    # Drop a build that only spells out another's usual BLAS, such as conda's OpenBLAS on Arm.
    if is_default and matrix.default:
        plain = [
            candidate
            for candidate in chosen
            if not candidate.blas and candidate.name == name_of(candidate)
        ]
        usual = {name_of(with_blas(candidate, platform)): candidate for candidate in plain}
        chosen = [
            candidate for candidate in chosen if usual.get(candidate.name, candidate) is candidate
        ]
    for build in builds:
        is_asked_for = {build.name, *build.aliases} & set(selectors)
        if reasons[build.name] and (is_asked_for or not chosen):
            raise InputError(f"{build.name} cannot exist: {reasons[build.name]}")
    return chosen


def chosen_builds(matrix: Matrix, selectors: Sequence[str]) -> list[Build]:
    """Return the selected builds, each with the domain libraries that the workloads need."""
    needed = {library: Tree() for workload in matrix.workloads for library in workload.libraries}
    selected, builds = select(matrix, selectors, local_platform()), []
    cudas = dict.fromkeys(build.cuda for build in selected)
    wanted = {cuda: dependencies_of(matrix.workloads, cuda) for cuda in cudas}
    for build in selected:
        from_dependencies = dict.fromkeys(wanted[build.cuda].libraries, Tree())
        if source_of(build).installs:
            build = replace(build, libraries=needed | from_dependencies | dict(build.libraries))
        if source_of(build).compiles and _may_need_distributed(matrix, wanted[build.cuda]):
            build = replace(build, build_env={"USE_DISTRIBUTED": "1", **build.build_env})
        builds.append(build)
    return builds


def _may_need_distributed(matrix: Matrix, wanted: Dependencies) -> bool:
    """Return whether a compiled build may need torch.distributed.

    Libraries expect torch as it is shipped, and some cannot be imported without that part.
    """
    has_libraries = any(package.name != "numpy" for package in wanted.packages)
    return has_libraries or any(map(speaks_of_ranks, matrix.workloads))


def named_builds(matrix: Matrix, *names: str) -> list[Build]:
    """Return one build for each name, for a command that takes exactly one or exactly two."""
    builds = chosen_builds(matrix, names)
    if len(builds) != len(names):
        wanted = "two different builds" if len(names) == 2 else "one build"
        raise InputError(f"name {wanted}, and not {', '.join(build.name for build in builds)}")
    return builds
