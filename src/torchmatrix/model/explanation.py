"""Why one build is slower than another."""

from dataclasses import dataclass
from typing import Literal

from torchmatrix.model.run import Profile

OUTSIDE = "Python and autograd"  # a step's time that is in no operator


@dataclass(frozen=True)
class Difference:
    what: str
    ours: str
    theirs: str


@dataclass(frozen=True)
class Part:
    """One operator's part of a gap."""

    operator: str
    shapes: str
    share: float
    slow_seconds: float
    fast_seconds: float
    slow_library: str
    fast_library: str


@dataclass(frozen=True)
class KernelChange:
    """A GPU kernel in the slow build, against the fast one. Figures are per step."""

    name: str
    change: Literal["added", "removed", "changed"]
    slow_launches: float
    fast_launches: float
    slow_seconds: float
    fast_seconds: float


@dataclass(frozen=True)
class Gap:
    """A decided comparison, split up by the two builds' profiles."""

    case: str
    slow: Profile
    fast: Profile
    factor: float
    operators: tuple[Part, ...]  # largest first; few or none if the profiles do not show the gap
    shapes: tuple[Part, ...]
    kernels: tuple[KernelChange, ...] = ()  # on a GPU, the largest differences first
