"""What a source has on offer."""

from dataclasses import dataclass

from torchmatrix.model.build import LATEST, Build
from torchmatrix.model.releases import OLDEST, RELEASES, matches, numbers, release_of


@dataclass(frozen=True)
class Offer:
    torch: str | None
    python: str
    cuda: str | None = None
    index: str | None = None
    variant: str | None = None  # a pattern for conda's build string
    substitution: str | None = None


def fits(build: Build, offer: Offer) -> bool:
    if build.python not in (None, "system", offer.python):
        return False
    if offer.torch is None:  # This is the user's own tree, whose version only a compile can tell.
        return True
    is_wanted = build.torch == LATEST or matches(build.torch, offer.torch)
    return is_wanted and numbers(offer.torch) >= OLDEST


def pythons_for(torch: str | None) -> list[str]:
    release = release_of(torch) if torch else None
    oldest, newest = (release or RELEASES[-1]).pythons
    return [f"3.{minor}" for minor in range(oldest, newest + 1)]
