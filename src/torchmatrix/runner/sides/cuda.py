"""Gives each side of an upgrade the CUDA that the project's own files would install."""

import re
from dataclasses import dataclass, replace

from torchmatrix.model.dependencies import Dependencies, Target
from torchmatrix.model.releases import matches, numbers, release_of
from torchmatrix.runner.sides.pair import Sides
from torchmatrix.sources import source_of
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.sources.upstream.pypi import cuda_on_pypi
from torchmatrix.system.gpus import host_cards

_LABEL = re.compile(r"(?:\+|%2B|/)(?:cpu|cu(\d\d)(\d))(?![\da-z])")


@dataclass(frozen=True)
class _Choice:
    cuda: str | None
    is_labelled: bool  # If not, the CUDA is the one that PyPI's wheel happens to have.


def with_locked_cuda(sides: Sides, target: Target, lookup: Lookup) -> Sides:
    old = _choice_in(sides.old_packages, sides.old.torch, target, lookup)
    new = _choice_in(sides.new_packages, sides.new.torch, target, lookup)
    if new.is_labelled and new.cuda and sides.asked.to:
        new = replace(new, cuda=nearest_cuda(new.cuda, sides.new.torch))
    is_pip, asked = source_of(sides.new).takes_companions, sides.new.cuda
    if is_pip and asked and old.cuda and (new.cuda or new.is_labelled):
        # A build that names another CUDA than PyPI's says where the user's wheels come from.
        if old.is_labelled or new.is_labelled or matches(asked, old.cuda):
            builds = replace(sides.old, cuda=old.cuda), replace(sides.new, cuda=new.cuda)
            return replace(sides, old=builds[0], new=builds[1])
        return sides
    if old.cuda == new.cuda:
        return sides
    change = " → ".join(
        f"CUDA {choice.cuda}" if choice.cuda else "no CUDA" for choice in (old, new)
    )
    text = f"{sides.asked.build} has its own torch, so it cannot show {change}"
    # Without a GPU no build could test the change of CUDA here. It then counts as unseen only if
    # nothing else of torch changes.
    has_card, is_labelled = bool(host_cards()), old.is_labelled or new.is_labelled
    if sides.asked.base and is_labelled and (has_card or sides.old.torch == sides.new.torch):
        unseen = (*sides.asked.unseen, f"{text}; name a pip build with CUDA")
        return replace(sides, asked=replace(sides.asked, unseen=unseen))
    if not (is_labelled or (is_pip and has_card)):
        return sides
    note = Dependencies(notes=(f"{text}. A pip build with CUDA tests that on a GPU.",))
    return replace(sides, new_packages=sides.new_packages + note)


def nearest_cuda(cuda: str, torch: str) -> str:
    """Return this CUDA if that torch has wheels for it, and otherwise the next that it has."""
    offered = release.cudas if (release := release_of(torch)) else (cuda,)
    return next((version for version in offered if numbers(version) >= numbers(cuda)), offered[-1])


def _choice_in(wanted: Dependencies, torch: str, target: Target, lookup: Lookup) -> _Choice:
    entries = [entry for entry in wanted.with_torch_on(target) if entry.name == "torch"]
    places = [text for entry in entries for text in (entry.specifier, entry.url)]
    places += [entry.index.url for entry in entries if entry.index]
    if not any(entry.index or entry.is_direct for entry in entries):
        places += [index.url for index in wanted.wheel_indexes]
    if label := next(filter(None, map(_LABEL.search, places)), None):
        return _Choice(label[1] and f"{label[1]}.{label[2]}", is_labelled=True)
    is_known = entries and release_of(torch)
    return _Choice(cuda_on_pypi(torch, lookup) if is_known else None, is_labelled=False)
