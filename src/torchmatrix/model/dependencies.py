"""The packages that a project or a workload needs beside torch."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchmatrix.model.build import Platform, Tree

PYPI = "https://pypi.org/simple"
PYPI_URLS = (PYPI, "https://pypi.python.org/simple")
_WITH_TORCH = re.compile(
    r"torch(vision|audio|text)?|(pytorch-|torch)?triton(-rocm|-xpu)?|pytorch-(cuda|mutex)|cpuonly"
    r"|nvidia-(cublas|cuda-(cupti|nvrtc|runtime)|cudnn|cufft|cufile|curand|cusolver|cusparse(lt)?"
    r"|nccl|nvjitlink|nvshmem|nvtx)(-cu\d+)?|cuda-(toolkit|bindings|pathfinder|version)"
    r"|cudatoolkit|intel-(openmp|extension-for-pytorch)|mkl(-\w+)?"
)
_MODULES = {
    "albumentationsx": "albumentations",
    "hydra-core": "hydra",
    "opencv-python": "cv2",
    "opencv-python-headless": "cv2",
    "pillow": "PIL",
    "pyyaml": "yaml",
    "scikit-image": "skimage",
    "scikit-learn": "sklearn",
}


def comes_with_torch(name: str) -> bool:
    """Return whether this package is torch or comes with it. Each build has its own of these."""
    return bool(_WITH_TORCH.fullmatch(name))


def module_of(package: str) -> str:
    """Return the name under which a package is most likely imported."""
    return _MODULES.get(package, package.replace("-", "_"))


def fits(version: str | None, specifier: str) -> bool:
    return bool(version) and SpecifierSet(specifier).contains(version or "", prereleases=True)


def companions_among(requirements: Iterable[str]) -> tuple[str, ...]:
    return tuple(
        requirement
        for requirement in requirements
        if comes_with_torch(canonicalize_name(Requirement(requirement).name))
    )


@dataclass(frozen=True)
class Index:
    url: str  # It never holds a login.
    is_flat: bool = False  # one page or folder of files, as for pip's --find-links
    replaces_pypi: bool = False
    name: str = field(default="", compare=False)
    origin: str = field(default="", compare=False)  # the file or the variable that names it
    # These are uv's "explicit", "authenticate" and "ignore-error-codes".
    # An explicit index serves only the packages that name it.
    is_explicit: bool = field(default=False, compare=False)
    needs_login: bool = field(default=False, compare=False)
    ignored_statuses: tuple[int, ...] = field(default=(), compare=False)

    @property
    def folder(self) -> Path | None:
        """Return the index's path if it is on this host, or else None."""
        return Path(unquote(urlsplit(self.url).path)) if self.url.startswith("file:") else None


NO_INDEX = Index("", replaces_pypi=True)


@dataclass(frozen=True)
class Parts:
    """This says which optional parts of a project to install."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.extras or self.groups)

    def __add__(self, other: "Parts") -> "Parts":
        return Parts(self.extras + other.extras, self.groups + other.groups)

    def __str__(self) -> str:
        parts = [f'the extra "{name}"' for name in self.extras]
        return " and ".join([*parts, *(f'the group "{name}"' for name in self.groups)])


@dataclass(frozen=True)
class Target:
    """A Target is the interpreter that packages are selected for."""

    python: str  # such as 3.12, or 3.12.4 once it is installed
    platform: Platform

    @property
    def series(self) -> str:
        return ".".join(self.python.split(".")[:2])

    def takes(self, marker: str) -> bool:
        if not marker:
            return True
        # A build that is not yet installed will get the newest release of its series.
        full = f"{self.python}.99" if self.python == self.series else self.python
        system, machine = self.platform.system, self.platform.machine
        environment = {
            "extra": "",
            "implementation_name": "cpython",
            "implementation_version": full,
            "os_name": "posix",
            "platform_machine": "arm64" if (system, machine) == ("darwin", "aarch64") else machine,
            "platform_python_implementation": "CPython",
            "platform_system": system.capitalize(),
            "python_full_version": full,
            "python_version": self.series,
            "sys_platform": system,
        }
        return Marker(marker).evaluate(environment)


@dataclass(frozen=True)
class Dependency:
    """A Dependency is a requirement, or an entry of a lock.

    A pin is one that needs no more resolving.
    """

    name: str  # normalised; empty for a bare path or URL
    specifier: str = ""
    origin: str = field(default="", compare=False)  # file:line
    role: Literal["requirement", "pin", "constraint", "override"] = "requirement"
    extras: tuple[str, ...] = ()
    marker: str = ""
    index: Index | None = None  # If this is set, the package may come from no other index.
    # These are the URLs of its wheels and source archive on that index.
    files: tuple[str, ...] = ()
    hashes: tuple[str, ...] = ()  # such as sha256:…; the file that is installed must have one
    url: str = ""  # an archive, in place of an index
    path: Path | None = None  # a folder or an archive on this host
    is_editable: bool = False
    tree: Tree | None = None  # a repository, which this host fetches
    subdirectory: str = ""  # The package lies in this folder of `tree`.
    is_conda: bool = False  # A conda package need not be a Python package.
    is_the_projects: bool = False  # The project asks for it, rather than a workload's own list.

    @property
    def version(self) -> str:
        """Return the version if the specifier names exactly one, or else ""."""
        match = re.fullmatch(r"===?([^,*]+)", self.specifier)
        return match[1] if match else ""

    @property
    def is_direct(self) -> bool:
        return bool(self.url or self.path or self.tree)

    @property
    def is_wanted(self) -> bool:
        """Return whether this is a requirement or a pin.

        The other roles only limit what those bring in.
        """
        return self.role in ("requirement", "pin")

    @property
    def text(self) -> str:
        """Return this as a requirement on an index, without its marker."""
        return self.name + (f"[{','.join(self.extras)}]" if self.extras else "") + self.specifier


@dataclass(frozen=True)
class UnisolatedBuild:
    """This package's source is built beside the build's torch, as flash-attn must be."""

    name: str  # * stands for every package.
    requirements: tuple[str, ...] = ()  # Its build needs these too.
    variables: tuple[str, ...] = ()  # Each is NAME=VALUE.


@dataclass(frozen=True)
class Dependencies:
    """These are the dependencies for every platform and Python.

    A field is empty if the files do not mention it.
    """

    packages: tuple[Dependency, ...] = ()
    with_torch: tuple[Dependency, ...] = ()  # torch and its companions, which the build replaces
    # Any package may come from these. The first index that has it wins.
    indexes: tuple[Index, ...] = ()
    wheel_indexes: tuple[Index, ...] = ()  # These are laid out like PyTorch's, each for one CUDA.
    prereleases: bool = False
    unisolated: tuple[UnisolatedBuild, ...] = ()
    # These pins are installed as they are, over the user's own environment. torch may be one.
    replacements: tuple[Dependency, ...] = ()
    files: tuple[Path, ...] = ()  # These are the files that were read.
    pythons: tuple[str, ...] = ()  # version specifiers, the binding ones first
    libraries: tuple[str, ...] = ()  # domain libraries, which come with the build
    importable: tuple[Path, ...] = ()  # the user's own packages, which are run in place
    own: tuple[str, ...] = ()  # No index may serve these names of the user's own packages.
    not_python: tuple[str, ...] = ()  # conda's packages that are left out
    # These describe anything else that is not installed as the files ask.
    notes: tuple[str, ...] = ()
    # This is set if nobody asked for the project's dependencies. A workload that runs without them
    # must then still run.
    is_optional: bool = False

    def on(self, target: Target) -> list[Dependency]:
        return [package for package in self.packages if target.takes(package.marker)]

    def with_torch_on(self, target: Target) -> list[Dependency]:
        return [package for package in self.with_torch if target.takes(package.marker)]

    def __add__(self, other: "Dependencies") -> "Dependencies":
        joined: dict[str, Any] = {}
        for name, ours in vars(self).items():
            theirs = getattr(other, name)
            is_list = isinstance(ours, tuple)
            joined[name] = tuple(dict.fromkeys(ours + theirs)) if is_list else ours or theirs
        return Dependencies(**joined)
