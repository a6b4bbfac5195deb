"""A run as it is stored. These types are the result format: see docs/results.md.

Those that a worker sends as they are stored, such as Fingerprint, are in protocol.py.
"""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from torchmatrix.model.options import Value
from torchmatrix.model.protocol import (
    Compiling,
    FailureKind,
    Fingerprint,
    GpuReading,
    Kernel,
    Operator,
)

Arguments = dict[str, str | list[str] | None]  # a request's fields that chose what to measure

Ending = Literal["settled", "budget", "interrupted"]

Method = Literal["total time", "median turn"]  # what a speedup compares; format 1 has the second
FORMAT = 2


@dataclass(frozen=True)
class Host:
    cpu: str
    cores: int
    quota: float | None  # in cores
    memory: int
    kernel: str
    engine: str
    governor: str | None = None
    available: int | None = None  # memory, when the run started

    @property
    def kind(self) -> str:
        """Machines of one kind are alike enough for their ratios to be set side by side."""
        return f"{self.cpu}, {self.quota or self.cores:g} cores"


@dataclass(frozen=True)
class BuildRecord:
    name: str
    source: str
    devices: tuple[str, ...] = ("cpu",)
    frontend: str = "python"
    twin: str | None = None  # for a C++ build, the same build driven from Python
    env: dict[str, str] = field(default_factory=dict)
    options: dict[str, Value] = field(default_factory=dict)
    allocator: str = "as-shipped"
    openmp: str | None = None
    notes: tuple[str, ...] = ()
    fingerprint: Fingerprint | None = None
    failure: str | None = None
    recipe: str | None = None
    build_seconds: float | None = None
    size: int | None = None

    @property
    def gpu_problem(self) -> str | None:
        """Why a build that has CUDA cases cannot run them."""
        return self.fingerprint.gpu_problem if self.fingerprint and "cuda" in self.devices else None

    @property
    def may_gain_by_steady(self) -> bool:
        """Not if it has chosen an allocator, or if its image or `env` has set glibc's already."""
        found = self.fingerprint.environment if self.fingerprint else {}
        keeps_freed = found.get("MALLOC_MMAP_MAX_") == "0" and "MALLOC_TRIM_THRESHOLD_" in found
        return self.allocator == "as-shipped" and not keeps_freed


@dataclass(frozen=True)
class CaseRecord:
    name: str
    workload: str
    device: str
    values: dict[str, Value] = field(default_factory=dict)
    code: str | None = None  # a digest of the user's own files
    definition: str | None = None  # a digest of its command line, or of a built-in's code


@dataclass(frozen=True)
class Gate:
    threshold: float = 0.10  # of extra time
    memory: float = 0.25
    unsure: Literal["pass", "fail"] = "pass"
    workloads: dict[str, float] = field(default_factory=dict)  # their own thresholds

    def threshold_of(self, workload: str) -> float:
        return self.workloads.get(workload, self.threshold)


def default_budget(cells: int, on_gpu: int = 0) -> float:
    """150 s for the default suite's three builds and three cases, and more in proportion.

    A cell `on_gpu` counts twice: each round it must create a context and load cuDNN's kernels.
    """
    return 150.0 * max(1, (cells + on_gpu) / 9)


@dataclass(frozen=True)
class Plan:
    """The rules of a run, fixed before its first round."""

    budget: float
    seed: int
    margin: float = 0.05
    precision: float = 0.10
    error: float = 0.05
    # The round counts with an interim analysis, at which a decided case may stop.
    looks: tuple[int, ...] = (12, 18, 32, 48, 64, 128, 256)
    # A case whose gaps are all clear may stop at these too. Together they count as one look.
    early_looks: tuple[int, ...] = ()
    # Spare budget goes to this many, which meet a slow mode of one process in ten 97% of the time.
    confirming_rounds: int = 32
    closing_share: float = 0.5  # of the error, spent on a last analysis where the budget ran out
    least_rounds: int = 5  # for any verdict
    # Shorter turns spend too much of a round on turn-taking, and longer ones let drift in.
    turn_seconds: float = 0.03
    turns: int = 100  # at most: measure/pace.py chooses
    allocator: str = "as-shipped"
    method: Method = "total time"
    long_run_share: float = 0.1  # of the budget, for watching one process of each cell for longer
    cost_share: float = 0.15  # of the error, for the intervals of memory, first call and import
    sweep_share: float = 0.0  # of the rest, for settings; at 0 their cases are timed apart
    # Whether a lone case's cells and overall speedups, which are the same intervals, count once.
    pools_lone_case: bool = False
    # Whether stalls count once the builds lost unlike shares to them, or only beyond chance.
    counts_uneven_stalls: bool = False
    # Workers import torch at once to save time, but one by one in these rounds, to time the import.
    import_rounds: tuple[int, ...] = (2, 8, 9, 10, 11, 14, 28)
    gate: Gate | None = field(default_factory=Gate)  # None: no case goes on for the gate's sake

    @property
    def look_share(self) -> float:
        """Of the error, for one interim analysis."""
        return (1 - self.closing_share) / (len(self.looks) + bool(self.early_looks))


def todays_plan(budget: float, seed: int) -> Plan:
    """For a new run. Plan's defaults are the rules of stored runs that do not name their own."""
    return Plan(
        budget, seed, early_looks=(5, 7, 9), pools_lone_case=True, counts_uneven_stalls=True
    )


@dataclass(frozen=True, slots=True)
class Work:
    """What one step of a case does."""

    samples: float | None = None
    unit: str = "samples"
    flops: float | None = None
    steps_per_epoch: int | None = None
    optimised: bool | None = None  # by Intel's extension; None in other builds
    step: str | None = None  # of a script: "optimizer", "module NAME" or "function NAME"
    better: Literal["lower", "higher"] | None = None  # for the figure that a script prints


@dataclass(frozen=True, slots=True)
class Sample:
    """One build's timing of one case in one round."""

    build: str
    case: str
    turns: tuple[float, ...]  # seconds per step; the nth turns of all builds ran back to back
    steps: int
    first_call: float
    faults: float = 0.0  # per step
    peak_memory: int = 0
    peak_gpu_memory: int | None = None
    latencies: dict[int, int] = field(default_factory=dict)
    work: Work = Work()
    growth: int = 0  # of the peak memory, over the second half of the turns
    group: int = 0  # where not all builds fit in memory at once; a baseline is in each
    alone: bool = False  # the builds had the GPU one after the other, so their turns are not paired
    gpu: GpuReading | None = None
    other_gpu_processes: int = 0
    own_memory: int | None = None  # the part of the peak that is not the imports'
    starts: tuple[int, ...] = ()  # the number of each turn's first step; a process's first is 1
    slow_steps: dict[int, float] = field(default_factory=dict)  # extra seconds, by step number
    steady_saving: float | None = None  # seconds a step, where the steady allocator was tried
    # Compared in place of the turns: what a script printed in each, inverted if more is better.
    figures: tuple[float, ...] = ()
    compiling: Compiling | None = None
    apart: bool = False  # its sweep's cases did not fit in memory together, so took no shared turns
    written: tuple[str, ...] = ()  # files, in its throwaway layer
    deleted: tuple[str, ...] = ()

    @property
    def is_cached(self) -> bool:
        """Whether torch.compile had the work of an earlier process to draw on."""
        return bool(self.compiling and not self.compiling.is_cold)


@dataclass(frozen=True)
class Trace:
    """One process of a cell in a long run: every step from its second on, in turns."""

    build: str
    case: str
    ends: tuple[int, ...]  # the number of each turn's last step
    turns: tuple[float, ...]  # seconds per step
    slow_steps: dict[int, float] = field(default_factory=dict)
    cut_at: float | None = None  # the seconds that it was allowed, if that is what ended it
    is_repeat: bool = False  # to confirm what the one before showed
    failure: str | None = None  # where the next turn failed in every build
    recovers_slowly: bool = False  # from the other builds' turns, which empty the CPU's cache

    @property
    def steps(self) -> int:
        return self.ends[-1] if self.ends else 1

    @property
    def counts(self) -> list[int]:
        """Of the steps in each turn."""
        return [end - before for before, end in pairwise((1, *self.ends))]


@dataclass(frozen=True)
class Outcome:
    """Why a build has no timing of a case. It is not tried again in that run."""

    build: str
    case: str
    kind: FailureKind
    reason: str
    detail: str = ""
    was_killed: bool = False  # by a signal that may have come from outside


AgreementKind = Literal["agree", "differs", "wrong", "nan", "not comparable"]


@dataclass(frozen=True)
class OutputFigures:
    """Counts are of the outputs of all the steps that were checked."""

    identical: bool  # bit for bit, gradients and weights too
    steps: int
    values: int = 0
    differing: int = 0  # by any amount
    worst: str = ""
    rows: int = 0  # along the last dimension
    rows_changed: int = 0  # in their argmax
    gradient_error: float | None = None  # as a share of their norm
    gradients_off: int = 0  # values beyond the tolerance, as after a flipped ReLU
    weight_error: float | None = None  # after the last step, as a share of how far they moved
    losses: tuple[float | None, ...] = ()
    baseline_losses: tuple[float | None, ...] = ()


@dataclass(frozen=True)
class Agreement:
    """How a build's outputs compare with the baseline's."""

    build: str
    case: str
    kind: AgreementKind
    error: float | None = None
    reason: str = ""
    notes: tuple[str, ...] = ()  # what is no fault, and may still matter
    figures: OutputFigures | None = None
    new_warnings: tuple[str, ...] = ()  # that the baseline does not give

    @property
    def disqualifies(self) -> bool:
        return self.kind in ("differs", "wrong", "nan")


@dataclass(frozen=True)
class Pressure:
    """What held the CPU back during a round."""

    throttled: float = 0.0  # seconds that a CPU quota stopped a worker
    stolen: float = 0.0  # seconds per core that the hypervisor gave to others
    overheated: int = 0  # thermal throttling events
    crowded: float = 0.0  # seconds of turns in which other programs kept every build waiting


@dataclass(frozen=True)
class Round:
    number: int
    seconds: float
    samples: tuple[Sample, ...] = ()
    outcomes: tuple[Outcome, ...] = ()
    agreements: tuple[Agreement, ...] = ()
    imports: dict[str, float] = field(default_factory=dict)  # where workers started one by one
    pressure: Pressure = Pressure()
    phases: dict[str, float] = field(default_factory=dict)  # seconds apart from the timed turns
    traces: tuple[Trace, ...] = ()
    sweep_agreements: tuple[Agreement, ...] = ()  # with the reference of each cell's sweep
    retried: tuple[Outcome, ...] = ()  # cells that were killed once, and taken again

    @property
    def timed_seconds(self) -> float:
        return sum(sum(sample.turns) * sample.steps for sample in self.samples)


@dataclass(frozen=True)
class Profile:
    """One build's case under the profiler, after the timing. Figures are per step."""

    build: str
    case: str
    seconds: float
    operators: tuple[Operator, ...]
    kernels: tuple[str, ...]  # as oneDNN and MKL report them
    faults: float
    system_seconds: float
    threads: int
    onednn: bool
    flush_denormal: bool
    denormals: float  # their share of the weights and inputs
    options: dict[str, Value | None] = field(default_factory=dict)  # as read back from torch
    gpu_kernels: tuple[Kernel, ...] = ()
    gpu_seconds: float | None = None  # in which at least one of them ran


@dataclass(frozen=True)
class Shards:
    """Which parts of a split run this one holds."""

    count: int
    held: tuple[int, ...]  # counting from 1
    cases: tuple[str, ...]  # of the whole
    missing: tuple[int, ...] = ()  # this and the rest are set by a merge
    doubled: tuple[int, ...] = ()
    closings: tuple[int, ...] | None = None  # the rounds with which a shard's budget ended
    last_started: str | None = None  # the start of the latest of them


@dataclass(frozen=True)
class Run:
    started: str
    version: str
    host: Host
    plan: Plan
    builds: tuple[BuildRecord, ...]
    cases: tuple[CaseRecord, ...]
    baselines: dict[str, str]  # by device
    ended: Ending = "interrupted"
    arguments: Arguments = field(default_factory=dict)
    resumed: int = 0
    profiles: tuple[Profile, ...] = ()
    shards: Shards | None = None
    gpu_missing: str | None = None  # why CUDA cases that the matrix names are not among the cases
    notes: tuple[str, ...] = ()  # of how the workloads' files and packages differ from the user's
    lost_rounds: tuple[int, ...] = ()  # whose files are damaged or gone
    rounds: tuple[Round, ...] = ()

    @property
    def next_round(self) -> int:
        return self.rounds[-1].number + 1 if self.rounds else 1

    @property
    def lacks_output_check(self) -> bool:
        """It is in the first round. A resumed run makes up for it, and a merge cannot."""
        return 1 in self.lost_rounds and (
            self.is_merge or not any(r.agreements for r in self.rounds)
        )

    @property
    def is_merge(self) -> bool:
        return bool(self.shards and self.shards.closings is not None)

    @property
    def machine(self) -> str:
        gpus = {b.fingerprint.gpu.name for b in self.builds if b.fingerprint and b.fingerprint.gpu}
        return ", ".join([self.host.kind, *sorted(gpus)])

    @property
    def format(self) -> int:
        """A resumed or merged run keeps its method, and so its format."""
        return 1 if self.plan.method == "median turn" else FORMAT

    @property
    def closing_rounds(self) -> tuple[int, ...]:
        if self.shards and self.shards.closings is not None:
            return self.shards.closings
        return (self.rounds[-1].number,) if self.ended == "budget" and self.rounds else ()

    @property
    def gpu_problems(self) -> list[str]:
        """Why CUDA cases that were asked for did not run. --gpus none asks for none."""
        if self.arguments.get("gpus", "all") is None:
            return []
        found = [self.gpu_missing] if self.gpu_missing else []
        if any(case.device == "cuda" for case in self.cases):
            stuck = [build for build in self.builds if build.gpu_problem]
            found += [f"{build.name} cannot use the GPU: {build.gpu_problem}" for build in stuck]
        return found

    @property
    def has_failure(self) -> bool:
        return any(outcome.kind != "skipped" for r in self.rounds for outcome in r.outcomes)
