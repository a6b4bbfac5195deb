"""What can be known to fail before a build starts."""

import shutil

from torchmatrix.builder.resolve import offers_for_card
from torchmatrix.model.build import Resolved
from torchmatrix.model.cards import Card, can_target, cuda_for, unknown_archs
from torchmatrix.model.errors import BuildError, MachineError
from torchmatrix.model.recipe import Recipe
from torchmatrix.sources.compile_recipe import archs_of
from torchmatrix.sources.offer import Offer
from torchmatrix.system.paths import cache

_TREE_GIGABYTES = 5  # This is room for PyTorch's sources with their submodules, and for the wheel.


def check_disk(recipe: Recipe, free: int | None) -> None:
    if free is not None and free < recipe.gigabytes * 1e9:
        raise MachineError(
            f"this build needs about {recipe.gigabytes:.0f} GB of disk and {free / 1e9:.1f} GB are "
            "free",
            "`torchmatrix clean` shows what can go",
        )


def card_problem(resolved: Resolved, card: Card | None) -> MachineError | None:
    """Return an error if this build would have no code for the card, or else None."""
    build, cuda = resolved.build, resolved.cuda
    if not (cuda and card and card.capability):
        return None
    if offers_for_card(build, [Offer(resolved.torch, resolved.python or "", cuda)], card):
        return None
    fix = f"choose cuda: {cuda_for(card.capability)}"
    if resolved.trees and can_target(cuda, card.capability):
        fix = f'set cuda_archs: "{card.arch}"'
    return MachineError(
        f"this CUDA {cuda} build has no code for the {card.name} (compute capability {card.arch})",
        f"{fix}, or pass --gpus none if it is for another machine",
    )


def check_compile(resolved: Resolved, card: Card | None, memory: int) -> None:
    """Raise now the errors that a compile would otherwise show only after hours."""
    cuda = resolved.cuda
    archs = archs_of(resolved.build, cuda) if cuda else None
    if cuda and archs and (unknown := unknown_archs(cuda, archs)):
        raise BuildError(
            f"CUDA {cuda} cannot compile for {', '.join(unknown)}", 'change "cuda_archs" or "cuda"'
        )
    if problem := card_problem(resolved, card):
        raise problem
    # A single compile job needs this much, as in docker/scripts/jobs.py.
    gigabytes = 6 if cuda else 2
    if memory < gigabytes * 1e9:
        raise MachineError(
            f"this compile needs {gigabytes} GB of memory and the engine has {memory / 1e9:.1f} GB",
            "give it more, or take a build from pip or conda",
        )
    # The tree is fetched into the cache, which may be on another disk than the engine's images.
    cache().mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(cache()).free
    if free < _TREE_GIGABYTES * 1e9:
        raise MachineError(
            f"the sources need {_TREE_GIGABYTES} GB, and the cache has {free / 1e9:.1f} GB free",
            "set TORCHMATRIX_CACHE to a folder on a larger disk",
        )
