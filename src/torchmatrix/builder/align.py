"""Chooses among offers, so that compared builds differ in as little as they can."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import median_low

from torchmatrix.model.build import Build
from torchmatrix.model.releases import numbers, release_of
from torchmatrix.sources.offer import Offer

# The versions with the most packages built for them come first.
PYTHONS = ("3.12", "3.11", "3.13", "3.10", "3.14", "3.9", "3.8")
_MOST_SERIES_BEHIND = 4  # about a year of releases


def align(builds: Sequence[Build], offers: Mapping[str, Sequence[Offer]]) -> dict[str, Offer]:
    """Choose one offer per build, so that as few as possible differ in torch, CUDA or Python."""
    candidates = {build.name: list(offers[build.name]) for build in builds}
    for names in _sharing_a_torch(builds, candidates):
        alike = {name: candidates[name] for name in names}
        candidates.update(_narrow(alike, lambda offer: offer.torch or "", numbers))
    for cuda in {build.cuda for build in builds}:
        alike = {
            build.name: _stable(candidates[build.name]) for build in builds if build.cuda == cuda
        }
        candidates.update(_narrow(alike, lambda offer: offer.cuda or "", numbers))
    candidates = _narrow(candidates, lambda offer: offer.python, _python_preference)
    return {name: remaining[0] for name, remaining in candidates.items()}


def _sharing_a_torch(
    builds: Sequence[Build], offers: Mapping[str, Sequence[Offer]]
) -> list[list[str]]:
    """Group the names of the builds that asked for the same torch.

    A build whose source stopped offering releases long before the others' did is grouped apart from
    them.
    """
    newest = {name: max(map(_series, build_offers)) for name, build_offers in offers.items()}
    groups = defaultdict(list)
    for build in builds:
        usual = median_low(newest[peer.name] for peer in builds if peer.torch == build.torch)
        is_behind = newest[build.name] < usual - _MOST_SERIES_BEHIND
        groups[build.torch, is_behind, build.cuda if is_behind else None].append(build.name)
    return list(groups.values())


def _series(offer: Offer) -> int:
    major, minor = (*numbers(offer.torch or ""), 0, 0)[:2]
    return 100 * major + minor


def _stable(offers: list[Offer]) -> list[Offer]:
    """Drop the offers with an experimental CUDA, unless there are no others.

    For a new release we cannot tell which CUDA is experimental, so its offers are kept.
    """

    def is_experimental(offer: Offer) -> bool:
        release = release_of(offer.torch or "")
        return bool(release and offer.cuda == release.experimental)

    return [offer for offer in offers if not is_experimental(offer)] or offers


def _python_preference(python: str) -> tuple[int, ...]:
    return (-PYTHONS.index(python),) if python in PYTHONS else (-len(PYTHONS),)


def _narrow(
    offers: Mapping[str, list[Offer]],
    value_of: Callable[[Offer], str],
    merit: Callable[[str], tuple[int, ...]],
) -> dict[str, list[Offer]]:
    """Narrow each build's offers to a single value, shared by as many builds as possible.

    The builds that have the most widely offered value keep only their offers with that value. The
    same is then repeated for the remaining builds.
    """
    settled: dict[str, list[Offer]] = {}
    while waiting := {name: unsettled for name, unsettled in offers.items() if name not in settled}:
        votes = Counter(
            candidate
            for unsettled in waiting.values()
            for candidate in set(map(value_of, unsettled))
        )
        best = max(votes, key=lambda candidate: (votes[candidate], merit(candidate), candidate))
        for name, build_offers in waiting.items():
            if kept := [offer for offer in build_offers if value_of(offer) == best]:
                settled[name] = kept
    return settled
