"""A run as it is stored. These types are the result format: see docs/results.md.

Those that a worker sends as they are stored, such as Fingerprint, are in protocol.py.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from torchmatrix.model.devices import CPU, GPU, is_on_gpu
from torchmatrix.model.options import OPTIONS, Value
from torchmatrix.model.protocol import (
    Compiling,
    FailureKind,
    Fingerprint,
    GpuReading,
    IsolationBlame,
    Kernel,
    Operator,
    Sampled,
)
from torchmatrix.model.results import Result, ResultState
from torchmatrix.model.workload_kinds import StoredKind

OLD, NEW = "old", "new"  # These are the names of an upgrade's two builds.
# These are the fields of a request that chose what to measure.
Arguments = dict[str, str | list[str] | None]

Ending = Literal["settled", "budget", "interrupted"]

FORMAT = 3
LATENCY_BIN = 1.01  # a step of t nanoseconds is counted in bin round(log(t, LATENCY_BIN))


@dataclass(frozen=True)
class Host:
    cpu: str
    cores: int
    quota: float | None  # in cores
    memory: int
    kernel: str
    engine: str
    governor: str | None = None
    available: int | None = None  # This much memory was available when the run started.

    @property
    def kind(self) -> str:
        """Return the machine's kind, which is its CPU and its number of cores.

        Machines of one kind are alike enough for their ratios to be set side by side.
        """
        cores = self.quota or self.cores
        return f"{self.cpu}, {cores:g} {'core' if cores == 1 else 'cores'}"


@dataclass(frozen=True)
class BuildRecord:
    name: str
    source: str
    devices: tuple[str, ...] = (CPU,)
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
    code: str | None = None  # the commit whose code it ran, if not the working tree's

    @property
    def gpu_problem(self) -> str | None:
        """Return why a build that has CUDA cases cannot run them, or None."""
        return self.fingerprint.gpu_problem if self.fingerprint and GPU in self.devices else None

    @property
    def may_gain_by_steady(self) -> bool:
        """Return whether the steady allocator could speed this build up.

        It cannot if the build has chosen an allocator, or if its image or `env` has set glibc's
        already.
        """
        env = self.fingerprint.environment if self.fingerprint else {}
        keeps_freed = env.get("MALLOC_MMAP_MAX_") == "0" and "MALLOC_TRIM_THRESHOLD_" in env
        return self.allocator == "as-shipped" and not keeps_freed


@dataclass(frozen=True)
class CaseRecord:
    name: str
    workload: str
    device: str
    values: dict[str, Value] = field(default_factory=dict)
    code: str | None = None  # a digest of the user's own files
    definition: str | None = None  # a digest of its command line, or of a built-in's code
    kind: StoredKind = "own"
    # If this is set, the program consists of only its first so many steps.
    steps: int | None = None
    is_script: bool = False
    is_server: bool = False

    @property
    def program(self) -> str:
        """Return a name that it shares with the cases that differ from it only in options."""
        params = sorted(
            (key, repr(value)) for key, value in self.values.items() if key not in OPTIONS
        )
        return f"{self.workload} {params}"

    @property
    def is_stepless(self) -> bool:
        """Return whether this is a script in which no step was found, so that it is timed whole."""
        return self.is_script and self.kind == "command"


@dataclass(frozen=True)
class Gate:
    threshold: float = 0.10  # A build may take this share of extra time.
    memory: float = 0.25
    unsure: Literal["pass", "fail"] = "pass"
    # These workloads have thresholds of their own.
    workloads: dict[str, float] = field(default_factory=dict)
    p99: float | None = None  # If this is set, the slowest steps may take this share of extra time.

    def threshold_of(self, workload: str) -> float:
        return self.workloads.get(workload, self.threshold)


def default_budget(cells: int, on_gpu: int = 0) -> float:
    """Return 150 s for the default suite's three builds and three cases, and more in proportion.

    A cell `on_gpu` counts twice: each round it must create a context and load cuDNN's kernels.
    """
    return 150.0 * max(1, (cells + on_gpu) / 9)


@dataclass(frozen=True)
class Plan:
    """A Plan holds the rules of a run, which are fixed before its first round."""

    budget: float
    seed: int
    margin: float = 0.05
    precision: float | None = None  # how narrow an interval must be, even once it is decided
    error: float = 0.05
    # This says what ends it: knowing which build to use, the gate's checks, a verdict for every
    # cell, or just the results of the full run.
    question: Literal["choice", "gate", "cells", "results"] = "choice"
    confirms: bool = True  # A loss that may trip the default gate then gets some more rounds.
    ranks_settings: bool = False  # whether the cases of a sweep take turns together
    allocator: str = "as-shipped"
    gate: Gate | None = None  # This is the gate that the matrix file sets.
    accept: tuple[str, ...] = ()  # The results whose names match these patterns are waived.
    # This is the time for the full runs of the user's own workloads. With 0 they get none.
    full_seconds: float = 0.0
    checks_old_files: bool = False  # The other builds must load what the first one saves.


@dataclass(frozen=True, slots=True)
class Work:
    """This says what one step of a case does."""

    samples: float | None = None
    unit: str = "samples"
    flops: float | None = None
    steps_per_epoch: int | None = None
    # This says whether Intel's extension optimised it. It is None in builds without that.
    optimised: bool | None = None
    step: str | None = None  # A script's step is "optimizer", "module NAME" or "function NAME".
    # This says which direction is better for the figure that a script prints.
    better: Literal["lower", "higher"] | None = None


@dataclass(frozen=True, slots=True)
class TurnRecord:
    first: int  # the number of its first step; a process's first call is 1
    steps: int
    # These are the times of each step, or of that many equal batches of steps.
    nanoseconds: tuple[int, ...]
    is_warm_up: bool = False  # The schedule planned this turn as a warm-up.
    waited: float = 0.0  # the most seconds that any one thread was ready to run and had no core
    # If any build had waited, this many threads of other programs were running just after the turn.
    neighbours: int = 0
    faults: float = 0.0
    memory: int = 0  # the process's peak so far
    figure: float | None = None  # what a script has printed, inverted if more is better
    paused: float = 0.0  # In a full run, reading the results took these further seconds.

    @property
    def last(self) -> int:
        return self.first + self.steps - 1

    @property
    def seconds(self) -> float:
        return sum(self.nanoseconds) / 1e9

    @property
    def wall_seconds(self) -> float:
        return self.seconds + self.paused

    @property
    def batch_steps(self) -> list[int]:
        count = len(self.nanoseconds)
        return [
            self.steps * (index + 1) // count - self.steps * index // count
            for index in range(count)
        ]


@dataclass(frozen=True)
class Sample:
    """A Sample records one process of one cell."""

    build: str
    case: str
    turns: tuple[TurnRecord, ...]  # every step from its second on
    first_call: float
    fork: int = 0  # Within a round, the samples with the same number took their turns back to back.
    is_long: bool = False  # It ran for longer, to show the warm-up and any period.
    is_full: bool = False  # It is the full run.
    later: tuple[TurnRecord, ...] = ()  # It took these after `turns`, towards the program's end.
    tail: float | None = None  # seconds from its last turn to that end, if it got there
    life: int | None = None  # the steps after which it ended, or had to be ended
    failure: str | None = None  # This is the reason, if the next turn failed in every build.
    overhead: float = 0.0  # its share of the seconds that its fork took outside the turns
    peak_memory: int = 0
    peak_gpu_memory: int | None = None
    own_memory: int | None = None  # This is the part of the peak that imports did not cause.
    latencies: dict[int, int] = field(default_factory=dict)  # timed single steps, counted by bin
    work: Work = Work()
    # Builds that do not all fit in memory are timed in groups, each with the baseline.
    group: int = 0
    # The builds had the GPU one after the other, so their turns are not paired.
    alone: bool = False
    # Its sweep's cases did not fit in memory together, so they took no shared turns.
    apart: bool = False
    gpu: GpuReading | None = None
    other_gpu_processes: int = 0
    compiling: Compiling | None = None
    written: tuple[str, ...] = ()  # It wrote these files in its throwaway layer.
    deleted: tuple[str, ...] = ()
    ranks: int = 1
    tokens: float | None = None  # `generate` makes this many tokens in a step.
    first_token: float | None = None  # This is the median time to the first token, in seconds.
    # These are the times to the first byte of a server's answers, counted by bin.
    first_bytes: dict[int, int] = field(default_factory=dict)

    @property
    def is_cached(self) -> bool:
        """Return whether torch.compile had the work of an earlier process to draw on."""
        return bool(self.compiling and not self.compiling.is_cold)

    @cached_property
    def last(self) -> int:
        return self.turns[-1].last

    @property
    def all_turns(self) -> tuple[TurnRecord, ...]:
        return self.turns + self.later

    @cached_property
    def steps(self) -> int:
        return sum(turn.steps for turn in self.turns)

    @cached_property
    def seconds(self) -> float:
        return sum(turn.seconds for turn in self.turns)


@dataclass(frozen=True, eq=False)
class Fork:
    """A Fork holds the processes that took their turns together."""

    samples: tuple[Sample, ...]

    @property
    def steps(self) -> int:
        return self.samples[0].steps

    @property
    def laps(self) -> list[tuple[TurnRecord, ...]]:
        return list(zip(*(sample.turns for sample in self.samples), strict=True))

    def at(self, place: tuple[str, str]) -> Sample:
        return next(sample for sample in self.samples if (sample.build, sample.case) == place)


@dataclass(frozen=True)
class Outcome:
    """An Outcome says why a build has no timing of a case. It is not tried again in that run."""

    build: str
    case: str
    kind: FailureKind
    reason: str
    detail: str = ""
    was_killed: bool = False  # It was killed by a signal that may have come from outside.
    blames_isolation: IsolationBlame | None = None
    error_type: str = ""  # This is the class of the exception, where it has raised one.
    is_wrong_device: bool = False  # The program chooses another device than that of the case.


AgreementKind = Literal["agree", "differs", "wrong", "nan", "not comparable"]


@dataclass(frozen=True)
class OutputFigures:
    """These figures compare two builds' outputs. The counts cover all the checked steps."""

    identical: bool  # The outputs, gradients and weights are the same bit for bit.
    steps: int
    values: int = 0
    differing: int = 0  # This many values differ, by any amount.
    worst: str = ""
    rows: int = 0  # A row runs along the last dimension.
    rows_changed: int = 0  # This many rows have a different argmax.
    gradient_error: float | None = None  # This is a share of the gradients' norm.
    gradients_off: int = 0  # This many values are beyond the tolerance, as after a flipped ReLU.
    # This is the error after the last step, as a share of how far the weights moved.
    weight_error: float | None = None
    losses: tuple[float | None, ...] = ()
    baseline_losses: tuple[float | None, ...] = ()
    precision: str = "float32"  # the lowest that either build computes in
    is_lossy: bool = False  # The two builds' settings ask for different precisions.


Stage = Literal["first steps", "full run", "shortened run", "tests"]


PartingCause = Literal["inputs", "mode", "outputs", "loss", "update"]


@dataclass(frozen=True)
class Parting:
    """This is where two runs of a program first differ when given the same random numbers."""

    step: int
    cause: PartingCause


@dataclass(frozen=True)
class Agreement:
    """An Agreement says how a build's outputs compare with the baseline's."""

    build: str
    case: str
    kind: AgreementKind
    error: float | None = None
    reason: str = ""
    notes: tuple[str, ...] = ()  # These are no faults, but may still matter.
    figures: OutputFigures | None = None
    new_warnings: tuple[str, ...] = ()  # The baseline does not give these warnings.
    stage: Stage = "first steps"
    steps: int = 0  # A full run was compared over this many steps.
    # It is not comparable because something that should be there is missing.
    is_unseen: bool = False
    detail: str = ""  # a traceback
    results: tuple[Result, ...] = ()  # If there are any, the judge derives `kind` from them.
    parting: Parting | None = None
    # The build has loaded the first list of files, which the old side of an upgrade saved. The
    # program never reads the checkpoints in the second list.
    old_files_read: tuple[str, ...] = ()
    old_files_unread: tuple[str, ...] = ()

    def in_state(self, *states: ResultState) -> list[Result]:
        return [result for result in self.results if result.state in states]

    @property
    def is_identical(self) -> bool:
        """Return whether all that was compared has the same bytes in both builds."""
        if any(result.difference for result in self.results):
            return False
        return self.figures.identical if self.figures else self.error == 0

    @property
    def disqualifies(self) -> bool:
        return self.kind in ("differs", "wrong", "nan")


@dataclass(frozen=True)
class Coverage:
    """This says how far a cell's program was followed."""

    build: str
    case: str
    stage: Stage
    steps: int  # For a test suite, this counts the tests that passed.
    ending: Literal["end", "steps", "limit", "error"]  # "steps" means the limit set by --steps.
    reason: str = ""  # This describes the error, if there was one.
    seconds: float = 0.0  # Its steps took this long.
    allowed: float = 0.0  # seconds, for all the builds together
    progress: float | None = None  # the share of its loops that was done
    answered: int = 0  # A server's answers to this many requests were compared.
    is_loss: bool = False  # If this is false, the curve has the norm of what each step returned.
    # Each has up to 300 points: a step, and the mean since the previous point. NaN is null.
    curve: tuple[tuple[int, float | None], ...] = ()
    step_seconds: tuple[tuple[int, float], ...] = ()

    @property
    def is_complete(self) -> bool:
        return self.ending in ("end", "steps")


@dataclass(frozen=True)
class Pressure:
    """This records what held the CPU back during a round."""

    throttled: float = 0.0  # seconds that a CPU quota stopped a worker
    stolen: float = 0.0  # seconds per core that the hypervisor gave to others
    overheated: int = 0  # thermal throttling events
    crowded: float = 0.0  # seconds of turns in which other programs kept the builds waiting


@dataclass(frozen=True)
class Round:
    number: int
    seconds: float
    samples: tuple[Sample, ...] = ()
    outcomes: tuple[Outcome, ...] = ()
    agreements: tuple[Agreement, ...] = ()
    imports: dict[str, float] = field(default_factory=dict)  # the seconds, where they were timed
    pressure: Pressure = Pressure()
    phases: dict[str, float] = field(default_factory=dict)  # seconds apart from the timed turns
    # These compare each cell with the reference of its sweep.
    sweep_agreements: tuple[Agreement, ...] = ()
    retried: tuple[Outcome, ...] = ()  # cells that were killed once, and taken again
    coverage: tuple[Coverage, ...] = ()
    notes: tuple[str, ...] = ()  # These say what else the round has measured.

    @property
    def timed_seconds(self) -> float:
        return sum(
            turn.seconds
            for sample in self.samples
            for turn in sample.all_turns
            if not turn.is_warm_up
        )

    @cached_property
    def forks(self) -> list[Fork]:
        together = defaultdict(list)
        for sample in self.samples:
            together[sample.fork].append(sample)
        return [Fork(tuple(samples)) for samples in together.values()]


@dataclass(frozen=True)
class Profile:
    """A Profile shows one build's case under the profiler, after the timing.

    Its figures are per step.
    """

    build: str
    case: str
    seconds: float
    operators: tuple[Operator, ...]
    kernels: tuple[str, ...]  # These are named as oneDNN and MKL report them.
    faults: float
    system_seconds: float
    threads: int
    onednn: bool
    flush_denormal: bool
    denormals: float  # This share of the weights and inputs is denormal.
    options: dict[str, Value | None] = field(default_factory=dict)  # as read back from torch
    gpu_kernels: tuple[Kernel, ...] = ()
    gpu_seconds: float | None = None  # At least one GPU kernel was running for this long.
    communication: tuple[float, ...] = ()  # by rank, the seconds with a collective under way


@dataclass(frozen=True)
class Sampling:
    """This shows one build's case under the sampler of Python stacks, after the timing."""

    build: str
    case: str
    sampled: Sampled


@dataclass(frozen=True)
class Shards:
    """This says which parts of a split run this one holds."""

    count: int
    held: tuple[int, ...]  # counting from 1
    cases: tuple[str, ...]  # These are the cases of the whole run, in all its shards.
    missing: tuple[int, ...] = ()  # A merge sets this field and those below it.
    doubled: tuple[int, ...] = ()
    closings: tuple[int, ...] | None = None  # the rounds with which a shard's budget ended
    last_started: str | None = None  # This is when the latest of the shards started.


@dataclass(frozen=True)
class Upgrade:
    """This records what `upgrade` was asked.

    The run's first build is the old side, and its second is the new.
    """

    build: str  # Both sides are made from this one. It is empty where an environment decides.
    old_torch: str = ""
    new_torch: str = ""
    base: str | None = None  # the git ref that the old side is from
    to: tuple[str, ...] = ()  # This is what --to gave.
    lock_only: bool = False
    # The requirements of these packages, other than torch, differ between the two sides.
    changed: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # These files of the code differ between the two sides.
    unseen: tuple[str, ...] = ()  # changes that the two sides do not reflect
    start: tuple[str, ...] = ()  # This is what --from gave, or the environment that was found.
    origins: tuple[str, ...] = ()  # These say where the old and the new side's torch come from.

    @property
    def as_asked(self) -> "Upgrade":
        """Return the question alone, without what has been found out about it."""
        base, to, lock_only = self.base, self.to, self.lock_only
        return Upgrade(self.build, base=base, to=to, lock_only=lock_only, start=self.start)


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
    upgrade: Upgrade | None = None
    resumed: int = 0
    profiles: tuple[Profile, ...] = ()
    samplings: tuple[Sampling, ...] = ()
    shards: Shards | None = None
    gpu_missing: str | None = None  # why CUDA cases that the matrix names are not among the cases
    # These say how the workloads' files and packages differ from the user's.
    notes: tuple[str, ...] = ()
    lost_rounds: tuple[int, ...] = ()  # The files of these rounds are damaged or gone.
    migrated_from: int | None = None  # the format that it was measured in, if an earlier one
    rounds: tuple[Round, ...] = ()

    @property
    def next_round(self) -> int:
        return self.rounds[-1].number + 1 if self.rounds else 1

    @property
    def lacks_output_check(self) -> bool:
        """Return whether the check of outputs was lost with the first round, which holds it.

        A resumed run makes up for it, and a merge cannot.
        """
        stages = {agreement.stage for finished in self.rounds for agreement in finished.agreements}
        return 1 in self.lost_rounds and (self.is_merge or "first steps" not in stages)

    @property
    def is_merge(self) -> bool:
        return bool(self.shards and self.shards.closings is not None)

    @property
    def machine(self) -> str:
        gpus = {
            build.fingerprint.gpu.name
            for build in self.builds
            if build.fingerprint and build.fingerprint.gpu
        }
        return ", ".join([self.host.kind, *sorted(gpus)])

    @property
    def closing_rounds(self) -> tuple[int, ...]:
        """Return the rounds after which the run was ended by its budget or an interrupt.

        A round after which its results ended it is not among them.
        """
        if self.shards and self.shards.closings is not None:
            return self.shards.closings
        return (self.rounds[-1].number,) if self.ended != "settled" and self.rounds else ()

    @property
    def gpu_problems(self) -> list[str]:
        """Return why CUDA cases that were asked for did not run. --gpus none asks for none."""
        if self.arguments.get("gpus", "all") is None:
            return []
        problems = [self.gpu_missing] if self.gpu_missing else []
        if any(is_on_gpu(case) for case in self.cases):
            stuck = [build for build in self.builds if build.gpu_problem]
            problems += [f"{build.name} cannot use the GPU: {build.gpu_problem}" for build in stuck]
        return problems

    @property
    def samples(self) -> list[Sample]:
        return [sample for finished in self.rounds for sample in finished.samples]

    @property
    def has_failure(self) -> bool:
        return any(
            outcome.kind != "skipped" for finished in self.rounds for outcome in finished.outcomes
        )
