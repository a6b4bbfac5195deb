"""A bisection as it is stored, so that it can be resumed."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, get_args

from torchmatrix.model.comparison import Comparison
from torchmatrix.model.errors import InputError
from torchmatrix.model.run import Arguments
from torchmatrix.store.atomic_files import has_keys, load_from, save_json
from torchmatrix.store.runs import RESULTS

Metric = Literal["time", "first-call", "memory", "output", "failure"]
METRICS = get_args(Metric)
_NAME = "bisection.json"
Side = Literal["unchanged", "changed", "skipped"]


@dataclass(frozen=True)
class Change:
    """A change describes what differs between the two ends of a bisection."""

    case: str
    metric: Metric
    speedup: float = 1.0  # for the two metrics of time
    failure: str | None = None  # the bad end's kind of outcome; None if only the good end fails
    # This is the type of the bad end's exception. It is set where another type would mean another
    # fault.
    error: str = ""
    growth: int = 0  # The peak of memory has risen by these bytes, or fallen if they are negative.
    is_on_gpu: bool = False  # That memory is the GPU's.
    # This is set if the change is about results, or if the first steps mislead about the time.
    needs_full_run: bool = False


@dataclass(frozen=True)
class BisectStep:
    point: str  # a release, a commit or a mix of packages
    side: Side
    note: str = ""
    comparison: Comparison | None = None  # with the good end


@dataclass(frozen=True)
class Bisection:
    arguments: Arguments = field(default_factory=dict)
    # These are the digests of the user's files, by workload.
    codes: dict[str, str | None] = field(default_factory=dict)
    changes: dict[str, Change] = field(default_factory=dict)  # by stage: release, commit, packages
    steps: tuple[BisectStep, ...] = ()
    allocator: str = "steady"  # Format 1 does not store this, and had this default.
    lock_only: bool = False
    start: tuple[str, ...] = ()  # This is what --from gave, or the environment that was found.
    budget: float = 150.0  # for each step


@dataclass(frozen=True)
class StageResult:
    """This is the result of one stage of a bisection."""

    kind: str  # release or commit
    change: Change
    last_unchanged: BisectStep
    first_changed: BisectStep
    skipped: tuple[str, ...]  # between those two


def save_bisection(folder: Path, state: Bisection) -> None:
    save_json(folder / _NAME, asdict(state), indent=1)


def load_bisection(folder: Path) -> Bisection:
    return load_from(folder, _NAME, Bisection, "that `torchmatrix bisect` made")


def latest_bisection() -> Path:
    if not (files := [path for path in RESULTS.glob(f"*/{_NAME}") if has_keys(path)]):
        raise InputError(f"no bisection under {RESULTS}/", "name its folder after --resume")
    return max(files, key=lambda path: path.stat().st_mtime).parent
