"""A build as it was asked for, and as it was resolved to exact versions."""

from collections.abc import Mapping
from dataclasses import dataclass, field

LATEST = "latest"


@dataclass(frozen=True)
class Tree:
    """A Tree is source code: a git repository at a ref, or an archive.

    Each is given as a URL or an absolute path.
    """

    repo: str | None = None
    ref: str | None = None
    archive: str | None = None

    @property
    def place(self) -> str:
        return self.archive or self.repo or ""

    @property
    def is_local(self) -> bool:
        return self.place.startswith("/")


@dataclass(frozen=True)
class Build:
    name: str
    source: str = "pip"
    cuda: str | None = None
    blas: str | None = None  # None means the source's default on the platform.
    torch: str = LATEST
    python: str | None = None
    frontend: str = "python"
    # None unsets a variable that the image sets.
    env: Mapping[str, str | None] = field(default_factory=dict)
    allocator: str | None = None  # None means the matrix's allocator.
    openmp: str | None = None  # a runtime to preload
    # These apply to every case.
    options: Mapping[str, bool | int | float | str] = field(default_factory=dict)
    libraries: Mapping[str, Tree] = field(default_factory=dict)
    packages: tuple[str, ...] = ()  # These requirements take precedence over the project's.
    # An upgrade's new side first installs these, like the old side, and then moves to `packages`.
    earlier_packages: tuple[str, ...] = ()
    code: str | None = None  # This is the commit whose code it runs. None means the working tree.
    base_image: str | None = None
    system_packages: tuple[str, ...] = ()
    wheel: str | None = None
    index: str | None = None
    image: str | None = None
    tree: Tree = Tree()
    switches: Mapping[str, bool] = field(default_factory=dict)
    cuda_archs: str | None = None
    build_env: Mapping[str, str] = field(default_factory=dict)
    pre_build: str = ""
    aliases: tuple[str, ...] = ()  # --torch made this build from these builds of the matrix file.


@dataclass(frozen=True)
class Platform:
    system: str = "linux"
    machine: str = "x86_64"  # or aarch64

    @classmethod
    def named(cls, system: str, machine: str) -> "Platform":
        return cls(system, {"arm64": "aarch64", "amd64": "x86_64"}.get(machine, machine))

    @property
    def conda_subdir(self) -> str:
        system = "osx" if self.system == "darwin" else self.system
        machines = {"x86_64": "64", "aarch64": "arm64" if system == "osx" else "aarch64"}
        return f"{system}-{machines.get(self.machine, self.machine)}"


@dataclass(frozen=True)
class Resolved:
    build: Build
    torch: str | None = None  # It is None if only the installed build can tell its version.
    python: str | None = None
    cuda: str | None = None
    index: str | None = None  # The torch wheel comes from this index. None means PyPI.
    libraries: Mapping[str, str] = field(default_factory=dict)  # the releases that fit this torch
    conda_specs: tuple[str, ...] = ()
    # These are keyed by package. Each ref is a commit, or an archive's digest.
    trees: Mapping[str, Tree] = field(default_factory=dict)
    wheel_digest: str | None = None
    substitution: str | None = None  # what was taken in place of what was asked for
    nvidia_image: bool = True  # whether a CUDA compile can start from NVIDIA's image
