"""Chooses among offers, so that compared builds differ in as little as they can."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from torchmatrix.model.build import Build
from torchmatrix.model.releases import numbers
from torchmatrix.sources.offer import Offer

# The versions with the most packages built for them come first.
_PYTHONS = ("3.12", "3.11", "3.13", "3.10", "3.14", "3.9", "3.8")


def align(builds: Sequence[Build], offers: Mapping[str, Sequence[Offer]]) -> dict[str, Offer]:
    """One offer per build, so that as few builds as possible differ in torch or in Python."""
    left = {build.name: list(offers[build.name]) for build in builds}
    for asked in {build.torch for build in builds}:
        alike = {build.name: left[build.name] for build in builds if build.torch == asked}
        left.update(_narrow(alike, lambda offer: offer.torch or "", numbers))
    left = _narrow(left, lambda offer: offer.python, _preference)
    return {name: max(found, key=lambda o: numbers(o.cuda or "")) for name, found in left.items()}


def _preference(python: str) -> tuple[int, ...]:
    return (-_PYTHONS.index(python),) if python in _PYTHONS else (-len(_PYTHONS),)


def _narrow(
    offers: Mapping[str, list[Offer]],
    value: Callable[[Offer], str],
    merit: Callable[[str], tuple[int, ...]],
) -> dict[str, list[Offer]]:
    """Gives the value that most builds offer to those builds, then goes on with the rest."""
    settled: dict[str, list[Offer]] = {}
    while waiting := {name: found for name, found in offers.items() if name not in settled}:
        votes = Counter(v for found in waiting.values() for v in set(map(value, found)))
        best = max(votes, key=lambda v: (votes[v], merit(v), v))
        for name, found in waiting.items():
            if kept := [offer for offer in found if value(offer) == best]:
                settled[name] = kept
    return settled
