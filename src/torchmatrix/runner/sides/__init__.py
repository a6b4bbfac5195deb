"""From what `upgrade` is asked to the two sides that it compares."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torchmatrix.matrix.selection import chosen_builds, named_builds
from torchmatrix.matrix.versions import has_versions
from torchmatrix.model.build import LATEST, Build, Tree
from torchmatrix.model.case import Workload
from torchmatrix.model.dependencies import (
    Dependencies,
    Dependency,
    Parts,
    Target,
    companions_among,
    module_of,
)
from torchmatrix.model.devices import CPU
from torchmatrix.model.errors import InputError
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.run import Upgrade
from torchmatrix.project.checkout import Checkout, check_out
from torchmatrix.project.code import reach_of
from torchmatrix.project.dependencies import (
    dependencies_of,
    optional_parts,
    read_file,
    undecided_lists,
)
from torchmatrix.project.files import files_digest
from torchmatrix.project.lines import shown
from torchmatrix.project.manifests import is_dependency_file
from torchmatrix.project.placing import find_project
from torchmatrix.runner.sides.builds import NEWEST, locked_build, name_in, overridden, pythons_of
from torchmatrix.runner.sides.cuda import with_locked_cuda
from torchmatrix.runner.sides.pair import Sides
from torchmatrix.runner.sides.reach import with_companions, with_files
from torchmatrix.runner.sides.versions import Versions, read_versions
from torchmatrix.sources import source_of
from torchmatrix.sources.upstream.lookup import Lookup


def template_build(matrix: Matrix, name: str | None) -> tuple[Matrix, Build]:
    """Return the matrix as an upgrade runs it, and the build that both sides are made from."""
    workloads = tuple(replace(workload, needs_project=True) for workload in matrix.workloads)
    matrix = replace(matrix, workloads=workloads)
    name = name or matrix.baselines.get(CPU) or chosen_builds(matrix, ())[0].name
    [template] = named_builds(matrix, name)
    if not has_versions(template):
        raise InputError(f"{template.name} is one fixed install", "name a build such as cpu-conda")
    # Each side has the libraries of its own files.
    [plain] = [build for build in matrix.builds if build.name == template.name]
    needed = {library: Tree() for workload in workloads for library in workload.libraries}
    return matrix, replace(template, libraries=needed | dict(plain.libraries))


class UnpinnedError(InputError):
    """Nothing says which torch the old side has."""

    # If the upgrade does not move torch, these sides can serve instead. Both have the newest torch.
    sides: Sides | None = None


def sides_of(
    matrix: Matrix, template: Build, asked: Upgrade, lookup: Lookup, scratch: Path
) -> Sides:
    """Work out the old and the new side of an upgrade from what was asked.

    `scratch` is an empty folder, which has to last as long as the sides are used.
    """
    project = project_of(matrix)
    checkout = check_out(asked.base, project or Path.cwd(), scratch) if asked.base else None
    start, to = read_versions(asked.start, "--from"), read_versions(asked.to, "--to")
    needs_pin = template.torch == LATEST and not start.torch
    workloads = [
        _with_one_list(workload, template, checkout, needs_pin=needs_pin)
        for workload in _with_packages(matrix, project)
    ]
    old, new = _packages(workloads, checkout, template)
    if checkout and not old.files:
        raise InputError(f"at {asked.base} the project has no lock file or list of dependencies")
    target = Target(pythons_of(new, template)[0], lookup.platform)
    if checkout and project and not matrix.choice and not _changed(old, new, target):
        old, new = _with_changed_parts(workloads, project, checkout, template, target) or (old, new)

    for name in companions_among([*start.packages, *to.packages]):
        if not source_of(template).takes_companions:
            raise InputError(f"{template.name} would not use {name} from PyPI", "name a pip build")
    template = replace(template, packages=overridden(template.packages, start.packages))
    (old_build, old_origin), (new_build, new_origin) = (
        _moved_to(start, "--from", *locked_build(template, dependencies, (old, new), lookup))
        for dependencies in (old, new)
    )
    new_build, new_origin = _moved_to(to, "--to", new_build, new_origin)
    if to.packages:
        packages = overridden(template.packages, to.packages)
        new_build = replace(new_build, earlier_packages=template.packages, packages=packages)
    changed = [*map(name_in, to.packages), *_changed(old, new, target)]
    imported = {name for workload in matrix.workloads for name in reach_of(workload).modules}
    asked = replace(
        asked,
        old_torch=old_build.torch,
        new_torch=new_build.torch,
        changed=tuple(sorted(changed, key=lambda name: module_of(name) not in imported)),
        origins=(f"{old_origin} at {asked.base}" if checkout else old_origin, new_origin),
    )
    sides = with_companions(Sides(asked, old_build, new_build, old, new), target)
    sides = with_locked_cuda(sides, target, lookup)
    if checkout:
        sides = with_files(sides, matrix, project, checkout, target)
    has_same_python = pythons_of(old, template)[0] == pythons_of(new, template)[0]
    is_alike = sides.old == sides.new and has_same_python and old.indexes == new.indexes
    sides = replace(sides, is_unchanged=is_alike and not sides.asked.changed).named()
    if old_origin == NEWEST and not checkout and (to.torch or not start.packages):
        raise _unpinned(old, None if to.torch else sides)
    return sides


def _moved_to(versions: Versions, flag: str, build: Build, origin: str) -> tuple[Build, str]:
    return (replace(build, torch=versions.torch), flag) if versions.torch else (build, origin)


def _unpinned(listed: Dependencies, sides: Sides | None) -> UnpinnedError:
    cause = "No file of the project pins a version of torch"
    if len(listed.files) == 1:
        cause = f"{shown(listed.files[0])} does not pin one version of torch"
    error = UnpinnedError(
        cause,
        "say what you run today with --from 2.8.0, --from PATH/TO/VENV or --from image:NAME, or "
        "activate that environment",
    )
    error.sides = sides
    return error


def project_of(matrix: Matrix) -> Path | None:
    if matrix.project:
        return matrix.project if isinstance(matrix.project, Path) else None
    user_workloads = [workload for workload in matrix.workloads if workload.root]
    return user_workloads[0].project if user_workloads else find_project(Path.cwd(), Path.cwd())


def _with_packages(matrix: Matrix, project: Path | None) -> list[Workload]:
    """Return the workloads, with this project given to the built-in ones.

    A built-in workload belongs to no project, but is to run beside this project's packages.
    """
    return [
        workload if workload.root else replace(workload, project=project)
        for workload in matrix.workloads
    ]


def _with_one_list(
    workload: Workload, template: Build, checkout: Checkout | None, *, needs_pin: bool
) -> Workload:
    """Choose the file that has changed, if several files could hold the project's pins."""
    if not (workload.project and (lists := undecided_lists(workload, template.cuda))):
        return workload
    changed = set(checkout.changed_in(workload.project)) if checkout else set()
    meant = [
        path for path in lists if changed.intersection(read_file(path, workload.project).files)
    ]
    if not (meant or needs_pin):
        return workload
    if len(meant) != 1:
        raise (InputError if checkout else UnpinnedError)(
            f"The project's pins could be those of {' or '.join(map(shown, meant or lists))}",
            'name one with --requirements FILE, or under the workload\'s "requirements"',
        )
    return replace(workload, pinned_in=meant[0])


def _packages(
    workloads: Sequence[Workload], checkout: Checkout | None, template: Build
) -> tuple[Dependencies, Dependencies]:
    new = dependencies_of(workloads, template.cuda)
    if not checkout:
        return new, new
    try:
        return dependencies_of(list(map(checkout.workload, workloads)), template.cuda), new
    except InputError as error:
        raise type(error)(f"at {checkout.ref}, {error.cause}", error.fix) from None


def _with_changed_parts(
    workloads: Sequence[Workload],
    project: Path,
    checkout: Checkout,
    template: Build,
    target: Target,
) -> tuple[Dependencies, Dependencies] | None:
    """Return both sides' dependencies with the changed extras and groups, or None if none changed.

    Where only extras or groups have changed, they are what there is to check.
    """
    if not any(is_dependency_file(path, project) for path in checkout.changed_in(project)):
        return None

    def with_parts(parts: Parts) -> tuple[Dependencies, Dependencies]:
        return _packages(
            [replace(workload, choice=parts) for workload in workloads], checkout, template
        )

    chosen, parts = Parts(), []
    # If a file cannot be read and has changed, it is reported among the unread changes.
    with suppress(InputError):
        parts = optional_parts(project)
    for part in parts:
        # Skip a part that the ref lacks, or that conflicts with another.
        with suppress(InputError):
            if _changed(*with_parts(part), target) and with_parts(chosen + part):
                chosen += part
    if not chosen:
        return None
    old, new = with_parts(chosen)
    return old, new + Dependencies(notes=(f"Both sides have {chosen}, where the change is.",))


def content_of(package: Dependency) -> object:
    """Return a value by which to compare a package, whatever folder it was read from."""
    path = package.path
    return replace(package, path=None, marker="", files=()), path and files_digest([path], path)


def _changed(old: Dependencies, new: Dependencies, target: Target) -> list[str]:
    def entries(side: Dependencies) -> set[tuple[str, object]]:
        return {
            (package.name or (package.path or Path()).name, content_of(package))
            for package in side.on(target)
        }

    return sorted({name for name, _ in entries(old) ^ entries(new)})
