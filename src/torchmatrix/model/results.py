"""The evidence about one result of a program, as a run stores it. method/judge.py judges it."""

from dataclasses import dataclass
from typing import Literal

ResultState = Literal["changed", "not compared", "accepted", "varies", "incidental", "same"]
ControlKind = Literal["repeat", "nudged", "other seeds"]
OLD_FILE = "old file"  # This is the source of what comes of loading the old side's files.
INNER_TENSOR = "tensor"  # This is the source of the gradients, weights and outputs of first steps.


@dataclass(frozen=True, slots=True)
class Distance:
    """A Distance says how far one result is from another.

    Each figure is a share, and 0 means no difference.
    """

    values: float = 0.0  # This is the error of the worst number, or of a whole array by its norm.
    labels: float = 0.0  # This share of its words or whole numbers differs.
    count: float = 0.0  # One side has this share fewer lines, steps or values.
    norm: float = 0.0  # This is the gap between the norms of two arrays.
    distribution: float = 0.0  # This is the error that is left when both arrays are sorted.
    # A series has its worst error and its median error for each of `judge.stretches`.
    stretches: tuple[float, ...] = ()
    biases: tuple[float, ...] = ()
    ratio: float = 1.0  # This is a typical value of the one, divided by that of the other.
    is_broken: bool = False  # It is lost or damaged, has NaN or another shape, or is a constant.
    # It is too large for any noise to excuse, as when a model stops learning.
    is_gross: bool = False

    @property
    def error(self) -> float:
        if self.is_broken:
            return 1.0
        # Take the smaller error: one label of many may be entirely different, and a single count
        # may be only a little off.
        return min(filter(None, (self.values, self.labels)), default=self.count)


@dataclass(frozen=True, slots=True)
class Control:
    """A Control says how far the baseline differed from itself in one more run.

    The clock ran fast in that run.
    """

    kind: ControlKind
    distance: Distance = Distance()
    is_steady: bool = False  # Its losses and tensors were all those of the first run.


@dataclass(frozen=True)
class Result:
    source: str  # This is "printed", "file: model.pt", "loss" or the like.
    name: str  # This begins with its source. It is what `accept` matches.
    text: str = ""  # This says how it differs, with short excerpts.
    difference: Distance | None = None  # There is none between identical bytes.
    tolerance: float = 0.0
    is_tensor: bool = False  # It is a loss or an array, and so never incidental.
    bookkeeping: str = ""  # This says why it is no product of the program, if its origin tells.
    problem: str = ""  # This says why it could not be compared.
    controls: tuple[Control, ...] = ()
    common: Distance | None = None  # This is between runs that were given common random numbers.
    drew_alike: bool = True  # Those runs have indeed drawn the same numbers.
    count: int = 1  # Of a long list of results in one state, the last stands for all the rest.
    state: ResultState = "same"  # The judge sets this, and does so again whenever a run is opened.
