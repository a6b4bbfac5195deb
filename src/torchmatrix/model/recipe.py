"""The steps that install a build. Both engines run the same ones."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from torchmatrix.model.build import Tree


@dataclass(frozen=True)
class Step:
    why: str
    script: str  # This is the name of a file in docker/scripts.
    args: tuple[str, ...] = ()


_CALLS = {
    "compile.sh": ("configured.py", "jobs.py", "runtime.py", "wheels.sh"),
    "compiled.sh": ("conda.py", "wheels.sh"),
    "overlay.sh": ("parent.py",),
    "preload.sh": ("conda.py",),
    "torchbench.sh": ("torchbench.py",),
}


def scripts_of(steps: Iterable[Step]) -> list[str]:
    """Return the scripts that these steps run, and those that the scripts call."""
    return sorted({name for step in steps for name in (step.script, *_CALLS.get(step.script, ()))})


@dataclass(frozen=True)
class Package:
    """A Package is one source tree to compile into a wheel."""

    name: str
    tree: Tree
    step: Step
    key: str
    # These are environment variables for its step.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    nccl_for: str | None = None  # This is the version of CUDA, if the tree compiles NCCL too.


@dataclass(frozen=True)
class Toolchain:
    base_image: str
    system_packages: tuple[str, ...]
    steps: tuple[Step, ...]
    programs: tuple[str, ...]  # what the local engine needs in place of the system packages
    key: str


@dataclass(frozen=True)
class Recipe:
    key: str
    summary: str
    base_image: str
    system_packages: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()
    files: Mapping[str, Path] = field(default_factory=dict)
    # An image runs this many of the last steps only once `files` have been copied into it.
    steps_with_files: int = 1
    env: Mapping[str, str] = field(default_factory=dict)  # $PREFIX stands for the prefix
    toolchain: Toolchain | None = None
    packages: tuple[Package, ...] = ()
    gigabytes: float = 0  # It needs this much disk space while it builds.


@dataclass(frozen=True)
class Layer:
    """A Layer holds what workloads need on top of a build, which itself stays as it is."""

    key: str
    steps: tuple[Step, ...]
    compiler: bool = False
    system_packages: tuple[str, ...] = ()  # The local engine relies on the host's packages instead.
    files: Mapping[str, Path] = field(default_factory=dict)
    trees: Mapping[str, Tree] = field(default_factory=dict)
    texts: Mapping[str, str] = field(default_factory=dict)  # files that we write, by name


def cuda_arguments(cuda: str | None) -> tuple[str, ...]:
    """Return the arguments that give conda.py this CUDA version, if there is one."""
    return ("--cuda", cuda) if cuda else ()


def index_arguments(index: str | None) -> tuple[str, ...]:
    """Return the arguments that give wheels.sh this index, if there is one.

    uv takes a package from the first index that has it, so PyPI's cannot win.
    """
    return ("--index", index) if index else ()
