"""What is asked of a source. A source subclasses this, and overrides what is its own."""

from collections.abc import Collection
from typing import Protocol

from torchmatrix.model.build import Build, Platform, Resolved, Tree
from torchmatrix.model.cards import Capability, can_target
from torchmatrix.model.errors import InputError
from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.recipe import Recipe, Step
from torchmatrix.sources.availability import platform_problem, release_problem
from torchmatrix.sources.offer import Offer
from torchmatrix.sources.upstream.lookup import Lookup

Mismatch = tuple[str, str]  # This pairs what was asked for with what is there instead.
INSTALL_KEYS = ("libraries", "base_image", "system_packages")


class KeyConflictError(InputError):
    """A build's keys do not go together. The matrix's reader adds the line of `key`."""

    def __init__(self, key: str, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.key = key


class Source(Protocol):
    # The source takes these keys of matrix/keys.py, beyond those that every build takes.
    keys: tuple[str, ...] = INSTALL_KEYS
    installs: bool = True  # This is False if the user has installed PyTorch already.
    compiles: bool = False
    # This is True if its torch loads NVIDIA's and other wheels from PyPI.
    takes_companions: bool = False
    uses_extension: bool = False  # This is True if models go through Intel Extension for PyTorch.

    def variant(self, build: Build) -> "Source":
        """Return the source that serves this build, where one name has several ways to install."""
        return self

    def is_custom(self, build: Build) -> bool:
        """Return whether the user chose the binaries, so that the release tables do not apply."""
        return False

    def check_keys(self, build: Build, given: Collection[str]) -> None:
        """Raise KeyConflictError if the build's keys do not go together."""
        if any(tree != Tree() for tree in build.libraries.values()):
            cause = "only a compiled build can compile its libraries"
            raise KeyConflictError("libraries", cause, "list names")

    def usual_blas(self, platform: Platform) -> str | None:
        """Return this source's usual BLAS, or None if only the installed build can tell."""
        return "mkl" if platform.machine == "x86_64" else "openblas"

    def why_not(self, build: Build, platform: Platform) -> str | None:
        """Return why the build cannot exist, going by the release tables alone, or None."""
        return self.platform_problem(build, platform) or release_problem(build)

    def platform_problem(self, build: Build, platform: Platform) -> str | None:
        """Return why the build cannot exist on this platform, or None if it can.

        This is asked again once the engine is chosen, whose platform need not be this host's.
        """
        return platform_problem(build, platform)

    def remark(self) -> str | None:
        """Return what a user should know before choosing one of these builds, if anything."""
        return None

    def origin(self, build: Build) -> str:
        """Name the place that the offers come from, for use in a message."""
        return "the index"

    def offers(self, build: Build, lookup: Lookup) -> list[Offer]:
        """Return what is on offer now. Raise UnreachableError if the source cannot be reached."""

    def table_offers(self, build: Build, lookup: Lookup) -> list[Offer]:
        """Return the offers that the release tables list, for rendering without a network."""
        return self.offers(build, lookup)

    def runs_on(self, build: Build, offer: Offer, capability: Capability) -> bool:
        """Return whether a CUDA offer has code for such a card, as far as is known beforehand."""
        return can_target(offer.cuda or "", capability)

    def conflict(self, build: Build, offer: Offer, lookup: Lookup) -> str | None:
        """Return why an offer cannot be installed after all, or None if it can.

        This is asked only about the offer that has been chosen.
        """
        return None

    def resolve(self, build: Build, offer: Offer, lookup: Lookup) -> Resolved:
        return Resolved(
            build,
            torch=offer.torch,
            python="system" if build.python == "system" else offer.python,
            cuda=offer.cuda,
            index=offer.index,
            substitution=offer.substitution,
        )

    def recipe(self, resolved: Resolved, base_image: str) -> Recipe:
        """Return the recipe with the steps that install the build."""

    def mismatches(self, resolved: Resolved, found: Fingerprint) -> list[Mismatch]:
        """Return how the installed build differs from what was asked for.

        This adds to the checks in builder/check.py, which hold for every source.
        """
        return []

    def pinned_steps(self, recipe: Recipe, resolved: Resolved, found: Fingerprint) -> list[Step]:
        """Return steps for `export` that pin every package at the version that was found.

        The first step creates the prefix.
        """
        return list(recipe.steps)

    def install_command(self, resolved: Resolved, found: Fingerprint) -> str | None:
        """Return a command for `export` that installs the same torch without Docker, or None."""
        return None
