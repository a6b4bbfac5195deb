"""The two sides of an upgrade: a build, its packages and its code, before and after."""

import os
import platform
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from torchmatrix.builder.align import PYTHONS
from torchmatrix.builder.resolve import offers_of, suits
from torchmatrix.matrix.builds import package_label
from torchmatrix.matrix.document import argument
from torchmatrix.matrix.readers import read_package, read_torch
from torchmatrix.matrix.selection import chosen_builds, named_builds
from torchmatrix.matrix.versions import at_version, has_versions
from torchmatrix.model.build import LATEST, Build, Tree
from torchmatrix.model.case import Workload
from torchmatrix.model.dependencies import Dependencies, Dependency, Parts, Target, companions_among
from torchmatrix.model.errors import InputError
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.releases import numbers
from torchmatrix.model.run import Upgrade
from torchmatrix.project.checkout import Checkout, check_out
from torchmatrix.project.code import reach_of
from torchmatrix.project.dependencies import dependencies_of, optional_parts
from torchmatrix.project.files import files_digest
from torchmatrix.project.lines import dependency, shown
from torchmatrix.project.placing import find_project
from torchmatrix.project.unread import is_dependency_file, unread_changes
from torchmatrix.sources import source_of
from torchmatrix.sources.upstream.lookup import Lookup


@dataclass(frozen=True)
class Sides:
    asked: Upgrade
    old: Build
    new: Build
    old_packages: Dependencies
    new_packages: Dependencies
    checkout: Checkout | None = None  # where the old side has code of its own
    is_unchanged: bool = False

    @property
    def versions(self) -> str:
        return ",".join(dict.fromkeys((self.old.torch, self.new.torch)))

    @property
    def packages(self) -> dict[str, Dependencies]:
        return {self.old.name: self.old_packages, self.new.name: self.new_packages}


def model_of(matrix: Matrix, name: str | None) -> tuple[Matrix, Build]:
    """The build that both sides are made from, and the matrix as an upgrade runs it."""
    workloads = tuple(replace(each, needs_project=True) for each in matrix.workloads)
    matrix = replace(matrix, workloads=workloads)
    name = name or matrix.baselines.get("cpu") or chosen_builds(matrix, ())[0].name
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
    target = Target(_pythons(new, model)[0], lookup.platform)
    if checkout and project and not matrix.choice and not _changed(old, new, target):
        old, new = _with_changed_parts(workloads, project, checkout, model, target) or (old, new)

    to_torch, to_packages = _read_to(asked.to, model)
    needs_pin = bool(to_torch) and model.torch == LATEST
    builds = [_side(model, each, (old, new), lookup, needs_pin=needs_pin) for each in (old, new)]
    if to_torch:
        builds[1] = replace(builds[1], name=at_version(model, to_torch).name, torch=to_torch)
    if to_packages:
        name = "-".join([builds[1].name, *map(package_label, to_packages)])
        builds[1] = replace(builds[1], name=name, packages=_over(model.packages, to_packages))
    changed = [_name_of(text) for text in to_packages] + _changed(old, new, target)
    asked = replace(asked, old_torch=builds[0].torch, new_torch=builds[1].torch)
    imported = {name for each in matrix.workloads for name in reach_of(each).modules}
    changed.sort(key=lambda name: name.replace("-", "_") not in imported)
    sides = Sides(replace(asked, changed=tuple(changed)), builds[0], builds[1], old, new)
    sides = _with_companions(sides, target)
    if checkout:
        sides = _with_files(sides, matrix, project, checkout, target)
    if sides.old.name == sides.new.name:
        sides = replace(sides, old=replace(sides.old, name=f"{sides.old.name}-base"))
    is_alike = replace(sides.old, name="") == replace(sides.new, name="")
    is_alike &= _pythons(old, model)[0] == _pythons(new, model)[0] and old.indexes == new.indexes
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
        raise InputError(f"at {checkout.ref}, {error.cause}", error.fix) from None


def _with_changed_parts(
    workloads: Sequence[Workload], project: Path, checkout: Checkout, model: Build, target: Target
) -> tuple[Dependencies, Dependencies] | None:
    """Where only extras or groups have changed, they are what there is to check."""
    if not any(is_dependency_file(path, project) for path in checkout.changed_in(project)):
        return None

    def with_parts(parts: Parts) -> tuple[Dependencies, Dependencies]:
        return _packages([replace(each, choice=parts) for each in workloads], checkout, model)

    chosen = Parts()
    for part in optional_parts(project):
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


def _name_of(text: str) -> str:
    return dependency(text, "", Path.cwd()).name


def _over(packages: Sequence[str], later: Sequence[str]) -> tuple[str, ...]:
    return tuple({_name_of(text): text for text in (*packages, *later)}.values())


def _pythons(wanted: Dependencies, model: Build) -> list[str]:
    """Those that a side could get, the likeliest first."""
    if model.python:
        return [platform.python_version() if model.python == "system" else model.python]
    found = list(PYTHONS)
    for specifier in wanted.pythons:
        found = [python for python in found if suits(python, specifier)] or found
    return found


def _torch_in(wanted: Dependencies, target: Target) -> str:
    """As a specifier, with any label such as +cpu."""
    found = [each for each in wanted.with_torch_on(target) if each.name == "torch"]
    found = [each for each in found if each.role == "override"] or found
    wheels = (re.search(r"torch-(\d[\w.+]*)-", each.url.replace("%2B", "+")) for each in found)
    parts = [each.specifier for each in found] + [f"=={name[1]}" for name in wheels if name]
    return ",".join(dict.fromkeys(filter(None, parts)))


def _side(
    model: Build,
    wanted: Dependencies,
    both: Sequence[Dependencies],
    lookup: Lookup,
    *,
    needs_pin: bool,
) -> Build:
    def by_python(side: Dependencies) -> list[str]:
        return [_torch_in(side, Target(x, lookup.platform)) for x in _pythons(side, model)]

    if any(len(set(by_python(side))) > 1 for side in both):
        model = replace(model, python=_pythons(wanted, model)[0], name=model.name)
    specifier = by_python(wanted)[0]
    pinned = re.findall(r"==(\d+\.\d+(?:\.\d+)?)", specifier)
    version = max(pinned, key=len, default=model.torch)
    if not pinned and needs_pin:
        cause = f"{' and '.join(map(shown, wanted.files))} does not pin one version of torch"
        raise InputError(
            cause
            if wanted.files
            else "found no project with a lock file or a list of dependencies",
            "pin torch there, or compare two versions with `torchmatrix bench --torch A,B`",
        )
    if version == LATEST:  # then the project's own tool would take the newest that fits
        offered = {offer.torch or "" for offer in offers_of(model, lookup)}
        if not (fitting := list(SpecifierSet(specifier).filter(offered))):
            raise InputError(f"{model.name} has no torch{specifier}", "name another build")
        version = max(fitting, key=numbers)
    libraries = dict.fromkeys(wanted.libraries, Tree()) | dict(model.libraries)
    return replace(at_version(model, version), libraries=libraries)


def _with_companions(sides: Sides, target: Target) -> Sides:
    """What comes with torch moves with it. A change of it alone needs a build that can show it."""
    if sides.old.torch != sides.new.torch:
        return sides
    old, new = (
        {each.name: each for each in side.with_torch_on(target) if each.specifier or each.is_direct}
        for side in (sides.old_packages, sides.new_packages)
    )
    builds, unseen = [sides.old, sides.new], []
    is_pip = source_of(sides.new).takes_companions
    for name in sorted(old.keys() | new.keys()):
        pair = [side.get(name, Dependency(name)) for side in (old, new)]
        before, after = (each.url or each.specifier.lstrip("=") or "any" for each in pair)
        labels = [re.search(r"(?:\+|%2B)cu(\d\d)(\d)", text) for text in (before, after)]
        if before == after or (
            name == "torch" and not any("+" in x or "/" in x for x in (before, after))
        ):
            continue
        if name == "torch" and is_pip and sides.new.cuda and all(labels):
            cudas = [f"{label[1]}.{label[2]}" for label in labels if label]
            builds = [replace(b, cuda=cuda) for b, cuda in zip(builds, cudas, strict=True)]
        elif name != "torch" and is_pip and (sides.new.cuda or not _is_for_cuda(name)):
            texts = [[each.text] * bool(each.specifier) for each in pair]
            builds = [
                replace(b, packages=_over(t, b.packages))
                for b, t in zip(builds, texts, strict=True)
            ]
        else:
            unseen.append(f"{name} {before} → {after}")
    if unseen:
        text = f"{sides.asked.build} has its own torch, so it cannot show {', '.join(unseen)}"
        sides = replace(
            sides, asked=replace(sides.asked, unseen=(f"{text}; name a pip build with CUDA",))
        )
    return replace(sides, old=builds[0], new=builds[1])


def _is_for_cuda(name: str) -> bool:
    return name.startswith(("nvidia-", "cuda", "triton"))


def _with_files(
    sides: Sides, matrix: Matrix, project: Path | None, checkout: Checkout, target: Target
) -> Sides:
    """With the code of the ref on the old side, and with what has changed and cannot be checked."""
    asked, old, new = sides.asked, sides.old_packages, sides.new_packages
    roots = list(dict.fromkeys(each.root for each in matrix.workloads if each.root))
    changed = [path for root in roots for path in checkout.changed_in(root)] * (not asked.lock_only)
    code = [
        p
        for p in changed
        if p not in new.files and not (project and is_dependency_file(p, project))
    ]
    has_more = bool(
        code or asked.changed or replace(sides.old, name="") != replace(sides.new, name="")
    )
    unread = list(unread_changes(checkout, project, old, new, target)) if project else []
    unseen = [each.text for each in unread if each.is_installed or not has_more]
    notes = tuple(f"{each.text}." for each in unread if each.text not in unseen)
    if not asked.lock_only:
        unseen += _beyond_reach(checkout, roots, matrix, code)
    files = tuple(dict.fromkeys(os.path.relpath(path) for path in code))
    asked = replace(asked, files=files, unseen=(*asked.unseen, *unseen))
    sides = replace(sides, asked=asked, new_packages=new + Dependencies(notes=notes[:3]))
    # A pyproject.toml has settings too, so a change of it that moves no package is still run.
    if code or (changed and not has_more and not asked.unseen):
        return replace(sides, old=replace(sides.old, code=checkout.commit), checkout=checkout)
    return sides


def _beyond_reach(
    checkout: Checkout, roots: Sequence[Path], matrix: Matrix, code: Sequence[Path]
) -> Iterator[str]:
    """The changed files that both sides see as they are now."""
    shared = [
        path
        for place in matrix.in_place
        for path in checkout.changed_in(place)
        if path in code or not any(path.is_relative_to(root) for root in roots)
        if place in matrix.writable or not any(root.is_relative_to(place) for root in roots)
    ]
    shared += [path for root in roots for path in checkout.changed_in(root, checkout.submodules)]
    if shared:
        yield (
            f"{shown(shared[0])} has changed, and the old side cannot have it as it was, since it "
            "is mounted, writable or a submodule; --lock-only leaves it out"
        )
