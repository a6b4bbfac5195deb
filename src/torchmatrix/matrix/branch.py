"""--repo and --ref: a branch against the commit that it started from."""

from collections.abc import Sequence
from dataclasses import replace

from torchmatrix.matrix.load import with_tree
from torchmatrix.matrix.selection import select
from torchmatrix.model.build import Build, Tree
from torchmatrix.model.devices import DEVICES
from torchmatrix.model.errors import InputError
from torchmatrix.model.matrix import Matrix
from torchmatrix.sources import source_of
from torchmatrix.sources.upstream.git import merge_base
from torchmatrix.sources.upstream.lookup import open_lookup
from torchmatrix.system.platform import local_platform

_BASE = "merge-base"


def branch_matrix(
    matrix: Matrix, selectors: Sequence[str], repo: str | None, ref: str, base: str | None
) -> Matrix:
    """Replace the file's builds with two: the branch, and the commit that it started from.

    If a source build is selected, both take their settings from it.
    """
    template = Build("", "source")
    if selectors:
        template, *surplus = select(matrix, selectors, local_platform())
        if surplus or not source_of(template).compiles:
            raise InputError("with --ref, select at most one build, and one from source")
    matrix, tree = with_tree(matrix, repo, ref)
    place = tree.repo or template.tree.repo or f"{matrix.settings.mirrors.git}/pytorch.git"
    tip, start = merge_base(place, ref, base, open_lookup(matrix.settings))
    builds = (
        replace(template, name=_BASE, tree=Tree(place, start)),
        replace(template, name=ref if ref != _BASE else "branch", tree=Tree(place, tip)),
    )
    return replace(matrix, builds=builds, default=(), baselines=dict.fromkeys(DEVICES, _BASE))
