"""The two sides of an upgrade: a build and its packages, before and after."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchmatrix.matrix.document import argument
from torchmatrix.matrix.readers import read_torch
from torchmatrix.matrix.selection import chosen_builds, named_builds
from torchmatrix.matrix.versions import at_version, has_versions
from torchmatrix.model.build import LATEST, Build, Tree
from torchmatrix.model.case import Workload
from torchmatrix.model.dependencies import Dependencies
from torchmatrix.model.errors import InputError, MachineError
from torchmatrix.model.matrix import Matrix
from torchmatrix.project.dependencies import dependencies_of
from torchmatrix.project.files import files_in
from torchmatrix.project.placing import find_project
from torchmatrix.system.paths import file_digest


@dataclass(frozen=True)
class Sides:
    model: str  # the build of the matrix file that both are made from
    old: Build
    new: Build
    old_packages: Dependencies
    new_packages: Dependencies
    base: str | None  # the git ref that the old side is from

    @property
    def versions(self) -> str:
        return ",".join(dict.fromkeys((self.old.torch, self.new.torch)))

    @property
    def is_unchanged(self) -> bool:
        is_alike = _installed(self.old_packages) == _installed(self.new_packages)
        return is_alike and replace(self.old, name="") == replace(self.new, name="")


def _installed(wanted: Dependencies) -> set[object]:
    """Apart from the lines and folders that they were read from."""
    found: set[object] = set(wanted.options)
    for package in wanted.packages:
        contents = tuple(map(file_digest, files_in(package.path))) if package.path else ()
        found.add((replace(package, origin="", path=None), contents))
    return found


def sides_of(
    matrix: Matrix, name: str | None, to: str | None, base: str | None, checkout: Path
) -> tuple[Matrix, Sides]:
    """`checkout` is an empty folder, which must last until the old side is built."""
    workloads = tuple(replace(each, needs_project=True) for each in matrix.workloads)
    matrix = replace(matrix, workloads=workloads)
    [model] = named_builds(matrix, name or _default_build(matrix))
    if not has_versions(model):
        raise InputError(f"{model.name} is one fixed install", "name a build such as cpu-conda")
    project = _project(matrix)
    new_packages = old_packages = _packages(workloads, project)
    if base:
        top = _check_out(base, project or Path.cwd(), checkout)
        moved = [_moved(each, top, checkout) for each in workloads]
        old_packages = _packages(moved, project and checkout / project.resolve().relative_to(top))
        if not old_packages.files:
            raise InputError(f"at {base} the project has no lock file or list of dependencies")
    old_version = _locked(old_packages, model, f" at {base}" if base else "")
    new_version = read_torch(argument(to, "--to")) if to else _locked(new_packages, model, "")
    old, new = _side(model, old_version, old_packages), _side(model, new_version, new_packages)
    if old.name == new.name:
        old = replace(old, name=f"{old.name}-base")
    return matrix, Sides(model.name, old, new, old_packages, new_packages, base)


def _default_build(matrix: Matrix) -> str:
    return matrix.baselines.get("cpu") or chosen_builds(matrix, ())[0].name


def _project(matrix: Matrix) -> Path | None:
    if matrix.project:
        return matrix.project if isinstance(matrix.project, Path) else None
    own = [workload for workload in matrix.workloads if workload.root]
    return own[0].project if own else find_project(Path.cwd(), Path.cwd())


def _packages(workloads: Sequence[Workload], project: Path | None) -> Dependencies:
    """A built-in workload belongs to no project, but is to run beside this one's packages."""
    return dependencies_of([Workload("", project=project, needs_project=True), *workloads])


def _side(model: Build, version: str, wanted: Dependencies) -> Build:
    libraries = dict.fromkeys(wanted.libraries, Tree()) | dict(model.libraries)
    return replace(at_version(model, version), libraries=libraries)


def _locked(wanted: Dependencies, model: Build, when: str) -> str:
    if wanted.torch or model.torch != LATEST:
        return wanted.torch or model.torch
    cause = f"{' and '.join(wanted.files)} does not pin one version of torch{when}"
    raise InputError(
        cause if wanted.files else "found no project with a lock file or a list of dependencies",
        "pin torch there, or compare two versions with `torchmatrix bench --torch A,B`",
    )


def _check_out(ref: str, within: Path, into: Path) -> Path:
    """The repository's files at that ref, by an index of their own. Gives the repository."""
    top = Path(_git(within, "rev-parse", "--show-toplevel"))
    index = into / ".index"
    commit = _git(top, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}", ref=ref)
    _git(top, "read-tree", commit, index=index)
    _git(top, "checkout-index", "--all", f"--prefix={into}/", index=index)
    return top


def _git(folder: Path, *words: str, index: Path | None = None, ref: str | None = None) -> str:
    env = {**os.environ, "GIT_LFS_SKIP_SMUDGE": "1"}
    if index:
        env["GIT_INDEX_FILE"] = str(index)
    try:
        done = subprocess.run(["git", *words], cwd=folder, env=env, capture_output=True, text=True)
    except FileNotFoundError:
        raise MachineError("--base needs git", "install it") from None
    if done.returncode and ref:
        raise InputError(f'--base: this repository has no "{ref}"', "fetch it, or name another")
    if done.returncode:
        raise InputError(f"--base: {' '.join(done.stderr.split())}")
    return done.stdout.strip()


def _moved(workload: Workload, top: Path, checkout: Path) -> Workload:
    """With the files that list its packages taken from the checkout."""

    def moved(path: Path) -> Path:
        real = path.resolve()
        return checkout / real.relative_to(top) if real.is_relative_to(top) else path

    return replace(
        workload,
        project=workload.project and moved(workload.project),
        root=workload.root and moved(workload.root),
        requirement_files=tuple(filter(Path.exists, map(moved, workload.requirement_files))),
    )
