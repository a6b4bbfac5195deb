"""Turns the flags of `bench` into the builds to compare: some of the matrix, or two git refs."""

from collections.abc import Sequence
from dataclasses import replace

from torchmatrix.commands.bench.request import BenchRequest
from torchmatrix.matrix.branch import branch_matrix
from torchmatrix.matrix.selection import chosen_builds
from torchmatrix.model.build import Build
from torchmatrix.model.devices import DEVICES
from torchmatrix.model.errors import InputError, unknown
from torchmatrix.model.matrix import Matrix


def select_builds(request: BenchRequest) -> tuple[Matrix, list[Build]]:
    matrix = request.load_matrix()
    if request.ref:
        matrix = branch_matrix(matrix, request.selectors, request.repo, request.ref, request.base)
        builds = chosen_builds(matrix, ())
    elif request.repo or request.base:
        raise InputError("--repo and --base go with --ref BRANCH")
    else:
        builds = chosen_builds(matrix, request.selectors)
    if request.baseline:
        matrix = _with_baseline(matrix, builds, request.baseline)
    return matrix, builds


def _with_baseline(matrix: Matrix, selected: Sequence[Build], name: str) -> Matrix:
    names = [build.name for build in matrix.builds]
    if name not in names:
        raise InputError(f"--baseline: {unknown('build', name, names)}")
    if name not in [build.name for build in selected]:
        raise InputError(f"--baseline: {name} is not selected", "name it among the builds too")
    return replace(matrix, baselines=dict.fromkeys(DEVICES, name))
