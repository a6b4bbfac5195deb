"""A matrix file, read and checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from torchmatrix.model.build import Build
from torchmatrix.model.case import Workload
from torchmatrix.model.dependencies import Parts
from torchmatrix.model.run import Gate
from torchmatrix.model.settings import Settings


@dataclass(frozen=True)
class Matrix:
    builds: tuple[Build, ...]
    workloads: tuple[Workload, ...]
    default: tuple[str, ...] = ()
    baselines: Mapping[str, str] = field(default_factory=dict)  # by device
    devices: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()  # selectors, from --case
    # None means the allocator as shipped, or that of the run which is resumed.
    allocator: str | None = None
    memory: float | None = None  # The workers may use this many bytes together.
    # None means the project nearest to each workload.
    project: Path | Literal["none"] | None = None
    choice: Parts = field(default_factory=Parts)  # These are its extras and groups to install.
    mounts: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    accept: tuple[str, ...] = ()  # The results whose names match these patterns are waived.
    # These come from --env, and apply to the workloads in every build.
    env: Mapping[str, str] = field(default_factory=dict)
    gate: Gate | None = None
    settings: Settings = field(default_factory=Settings)

    @property
    def in_place(self) -> tuple[Path, ...]:
        """Return the paths that workloads reach where they are, and not in a copy."""
        writable = (path for path in self.writable if path != Path("/"))
        return tuple(dict.fromkeys([*self.mounts, *writable]))
