"""Changes beside those of packages: each goes to a side, or is noted as unseen."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from torchmatrix.model.dependencies import Dependencies, Dependency, Target
from torchmatrix.model.matrix import Matrix
from torchmatrix.project.checkout import Checkout
from torchmatrix.project.code import reach_of
from torchmatrix.project.lines import shown
from torchmatrix.project.manifests import is_dependency_file
from torchmatrix.project.unread import unread_changes
from torchmatrix.runner.sides.builds import overridden
from torchmatrix.runner.sides.pair import Sides
from torchmatrix.sources import source_of

_OF_PYTORCH = re.compile(r"/whl/(cpu|cu\d+)/")


def with_companions(sides: Sides, target: Target) -> Sides:
    """Return the sides with any change in the packages that come with torch, or note it as unseen.

    Those packages move with torch. A change in them alone needs a build that can show it.
    """
    if sides.old.torch != sides.new.torch:
        return sides
    old, new = (
        {
            package.name: package
            for package in side.with_torch_on(target)
            if package.specifier or package.is_direct
        }
        for side in (sides.old_packages, sides.new_packages)
    )
    builds, unseen = [sides.old, sides.new], []
    is_pip = source_of(sides.new).takes_companions
    for name in sorted(old.keys() | new.keys()):
        pair = [side.get(name, Dependency(name)) for side in (old, new)]
        before, after = (package.url or package.specifier.lstrip("=") or "any" for package in pair)
        # cuda.py handles a change of torch's label, but nothing handles a wheel file of the user's
        # own.
        is_by_label = all(
            not package.is_direct or _OF_PYTORCH.search(package.url) for package in pair
        )
        if before == after or (name == "torch" and is_by_label):
            continue
        if name != "torch" and is_pip and (sides.new.cuda or not _is_for_cuda(name)):
            texts = [[package.text] if package.specifier else [] for package in pair]
            builds = [
                replace(build, packages=overridden(pins, build.packages))
                for build, pins in zip(builds, texts, strict=True)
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


def with_files(
    sides: Sides, matrix: Matrix, project: Path | None, checkout: Checkout, target: Target
) -> Sides:
    """Give the old side the code of the ref, and note what has changed but cannot be checked."""
    asked, old, new = sides.asked, sides.old_packages, sides.new_packages
    roots = list(dict.fromkeys(workload.root for workload in matrix.workloads if workload.root))
    changed = (
        [] if asked.lock_only else [path for root in roots for path in checkout.changed_in(root)]
    )
    # A script's header may list dependencies, but the script still counts as code.
    scripts = {workload.file for workload in matrix.workloads}
    code = [
        path
        for path in changed
        if path in scripts
        or not (path in new.files or (project and is_dependency_file(path, project)))
    ]
    has_more = bool(
        code or asked.changed or replace(sides.old, name="") != replace(sides.new, name="")
    )
    imported = {name for workload in matrix.workloads for name in reach_of(workload).modules}
    unread = list(unread_changes(checkout, project, old, new, target, imported)) if project else []
    unseen = [change.text for change in unread if change.is_installed or not has_more]
    notes = tuple(f"{change.text}." for change in unread if change.text not in unseen)
    asked = replace(asked, unseen=(*asked.unseen, *unseen))
    sides = replace(sides, asked=asked, new_packages=new + Dependencies(notes=notes[:3]))
    # A pyproject.toml has settings too, so a change of it that moves no package is still run.
    return with_code(sides, matrix, checkout, code, is_run=bool(changed and not has_more))


def with_code(
    sides: Sides, matrix: Matrix, checkout: Checkout, code: Sequence[Path], *, is_run: bool = False
) -> Sides:
    """Give the old side the files of the ref if `code` has changed, or if they are to be run."""
    asked = sides.asked
    roots = list(dict.fromkeys(workload.root for workload in matrix.workloads if workload.root))
    unseen = () if asked.lock_only else tuple(_beyond_reach(checkout, roots, matrix, code))
    files = tuple(dict.fromkeys(os.path.relpath(path) for path in code))
    asked = replace(asked, files=files, unseen=(*asked.unseen, *unseen))
    sides = replace(sides, asked=asked)
    if code or (is_run and not asked.unseen):
        return replace(sides, old=replace(sides.old, code=checkout.commit), checkout=checkout)
    return sides


def _beyond_reach(
    checkout: Checkout, roots: Sequence[Path], matrix: Matrix, code: Sequence[Path]
) -> Iterator[str]:
    """Yield a message if a file has changed that both sides can only see as it is now."""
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
