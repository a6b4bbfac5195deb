"""What the builder and the runner ask of an engine."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Protocol

from torchmatrix.model.access import ACCESS, Access
from torchmatrix.model.build import Build, Platform
from torchmatrix.model.cards import Card
from torchmatrix.model.recipe import Layer, Recipe

CERTIFICATES = "ca-certificates.crt"  # the host's CA bundle, in a bundle or a build's folder
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")


@dataclass(frozen=True)
class Install:
    """An Install is a build that is ready to start workers."""

    place: str  # an image's name, or a folder
    python: str
    # This changes with the content. It is None if the content cannot be known.
    identity: str | None
    env: Mapping[str, str] = field(default_factory=dict)
    size: int | None = None


@dataclass(frozen=True)
class LibraryCaches:
    """These folders hold what the user's own runs have downloaded.

    A launch without a network finds it there.
    """

    # These environment variables point the libraries to the folders.
    variables: Mapping[str, str] = field(default_factory=dict)
    folders: tuple[Path, ...] = ()
    logins: tuple[Path, ...] = ()  # A container gets these files only with a network.

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys([*self.variables.values(), *map(str, self.folders)]))


@dataclass(frozen=True)
class Launch:
    bundle: Path  # the harness and the workloads' files
    env: Mapping[str, str | None]  # None unsets
    gpus: str | None = None  # "all", or indexes or UUIDs with commas
    network: bool = False  # This says whether any of its launches may have one.
    preloads: tuple[str, ...] = ()  # libraries in the bundle
    mounts: tuple[Path, ...] = ()  # A worker sees these paths of the host at the same place.
    writable: tuple[Path, ...] = ()  # Only under these paths are a workload's writes kept.
    runs_users_code: bool = False  # The user's code needs a throwaway layer for its writes.
    caches: LibraryCaches = LibraryCaches()
    downloads: Path | None = None  # This takes what the one launch with a network downloads.

    def variables(
        self, base: Mapping[str, str], bundle: str, access: Access
    ) -> dict[str, str | None]:
        """Return a worker's environment, given where it finds the bundle."""
        trusted = {}
        if self.network and (self.bundle / CERTIFICATES).exists():
            trusted = dict.fromkeys(_CA_VARIABLES, f"{bundle}/{CERTIFICATES}")
        env: dict[str, str | None] = {**base, **self.caches.variables, **trusted, **self.env}
        env |= {ACCESS: json.dumps(asdict(access))}
        if self.preloads:
            paths = [*(f"{bundle}/{path}" for path in self.preloads), env.get("LD_PRELOAD")]
            env["LD_PRELOAD"] = ":".join(filter(None, paths))
        return env


@dataclass(frozen=True)
class Stored:
    """This describes something of ours that takes up room."""

    kind: str
    name: str
    size: int
    remove: Callable[[], None]
    costly: bool = False  # It would take hours of compiling to make again.


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    state: str  # ok, warning or problem
    found: str
    fix: str = ""


ENGINES = ("auto", "docker", "local")


class Log(Protocol):
    def write(self, text: str) -> None:
        """Add a tool's output to the build's log."""

    def say(self, message: str) -> None:
        """Tell the user something that they should see even if the build succeeds."""


class Pipe(Protocol):
    """A Pipe is a worker's standard streams. Closing it ends the worker and all that it started."""

    def send(self, line: bytes) -> None: ...

    def receive(self, timeout: float) -> bytes:
        """Return the next line. Raise TimeoutError, or EOFError once the worker has gone."""

    def last_words(self) -> str:
        """Return the end of what the worker printed."""

    def close(self) -> None: ...


class Engine(Protocol):
    name: str

    def platform(self) -> Platform: ...

    def describe(self) -> str: ...

    def cards(self) -> Sequence[Card] | None:
        """Return the NVIDIA cards as they are now, or None for an engine on another host."""

    def memory_bytes(self) -> int: ...

    def free_bytes(self) -> int | None: ...

    def can_pull(self, image: str) -> bool: ...

    def adopt(self, build: Build) -> Install:
        """Return an Install for the user's own image or interpreter."""

    def find(self, recipe: Recipe) -> Install | None: ...

    def pull(self, recipe: Recipe, log: Log) -> Install | None:
        """Pull the build from the registry, or return None unless there is one with this recipe."""

    def push(self, recipe: Recipe) -> str: ...

    def install(self, name: str, recipe: Recipe, log: Log) -> Install: ...

    def extend(self, install: Install, layer: Layer, log: Log) -> Install: ...

    def start(self, install: Install, launch: Launch) -> Pipe: ...

    def run_attached(self, install: Install, launch: Launch, arguments: Sequence[str]) -> int:
        """Run the harness with these arguments on the user's terminal, and return its status."""

    def stored(self) -> list[Stored]: ...

    def diagnose(self) -> list[Diagnosis]: ...
