"""`existing`: the user's own image, or an interpreter on this host. The engine adopts it."""

from collections.abc import Collection

from torchmatrix.model.build import Build, Resolved
from torchmatrix.model.errors import BuildError
from torchmatrix.model.recipe import Recipe
from torchmatrix.sources.offer import Offer
from torchmatrix.sources.source import KeyConflictError, Source
from torchmatrix.sources.upstream.lookup import Lookup


class Existing(Source):
    keys: tuple[str, ...] = ("image",)
    installs = False

    def is_custom(self, build: Build) -> bool:
        return True

    def check_keys(self, build: Build, given: Collection[str]) -> None:
        if not (build.image or build.python):
            raise KeyConflictError(
                "source", 'source: existing needs "image: NAME" or "python: PATH"'
            )

    def offers(self, build: Build, lookup: Lookup) -> list[Offer]:
        return []

    def recipe(self, resolved: Resolved, base_image: str) -> Recipe:
        raise BuildError(f"{resolved.build.name} exists already, so it has no recipe")
