"""Finds builds by the names that a run has printed, also where the matrix file lacks them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.arguments.shared import VersionsRequest
from torchmatrix.arguments.sides import open_sides
from torchmatrix.arguments.stored import restored
from torchmatrix.builder.builder import Builder
from torchmatrix.matrix.branch import branch_matrix
from torchmatrix.matrix.load import find_matrix, load_matrix
from torchmatrix.matrix.selection import matching, named_builds
from torchmatrix.matrix.versions import with_versions
from torchmatrix.model.build import Build
from torchmatrix.model.errors import BuildError, InputError
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.run import NEW, OLD, Run
from torchmatrix.project.checkout import Checkout
from torchmatrix.runner.versions import pin_to_latest_run, pin_to_run
from torchmatrix.store.runs import load_header, run_folders
from torchmatrix.system import console

# These flags are never restored: allowing one run to reach real files or services does not allow a
# later command to.
_PERMISSIONS = ("writable", "network")
_OF_A_WORKLOAD = ("sweep", "case", "step", "steps", "requests", "ready")


@dataclass(frozen=True)
class OpenBuilds:
    """These are the builds that a command works on, with all that is needed to prepare them."""

    matrix: Matrix
    builder: Builder
    builds: list[Build]
    stored: tuple[Path, Run] | None = None  # The builds have the versions of this run.
    earlier: Checkout | None = None  # The old side of an upgrade may run this code.


@contextmanager
def open_named(
    request: VersionsRequest,
    names: Sequence[str],
    folder: Path | None,
    *,
    needs_recipes: bool = False,
) -> Iterator[OpenBuilds]:
    """Yield the builds with these names, at the versions of the run that measured them.

    `folder` is that run's folder. Without it, the latest run is used.
    """
    stored = _run_that_made(request, names, folder)
    if stored:
        console.say(f"Taking {' and '.join(names)} from {stored[0]}.")
        request = _as_in(request, stored[1])
    if stored and stored[1].upgrade:
        with open_stored_sides(request, stored, names, needs_recipes=needs_recipes) as opened:
            yield opened
        return
    matrix = request.load_matrix()
    if stored and "ref" in stored[1].arguments:
        matrix = _with_branch(matrix, stored[1])
    builds = named_builds(matrix, *names)
    builder = request.open_builder(matrix, builds)
    folder = stored[0] if stored else folder
    yield OpenBuilds(matrix, builder, *pin_to_latest_run(builds, folder, refresh=request.refresh))


@contextmanager
def open_stored_sides(
    request: VersionsRequest,
    stored: tuple[Path, Run],
    names: Sequence[str] = (OLD, NEW),
    *,
    needs_recipes: bool = False,
) -> Iterator[OpenBuilds]:
    """Yield the named sides of a stored upgrade, at the versions that it measured."""
    run = stored[1]
    assert run.upgrade
    with open_sides(request, run.upgrade.as_asked, needs_recipes=needs_recipes) as opened:
        if opened.sides.conflict and NEW in names:
            raise BuildError(f"the new side cannot be installed: {opened.sides.conflict}")
        sides = {side.name: side for side in pin_to_run(opened.sides.builds, run)}
        builds = [sides[name] for name in names]
        yield OpenBuilds(opened.matrix, opened.builder, builds, stored, opened.sides.checkout)


def _run_that_made(
    request: VersionsRequest, names: Sequence[str], folder: Path | None
) -> tuple[Path, Run] | None:
    """Return the run whose flags have made these builds, unless the request makes them itself."""
    if len(set(names)) < len(names):
        return None
    if folder and (run := load_header(folder)).upgrade and {*names} <= {OLD, NEW}:
        return folder, run
    matrix = load_matrix(find_matrix(request.matrix))
    if request.torch:
        matrix = with_versions(matrix, request.torch.split(","), "--torch")
    if all(matching(matrix.builds, name) for name in names):
        return None
    for path in [folder] if folder else reversed(run_folders()):
        with suppress(InputError):  # A damaged run is skipped, since nobody asked for it.
            run = load_header(path)
            can_be_made = not run.upgrade or {*names} <= {OLD, NEW}
            if can_be_made and {*names} <= {build.name for build in run.builds}:
                return path, run
    return None


def _as_in(request: VersionsRequest, run: Run) -> VersionsRequest:
    """Return the request with the flags of a stored run filled in.

    A workload that is given now replaces the run's workload, and the flags that belong to it.
    """
    left_out = {*_PERMISSIONS, *(_OF_A_WORKLOAD if request.workload else ())}
    return restored(
        request, {name: value for name, value in run.arguments.items() if name not in left_out}
    )


def _with_branch(matrix: Matrix, run: Run) -> Matrix:
    repo, ref, base = (str(run.arguments.get(name) or "") for name in ("repo", "ref", "base"))
    selectors = run.arguments.get("selectors") or ()
    return branch_matrix(matrix, selectors, repo or None, ref, base or None)
