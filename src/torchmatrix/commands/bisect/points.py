"""The releases or commits between the two ends of a bisection, from good to bad."""

from dataclasses import dataclass, replace

from torchmatrix.builder.resolve import offers_of
from torchmatrix.model.build import LATEST, Build, Tree
from torchmatrix.model.errors import BuildError, InputError
from torchmatrix.model.releases import RELEASES, matches, numbers
from torchmatrix.sources.offer import pythons_for
from torchmatrix.sources.upstream import git
from torchmatrix.sources.upstream.lookup import Lookup


@dataclass(frozen=True)
class Point:
    build: Build
    pythons: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.build.name


def release_points(template: Build, good: str, bad: str, lookup: Lookup) -> list[Point]:
    offers = offers_of(replace(template, torch=LATEST), lookup)
    versions = sorted({offer.torch or "" for offer in offers}, key=numbers)
    ends = []
    for flag, end in (("--good", good), ("--bad", bad)):
        if not (fitting := [version for version in versions if matches(end, version)]):
            raise InputError(
                f"{flag}: {template.name} has no {end}", f"it has {', '.join(versions)}"
            )
        ends.append(fitting[-1])
    if ends[0] == ends[1]:
        raise InputError(f"--good and --bad are both {ends[0]}", "name two releases")
    # A series that this source lacks is tried all the same, so that the answer shows the hole.
    series = {numbers(version)[:2] for version in versions}
    versions += [release.torch for release in RELEASES if numbers(release.torch)[:2] not in series]
    oldest, newest = sorted(map(numbers, ends))
    between = [version for version in versions if oldest <= numbers(version) <= newest]
    return [
        Point(
            replace(template, name=version, torch=version),
            tuple(offer.python for offer in offers if offer.torch == version),
        )
        for version in sorted(between, key=numbers, reverse=numbers(ends[0]) == newest)
    ]


def commit_points(
    template: Build, repo: str | None, good: str, bad: str, lookup: Lookup
) -> list[Point]:
    place = repo or f"{lookup.settings.mirrors.git}/pytorch.git"
    ends = [_commit(place, end, lookup) for end in (good, bad)]
    commits = git.commits_between(place, ends[0], ends[1], lookup)
    if len(commits) < 2:
        raise InputError(f"{bad} has no commits on top of {good}", "--good takes the older one")
    return [
        Point(
            replace(template, name=f"{commit[:12]} ({subject[:60]})", tree=Tree(place, commit)),
            tuple(pythons_for(None if template.torch == LATEST else template.torch)),
        )
        for commit, subject in commits
    ]


def _commit(repo: str, ref: str, lookup: Lookup) -> str:
    """Return the commit that a ref names. A release is looked up by its tag."""
    is_release = len(numbers(ref)) == 3
    try:
        return git.commit_of(repo, f"v{ref}" if is_release else ref, lookup)
    except BuildError as error:
        raise InputError(str(error)) from None
