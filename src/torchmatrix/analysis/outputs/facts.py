"""The versions and settings in which two builds are known to differ. A program may print them."""

from collections.abc import Iterator

from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.releases import numbers


def facts_of(
    ours: Fingerprint | None, theirs: Fingerprint | None
) -> frozenset[tuple[str, str, str]]:
    """Return the versions and settings that differ between the two builds.

    Each comes as a word that must stand beside it, followed by its text in each build.
    """
    if not (ours and theirs):
        return frozenset()
    our_facts, their_facts = dict(_facts(ours)), dict(_facts(theirs))
    return frozenset(
        (key[0], text, their_facts[key])
        for key, text in our_facts.items()
        if their_facts.get(key, text) != text
    )


def _facts(build: Fingerprint) -> Iterator[tuple[tuple[str, str], str]]:
    versions = {"torch": build.torch, "python": build.python, "cuda": build.cuda}
    for name, version in {**build.packages, **versions}.items():
        if version:
            yield (name.lower(), "release"), ".".join(map(str, numbers(version)[:2]))
    if build.cudnn:
        major, minor, patch = (*numbers(build.cudnn), 0, 0, 0)[:3]
        yield ("cudnn", "number"), str(major * (10000 if major > 8 else 1000) + minor * 100 + patch)
    yield ("", "commit"), build.commit or ""
    yield ("thread", "count"), str(build.threads)
