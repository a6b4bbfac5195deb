"""The two sides of a change of code, in an install of the user's whose packages cannot change."""

from dataclasses import replace
from pathlib import Path

from torchmatrix.model.matrix import Matrix
from torchmatrix.project.checkout import check_out
from torchmatrix.project.lines import shown
from torchmatrix.project.manifests import is_dependency_file
from torchmatrix.runner.sides import project_of
from torchmatrix.runner.sides.pair import Sides
from torchmatrix.runner.sides.reach import with_code


def in_one_install(sides: Sides, matrix: Matrix, scratch: Path) -> Sides:
    """Give the old side the code of the ref. A changed dependency file cannot be checked."""
    asked, project = sides.asked, project_of(matrix) or Path.cwd()
    assert asked.base
    checkout = check_out(asked.base, project, scratch)
    unseen = tuple(
        f"{shown(path)} has changed, and both sides have the packages of {asked.build}; name a "
        "build that installs them, such as cpu-conda"
        for path in checkout.changed_in(project, (*checkout.changed, *checkout.untracked_lists))
        if is_dependency_file(path, project)
    )
    roots = dict.fromkeys(workload.root for workload in matrix.workloads if workload.root)
    changed = (
        [] if asked.lock_only else [path for root in roots for path in checkout.changed_in(root)]
    )
    code = [path for path in changed if not is_dependency_file(path, project)]
    sides = replace(sides, asked=replace(asked, unseen=unseen), is_unchanged=not code)
    return with_code(sides, matrix, checkout, code)
