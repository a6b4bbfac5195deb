"""What analysis makes of a run."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from torchmatrix.model.explanation import BuildDifference, Gap, Split
from torchmatrix.model.options import Value
from torchmatrix.model.run import Agreement, Coverage, Outcome, Stage, Work

Verdict = Literal["faster", "slower", "same", "unsure"]
CostKind = Literal["p50", "p99", "memory", "GPU memory", "first call", "import"]
Aspect = Literal["results", "errors", "speed", "memory"]
State = Literal["passed", "tripped", "unsure", "skipped"]


@dataclass(frozen=True)
class Comparison:
    build: str
    baseline: str
    case: str  # for an overall comparison, the device
    speedup: float  # baseline time ÷ build time
    low: float | None  # None while there are too few rounds
    high: float | None
    verdict: Verdict
    rounds: int
    # This many further rounds would settle an `unsure` verdict. None means too many to say.
    more_rounds: int | None = None
    noise: float | None = None  # SD of the log-ratio between rounds
    # This many further rounds would settle it wherever the true speedup lies.
    most_rounds: int | None = None


def decided(comparisons: Iterable[Comparison]) -> list[Comparison]:
    """Return the comparisons that are `faster` or `slower`, the largest gap first."""
    decided_comparisons = [
        comparison for comparison in comparisons if comparison.verdict in ("faster", "slower")
    ]
    return sorted(decided_comparisons, key=lambda comparison: -abs(math.log(comparison.speedup)))


@dataclass(frozen=True)
class Course:
    """A Course says how a cell's step changes over the life of a process."""

    settled: int = 0  # the step after which its speed stays as it is
    period: int | None = None  # Extra work recurs after this many steps.
    early_steps: int = 0  # This many steps at the start ran at another speed.
    early_factor: float = 1.0  # their time ÷ that of the later ones
    # If its speed was still changing at the end, this is the last steps' time ÷ the first steps'.
    slowing: float | None = None
    failure: str | None = None  # This is the reason, if every build failed at the same step.
    # This many steps are representative of all: one period, or all the steps that were seen if the
    # extra work has no period.
    cycle: int = 0
    # It needs this many steps to regain its speed after the other builds' turns.
    rewarming: int = 0


@dataclass(frozen=True)
class Cost:
    """A Cost compares a build with its baseline in something other than a step's mean time."""

    what: CostKind
    build: str
    baseline: str
    case: str | None  # None for the import
    value: float
    baseline_value: float
    ratio: float  # build ÷ baseline
    low: float | None
    high: float | None
    verdict: Literal["lower", "higher", "same", "unsure"]
    rounds: int


@dataclass(frozen=True)
class Timing:
    seconds: float
    first_call: float
    p50: float | None
    p99: float | None
    faults: float
    peak_memory: int
    peak_gpu_memory: int | None
    two_modes: bool
    leak: float | None  # bytes per step
    work: Work
    kernel_share: float | None = None  # The GPU runs a kernel during this share of a step's time.
    bound: Literal["launch-bound", "kernel-bound"] | None = None
    own_memory: int | None = None  # This is the part of the peak that imports did not cause.
    steps_seen: int | None = None  # Its longest-lived process took this many steps.
    course: Course = Course()
    # If a script prints a figure, speedups compare that and not `seconds`.
    figure: float | None = None
    is_growing: bool = False  # Its memory was still growing at the last step seen.
    ranks: int = 1
    tokens_per_second: float | None = None
    first_token: float | None = None  # seconds
    first_byte: float | None = None  # seconds to the first byte of a server's answer


@dataclass(frozen=True)
class Cell:
    build: str
    case: str
    timing: Timing | None = None
    outcome: Outcome | None = None
    agreement: Agreement | None = None
    coverage: tuple[Coverage, ...] = ()  # the latest of each stage

    @property
    def detail(self) -> str:
        """Return the traceback of the cell's outcome or agreement, or "" if there is none."""
        record = self.outcome or self.agreement
        return record.detail if record else ""

    def covered(self, stage: Stage) -> Coverage | None:
        return next((coverage for coverage in self.coverage if coverage.stage == stage), None)


@dataclass(frozen=True)
class WholeTiming:
    """This case's first steps are not like the whole, so whole runs or epochs are timed."""

    case: str
    steps: int
    is_to_the_end: bool
    seconds: dict[str, float]  # by build


@dataclass(frozen=True)
class Standing:
    """A Standing ranks the builds of one device over all the cases that they share."""

    device: str
    baseline: str
    cases: tuple[str, ...]
    ranking: tuple[str, ...]  # fastest first, without the disqualified
    disqualified: tuple[str, ...]
    overall: tuple[Comparison, ...]  # each build against the baseline
    lead: Comparison | None  # the first of the ranking against the second
    winner: str | None
    leads: tuple[Comparison, ...] = ()  # the first of the ranking against each of the others
    # For each build that is not beaten, the most that it may lose to another, as a share of time.
    most_lost: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    """An Entry is one build with one of a sweep's settings.

    Its comparisons name entries by their labels.
    """

    build: str
    case: str
    settings: dict[str, Value]
    label: str
    seconds: float
    is_lossy: bool  # It computes less exactly than the reference, on purpose.
    # This compares it with the reference. It is None for the reference itself.
    against: Comparison | None
    agreement: Agreement | None  # This compares its outputs with the reference's.
    is_sound: bool  # No fault was found in its outputs.


@dataclass(frozen=True)
class Choice:
    """A Choice names the fastest of some entries, and compares it with each of the others."""

    best: str  # a label
    leads: tuple[Comparison, ...]


@dataclass(frozen=True)
class Sweep:
    """A Sweep compares cases that differ only in their options, in every build."""

    subject: str  # the workload with its params
    device: str
    reference: str  # a label
    entries: tuple[Entry, ...]  # fastest first
    exact: Choice | None  # This chooses among the sound entries that are not lossy.
    lossy: Choice | None  # This chooses among all sound entries, if the fastest is lossy.

    def entry(self, label: str) -> Entry:
        return next(entry for entry in self.entries if entry.label == label)

    @property
    def leads(self) -> list[Comparison]:
        return [lead for choice in (self.exact, self.lossy) if choice for lead in choice.leads]


@dataclass(frozen=True)
class CompileCost:
    """This says what torch.compile costs in one cell, and when that is won back."""

    build: str
    case: str
    cold_seconds: float | None  # This is the time to its first result, with an empty cache.
    cached_seconds: float | None
    graph_breaks: int
    recompiles: int
    against_eager: Comparison | None = None
    # The steps after which it has taken less time in all than eager. None unless it is `faster`.
    pays_after_cold: int | None = None
    pays_after_cached: int | None = None


@dataclass(frozen=True)
class Check:
    """This is the result of one of the gate's checks."""

    build: str
    case: str
    state: State
    reason: str
    # Why it has tripped: something is wrong, something was not seen, or only rounds are lacking.
    cause: Literal["fault", "unseen", "rounds"] | None = None
    needs_rounds: bool = False  # More rounds, on a quiet machine, would decide it.
    is_undecided: bool = False  # Its interval lies on both sides of the limit.
    aspect: Aspect | None = None  # The checks of a whole build or run have none.
    parts: tuple["Check", ...] = ()  # A cell's check is the worst of these.

    @property
    def text(self) -> str:
        """Return its reason, for a list that does not say what the check is about."""
        if self.cause == "unseen":
            return f"not shown: {self.reason}"
        return f"its results differ: {self.reason}" if self.aspect == "results" else self.reason


@dataclass(frozen=True)
class Series:
    """A Series holds a cell's times, round by round."""

    build: str
    case: str
    rounds: tuple[int, ...]
    seconds: tuple[float, ...]
    ratios: tuple[float | None, ...]  # log(baseline time ÷ build time)


@dataclass(frozen=True)
class Analysis:
    cells: tuple[Cell, ...]
    comparisons: tuple[Comparison, ...]
    frontends: tuple[Comparison, ...]  # C++ against Python in the same build
    standings: tuple[Standing, ...]
    imports: dict[str, float]
    # These say how each build differs from its baseline.
    differences: dict[str, tuple[BuildDifference, ...]]
    hazards: dict[str, tuple[str, ...]]
    gaps: tuple[Gap, ...]
    checks: tuple[Check, ...]
    series: tuple[Series, ...]
    costs: tuple[Cost, ...]
    sweeps: tuple[Sweep, ...] = ()
    compiled: tuple[CompileCost, ...] = ()
    wholes: tuple[WholeTiming, ...] = ()
    splits: tuple[Split, ...] = ()
    too_busy: tuple[str, ...] = ()  # In these cases, other programs spoiled most of the turns.
