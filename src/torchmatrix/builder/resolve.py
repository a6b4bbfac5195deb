"""Resolves builds to exact versions, together, so that they can share a torch and a Python."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from torchmatrix.builder.align import align
from torchmatrix.model import releases
from torchmatrix.model.build import LATEST, Build, Resolved
from torchmatrix.model.cards import Card
from torchmatrix.model.errors import BuildError, TorchmatrixError, UnreachableError
from torchmatrix.model.releases import numbers
from torchmatrix.sources import source_of, with_blas
from torchmatrix.sources.offer import Offer, fits
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.sources.upstream.trees import pinned_tree

Resolutions = dict[str, Resolved | TorchmatrixError]  # by build


def resolve(
    builds: Sequence[Build],
    lookup: Lookup,
    *,
    card: Card | None = None,
    pythons: Mapping[str, Sequence[str]] | None = None,
    offline_ok: bool = False,
) -> Resolutions:
    """Resolve each build to exact versions, or to the error that prevents it.

    With `offline_ok`, the release tables stand in for whatever cannot be reached. `pythons` has the
    project's Python specifiers for each build, which are followed where that is possible.
    """
    builds = [with_blas(build, lookup.platform) for build in builds]
    results: Resolutions = {}
    offers: dict[str, list[Offer]] = {}
    for build in builds:
        if not source_of(build).installs:
            results[build.name] = Resolved(build, cuda=build.cuda)
            continue
        try:
            candidates = offers_of(build, lookup, offline_ok=offline_ok)
            for python in (pythons or {}).get(build.name, ()):
                candidates = [
                    offer for offer in candidates if suits(offer.python, python)
                ] or candidates
            # If no offer suits the card, keep them all: the checks before the build report that.
            offers[build.name] = offers_for_card(build, candidates, card) or candidates
        except TorchmatrixError as error:
            results[build.name] = error

    # An offer that cannot be installed is struck off, which may change the shared version.
    while waiting := [build for build in builds if build.name not in results]:
        chosen = align(waiting, offers)
        for build in waiting:
            if conflict := _conflict(build, chosen[build.name], lookup, offline_ok):
                offers[build.name].remove(chosen[build.name])
                if isinstance(conflict, UnreachableError) or not offers[build.name]:
                    results[build.name] = conflict
                break
        else:
            for build in waiting:
                results[build.name] = _resolve_one(build, chosen[build.name], lookup, offline_ok)
    return {build.name: results[build.name] for build in builds}


def suits(series: str, specifier: str) -> bool:
    """Return whether some release of a Python series such as 3.12 meets the specifier."""
    try:
        wanted = SpecifierSet(specifier)
        return any(f"{series}.{patch}" in wanted for patch in range(30))
    except ValueError:
        return True


def offers_of(build: Build, lookup: Lookup, *, offline_ok: bool = False) -> list[Offer]:
    """Return the offers that fit the build. Raise BuildError if there are none."""
    source, build = source_of(build), with_blas(build, lookup.platform)
    if not source.is_custom(build) and (problem := source.platform_problem(build, lookup.platform)):
        raise BuildError(problem)
    try:
        offers = source.offers(build, lookup)
    except UnreachableError:
        if not offline_ok:
            raise
        offers = _with_asked_patch(source.table_offers(build, lookup), build.torch)
    if "torchtext" in build.libraries:
        offers = [
            offer for offer in offers if numbers(offer.torch or "")[:2] <= releases.LAST_TORCHTEXT
        ]
    if fitting := [offer for offer in offers if fits(build, offer)]:
        return fitting

    asked = "torch" if build.torch == LATEST else f"torch {build.torch}"
    if build.python:
        asked += f" for Python {build.python}"
    if build.cuda:
        asked += f" with CUDA {build.cuda}"
    versions = sorted({offer.torch or "" for offer in offers}, key=numbers)
    fix = f"it has {', '.join(versions)}" if versions else "choose another source or mirror"
    raise BuildError(f"{source.origin(build)} has no {asked}", fix)


def offers_for_card(build: Build, offers: Sequence[Offer], card: Card | None) -> list[Offer]:
    if card is None or card.capability is None:
        return list(offers)
    source = source_of(build)
    return [
        offer for offer in offers if not offer.cuda or source.runs_on(build, offer, card.capability)
    ]


def _with_asked_patch(offers: list[Offer], torch: str) -> list[Offer]:
    """Give the offers the patch release that was asked for.

    The tables have only the last patch release of each series.
    """
    if len(numbers(torch)) < 3:
        return offers
    series = numbers(torch)[:2]
    return [
        replace(offer, torch=torch) for offer in offers if numbers(offer.torch or "")[:2] == series
    ]


def _conflict(
    build: Build, offer: Offer, lookup: Lookup, offline_ok: bool
) -> TorchmatrixError | None:
    try:
        cause = source_of(build).conflict(build, offer, lookup)
    except UnreachableError as error:
        return None if offline_ok else error
    return BuildError(cause) if cause else None


def _resolve_one(
    build: Build, offer: Offer, lookup: Lookup, offline_ok: bool
) -> Resolved | TorchmatrixError:
    try:
        resolved = source_of(build).resolve(build, offer, lookup)
    except TorchmatrixError as error:
        return error
    trees = dict(resolved.trees)
    for package, tree in resolved.trees.items():
        try:
            trees[package] = pinned_tree(tree, lookup)
        except TorchmatrixError as error:
            if not (offline_ok and isinstance(error, UnreachableError)):
                return error
    return replace(resolved, trees=trees)
