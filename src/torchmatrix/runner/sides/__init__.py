"""From what `upgrade` is asked to the two sides that it compares."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torchmatrix.matrix.builds import package_label
from torchmatrix.matrix.document import argument
from torchmatrix.matrix.readers import read_package, read_torch
from torchmatrix.matrix.selection import chosen_builds, named_builds
from torchmatrix.matrix.versions import at_version, has_versions
from torchmatrix.model.build import LATEST, Build, Tree
from torchmatrix.model.case import Workload
from torchmatrix.model.dependencies import Dependencies, Dependency, Parts, Target, companions_among
from torchmatrix.model.devices import CPU
from torchmatrix.model.errors import InputError
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.run import Upgrade
from torchmatrix.project.checkout import Checkout, check_out
from torchmatrix.project.code import reach_of
from torchmatrix.project.dependencies import dependencies_of, optional_parts
from torchmatrix.project.files import files_digest
from torchmatrix.project.manifests import is_dependency_file
from torchmatrix.project.placing import find_project
from torchmatrix.runner.sides.builds import locked_build, name_in, overridden, pythons_of
from torchmatrix.runner.sides.pair import Sides
from torchmatrix.runner.sides.reach import with_companions, with_files
from torchmatrix.sources import source_of
from torchmatrix.sources.upstream.lookup import Lookup


def model_of(matrix: Matrix, name: str | None) -> tuple[Matrix, Build]:
    """The build that both sides are made from, and the matrix as an upgrade runs it."""
    workloads = tuple(replace(each, needs_project=True) for each in matrix.workloads)
    matrix = replace(matrix, workloads=workloads)
    name = name or matrix.baselines.get(CPU) or chosen_builds(matrix, ())[0].name
    [model] = named_builds(matrix, name)
    if not has_versions(model):
        raise InputError(f"{model.name} is one fixed install", "name a build such as cpu-conda")
    # Each side has the libraries of its own files.
    [plain] = [build for build in matrix.builds if build.name == model.name]
    needed = {library: Tree() for each in workloads for library in each.libraries}
    return matrix, replace(model, libraries=needed | dict(plain.libraries))


def sides_of(matrix: Matrix, model: Build, asked: Upgrade, lookup: Lookup, scratch: Path) -> Sides:
    """`scratch` is an empty folder, which has to last as long as the sides are used."""
    project = _project(matrix)
    # A built-in workload belongs to no project, but is to run beside this one's packages.
    workloads = [
        Workload("", project=project, needs_project=True, choice=matrix.choice),
        *matrix.workloads,
    ]
    checkout = check_out(asked.base, project or Path.cwd(), scratch) if asked.base else None
    old, new = _packages(workloads, checkout, model)
    if checkout and not old.files:
        raise InputError(f"at {asked.base} the project has no lock file or list of dependencies")
    target = Target(pythons_of(new, model)[0], lookup.platform)
    if checkout and project and not matrix.choice and not _changed(old, new, target):
        old, new = _with_changed_parts(workloads, project, checkout, model, target) or (old, new)

    to_torch, to_packages = _read_to(asked.to, model)
    needs_pin = bool(to_torch) and model.torch == LATEST
    builds = [
        locked_build(model, each, (old, new), lookup, needs_pin=needs_pin) for each in (old, new)
    ]
    if to_torch:
        builds[1] = replace(builds[1], name=at_version(model, to_torch).name, torch=to_torch)
    if to_packages:
        name = "-".join([builds[1].name, *map(package_label, to_packages)])
        builds[1] = replace(builds[1], name=name, packages=overridden(model.packages, to_packages))
    changed = [name_in(text) for text in to_packages] + _changed(old, new, target)
    asked = replace(asked, old_torch=builds[0].torch, new_torch=builds[1].torch)
    imported = {name for each in matrix.workloads for name in reach_of(each).modules}
    changed.sort(key=lambda name: name.replace("-", "_") not in imported)
    sides = Sides(replace(asked, changed=tuple(changed)), builds[0], builds[1], old, new)
    sides = with_companions(sides, target)
    if checkout:
        sides = with_files(sides, matrix, project, checkout, target)
    if sides.old.name == sides.new.name:
        sides = replace(sides, old=replace(sides.old, name=f"{sides.old.name}-base"))
    is_alike = replace(sides.old, name="") == replace(sides.new, name="")
    is_alike &= (
        pythons_of(old, model)[0] == pythons_of(new, model)[0] and old.indexes == new.indexes
    )
    return replace(sides, is_unchanged=is_alike and not sides.asked.changed)


def _project(matrix: Matrix) -> Path | None:
    if matrix.project:
        return matrix.project if isinstance(matrix.project, Path) else None
    own = [workload for workload in matrix.workloads if workload.root]
    return own[0].project if own else find_project(Path.cwd(), Path.cwd())


def _packages(
    workloads: Sequence[Workload], checkout: Checkout | None, model: Build
) -> tuple[Dependencies, Dependencies]:
    new = dependencies_of(workloads, model.cuda)
    if not checkout:
        return new, new
    try:
        return dependencies_of(list(map(checkout.workload, workloads)), model.cuda), new
    except InputError as error:
        raise type(error)(f"at {checkout.ref}, {error.cause}", error.fix) from None


def _with_changed_parts(
    workloads: Sequence[Workload], project: Path, checkout: Checkout, model: Build, target: Target
) -> tuple[Dependencies, Dependencies] | None:
    """Where only extras or groups have changed, they are what there is to check."""
    if not any(is_dependency_file(path, project) for path in checkout.changed_in(project)):
        return None

    def with_parts(parts: Parts) -> tuple[Dependencies, Dependencies]:
        return _packages([replace(each, choice=parts) for each in workloads], checkout, model)

    chosen, parts = Parts(), []
    with suppress(InputError):  # if that file has changed, it is named among the unread
        parts = optional_parts(project)
    for part in parts:
        with suppress(InputError):  # the ref lacks it, or it excludes another
            if _changed(*with_parts(part), target) and with_parts(chosen + part):
                chosen += part
    if not chosen:
        return None
    old, new = with_parts(chosen)
    return old, new + Dependencies(notes=(f"Both sides have {chosen}, where the change is.",))


def content_of(package: Dependency) -> object:
    """Apart from the folder that it was read from."""
    path = package.path
    return replace(package, path=None, marker="", files=()), path and files_digest([path], path)


def _changed(old: Dependencies, new: Dependencies, target: Target) -> list[str]:
    def entries(side: Dependencies) -> set[tuple[str, object]]:
        return {(p.name or (p.path or Path()).name, content_of(p)) for p in side.on(target)}

    return sorted({name for name, _ in entries(old) ^ entries(new)})


def _read_to(texts: Sequence[str], model: Build) -> tuple[str | None, list[str]]:
    torch, packages = None, []
    for text in texts:
        if re.match(r"v?\d|(latest|stable|nightly)$|torch(?![\w.-])", text.strip(), re.I):
            torch = read_torch(argument(text, "--to"))
        else:
            packages.append(read_package(argument(text, "--to")))
    for name in companions_among(packages):
        if not source_of(model).takes_companions:
            raise InputError(f"{model.name} would not use {name} from PyPI", "name a pip build")
    return torch, packages
