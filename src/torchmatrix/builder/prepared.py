"""What comes of preparing a build."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from torchmatrix.builder.pins import Base
from torchmatrix.builder.probe import Probed
from torchmatrix.model.build import Build, Resolved
from torchmatrix.model.dependencies import Dependencies, Dependency
from torchmatrix.model.engine import Install
from torchmatrix.model.errors import TorchmatrixError
from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.recipe import Recipe
from torchmatrix.model.variation import Variation


@dataclass(frozen=True)
class ReadyBuild:
    resolved: Resolved
    recipe: Recipe | None
    install: Install
    probed: Probed
    base: Base  # This describes the build without the packages on top.
    seconds: float | None  # The build took this long, if it was built on this host.
    is_new: bool = False
    # These were asked for on top of the base.
    wanted: Dependencies = field(default_factory=Dependencies)
    note: str | None = None  # This says what the build lacks of `wanted`, if anything.
    # `wanted` resolved to these pins, which include those that the base has already.
    pins: tuple[Dependency, ...] = ()
    # These are the pins that the base lacked, as the installer got them.
    added: tuple[Dependency, ...] = ()
    varied_from: str | None = None  # This names the user's build, if we have changed its settings.
    # Building the added pins from source needs these private packages.
    build_requirements: tuple[Dependency, ...] = ()

    @property
    def build(self) -> Build:
        return self.resolved.build

    @property
    def fingerprint(self) -> Fingerprint:
        return self.probed.fingerprint

    def varied(self, name: str, variation: Variation) -> "ReadyBuild":
        """Return the same install with a variation, under another name. It is not probed again."""
        build = variation.applied(self.build, name)
        origin = self.varied_from or self.build.name
        return replace(self, resolved=replace(self.resolved, build=build), varied_from=origin)


@dataclass(frozen=True)
class FailedBuild:
    build: Build
    error: TorchmatrixError


Prepared = ReadyBuild | FailedBuild


def ready_among(builds: Sequence[Prepared]) -> list[ReadyBuild]:
    return [build for build in builds if isinstance(build, ReadyBuild)]


def exit_code(builds: Sequence[Prepared]) -> int:
    """Return 3 if the machine stopped every build, else 1 if any build failed, else 0.

    When every build has failed, the result is the lowest of their errors' exit codes.
    """
    codes = [build.error.exit_code for build in builds if isinstance(build, FailedBuild)]
    if not codes:
        return 0
    return min(codes) if len(codes) == len(builds) else 1
