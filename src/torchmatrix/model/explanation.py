"""Why one build is slower than another."""

from dataclasses import dataclass
from typing import Literal

from torchmatrix.model.protocol import Function
from torchmatrix.model.run import Profile

OUTSIDE = "Python and autograd"  # a step's time that is in no operator


@dataclass(frozen=True)
class BuildDifference:
    what: str
    ours: str
    theirs: str


@dataclass(frozen=True)
class Part:
    """This is one operator's part of a gap."""

    operator: str
    shapes: str
    share: float
    slow_seconds: float
    fast_seconds: float
    slow_library: str
    fast_library: str


@dataclass(frozen=True)
class KernelChange:
    """This compares a GPU kernel in the slow build and the fast one. Figures are per step."""

    name: str
    change: Literal["added", "removed", "changed"]
    slow_launches: float
    fast_launches: float
    slow_seconds: float
    fast_seconds: float


@dataclass(frozen=True)
class Gap:
    """A Gap is a decided comparison, split up by the two builds' profiles."""

    case: str
    slow: Profile
    fast: Profile
    factor: float
    # The largest comes first. There are few or none if the profiles do not show the gap.
    operators: tuple[Part, ...]
    shapes: tuple[Part, ...]
    kernels: tuple[KernelChange, ...] = ()  # on a GPU, the largest differences first

    @property
    def leading_operator(self) -> Part | None:
        """Return the operator that holds most of the gap, if one does."""
        first = self.operators[0] if self.operators else None
        return first if first and first.share > 0.5 and first.operator != OUTSIDE else None


@dataclass(frozen=True)
class Portion:
    """A Portion has the seconds of a step that go to one phase or function, in the two builds."""

    name: str
    slow_seconds: float
    fast_seconds: float
    holds_most: bool  # It has over half of the gap, by more than chance in sampling could explain.

    @property
    def extra(self) -> float:
        return self.slow_seconds - self.fast_seconds


@dataclass(frozen=True)
class Split:
    """A Split is a decided comparison, split up by samples of the two builds' Python stacks."""

    case: str
    slow: str
    fast: str
    phases: tuple[Portion, ...]  # These add up to a step.
    function: Function | None  # This holds most of the gap, and is not torch's own.
    in_function: Portion | None
