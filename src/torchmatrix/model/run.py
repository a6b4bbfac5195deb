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
Arguments = dict[str, str | list[str] | None]  # a request's fields that chose what to measure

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
    available: int | None = None  # memory, when the run started

    @property
    def kind(self) -> str:
        """Return the machine's kind, which is its CPU and its number of cores.

        Machines of one kind are alike enough for their ratios to be set side by side.
        """
        return f"{self.cpu}, {self.quota or self.cores:g} cores"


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
    kind: StoredKind = "own"
    steps: int | None = None  # the first so many are the program
    is_script: bool = False
    is_server: bool = False

    @property
    def program(self) -> str:
        """Return a name that it shares with the cases that differ from it only in options."""
        params = sorted((key, repr(x)) for key, x in self.values.items() if key not in OPTIONS)
        return f"{self.workload} {params}"

    @property
    def is_stepless(self) -> bool:
        """Return whether this is a script in which no step was found, so that it is timed whole."""
        return self.is_script and self.kind == "command"


@dataclass(frozen=True)
class Gate:
    threshold: float = 0.10  # of extra time
    memory: float = 0.25
    unsure: Literal["pass", "fail"] = "pass"
    workloads: dict[str, float] = field(default_factory=dict)  # their own thresholds
    p99: float | None = None  # of extra time in the slowest steps, if those are guarded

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
    gate: Gate | None = None  # the matrix file's
    accept: tuple[str, ...] = ()  # The results whose names match these patterns are waived.
    full_seconds: float = 0.0  # for the full runs of the user's own workloads, if they get any
    checks_old_files: bool = False  # The other builds must load what the first one saves.


@dataclass(frozen=True, slots=True)
class Work:
    """This says what one step of a case does."""

    samples: float | None = None
    unit: str = "samples"
    flops: float | None = None
    steps_per_epoch: int | None = None
    optimised: bool | None = None  # by Intel's extension; None in other builds
    step: str | None = None  # of a script: "optimizer", "module NAME" or "function NAME"
    better: Literal["lower", "higher"] | None = None  # for the figure that a script prints


@dataclass(frozen=True, slots=True)
class TurnRecord:
    first: int  # the number of its first step; a process's first call is 1
    steps: int
    nanoseconds: tuple[int, ...]  # of each step, or of each of that many equal batches of them
    is_warm_up: bool = False  # as the schedule meant it
    waited: float = 0.0  # the most seconds that any one thread was ready to run and had no core
    neighbours: int = 0  # other programs' threads that ran just after, if any build had waited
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
        return [self.steps * (n + 1) // count - self.steps * n // count for n in range(count)]


@dataclass(frozen=True)
class Sample:
    """A Sample records one process of one cell."""

    build: str
    case: str
    turns: tuple[TurnRecord, ...]  # every step from its second on
    first_call: float
    fork: int = 0  # in a round, those with one number took their nth turns back to back
    is_long: bool = False  # it ran on, to show the warm-up and any period
    is_full: bool = False  # it is the full run
    later: tuple[TurnRecord, ...] = ()  # where it ran on after `turns`, towards the program's end
    tail: float | None = None  # seconds from its last turn to that end, if it got there
    life: int | None = None  # the steps after which it ended, or had to be ended
    failure: str | None = None  # where the next turn failed in every build
    overhead: float = 0.0  # its share of the seconds that its fork took outside the turns
    peak_memory: int = 0
    peak_gpu_memory: int | None = None
    own_memory: int | None = None  # the part of the peak that is not the imports'
    latencies: dict[int, int] = field(default_factory=dict)  # timed single steps, counted by bin
    work: Work = Work()
    group: int = 0  # where not all builds fit in memory at once; a baseline is in each
    alone: bool = False  # the builds had the GPU one after the other, so their turns are not paired
    apart: bool = False  # its sweep's cases did not fit in memory together, so took no shared turns
    gpu: GpuReading | None = None
    other_gpu_processes: int = 0
    compiling: Compiling | None = None
    written: tuple[str, ...] = ()  # files, in its throwaway layer
    deleted: tuple[str, ...] = ()
    ranks: int = 1
    tokens: float | None = None  # that `generate` makes in a step
    first_token: float | None = None  # the median seconds to it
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
    was_killed: bool = False  # by a signal that may have come from outside
    blames_isolation: IsolationBlame | None = None
    error_type: str = ""  # This is the class of the exception, where it has raised one.
    is_wrong_device: bool = False  # The program chooses another device than that of the case.


AgreementKind = Literal["agree", "differs", "wrong", "nan", "not comparable"]


@dataclass(frozen=True)
class OutputFigures:
    """These figures compare two builds' outputs. The counts cover all the checked steps."""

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
    precision: str = "float32"  # the lowest that either build computes in
    is_lossy: bool = False  # their settings ask for different ones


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
    notes: tuple[str, ...] = ()  # what is no fault, and may still matter
    figures: OutputFigures | None = None
    new_warnings: tuple[str, ...] = ()  # that the baseline does not give
    stage: Stage = "first steps"
    steps: int = 0  # over which a full run was compared
    is_unseen: bool = False  # it is not comparable for want of something that should be there
    detail: str = ""  # a traceback
    results: tuple[Result, ...] = ()  # If there are any, the judge derives `kind` from them.
    parting: Parting | None = None
    # Of what the old side of an upgrade has saved, the build has loaded these files. The program
    # never reads the checkpoints of the second list.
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
    steps: int  # or the tests that passed
    ending: Literal["end", "steps", "limit", "error"]  # "steps" are those of the user's --steps
    reason: str = ""  # of the error
    seconds: float = 0.0  # that its steps took
    allowed: float = 0.0  # seconds, for all the builds together
    progress: float | None = None  # the share of its loops that was done
    answered: int = 0  # A server's answers to this many requests were compared.
    is_loss: bool = False  # if not, the curve has the norm of what a step returned
    # Each has up to 300 points: a step, and the mean from the point before. NaN is null.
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
    sweep_agreements: tuple[Agreement, ...] = ()  # with the reference of each cell's sweep
    retried: tuple[Outcome, ...] = ()  # cells that were killed once, and taken again
    coverage: tuple[Coverage, ...] = ()
    notes: tuple[str, ...] = ()  # These say what else the round has measured.

    @property
    def timed_seconds(self) -> float:
        return sum(t.seconds for s in self.samples for t in s.all_turns if not t.is_warm_up)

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
    cases: tuple[str, ...]  # of the whole
    missing: tuple[int, ...] = ()  # this and the rest are set by a merge
    doubled: tuple[int, ...] = ()
    closings: tuple[int, ...] | None = None  # the rounds with which a shard's budget ended
    last_started: str | None = None  # the start of the latest of them


@dataclass(frozen=True)
class Upgrade:
    """This records what `upgrade` was asked.

    The run's first build is the old side, and its second is the new.
    """

    build: str  # Both sides are made from this one. It is empty where an environment decides.
    old_torch: str = ""
    new_torch: str = ""
    base: str | None = None  # the git ref that the old side is from
    to: tuple[str, ...] = ()  # as --to was given
    lock_only: bool = False
    changed: tuple[str, ...] = ()  # the packages beside torch that are asked for in another way
    files: tuple[str, ...] = ()  # those of the code that differ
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
    notes: tuple[str, ...] = ()  # of how the workloads' files and packages differ from the user's
    lost_rounds: tuple[int, ...] = ()  # whose files are damaged or gone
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
        stages = {found.stage for finished in self.rounds for found in finished.agreements}
        return 1 in self.lost_rounds and (self.is_merge or "first steps" not in stages)

    @property
    def is_merge(self) -> bool:
        return bool(self.shards and self.shards.closings is not None)

    @property
    def machine(self) -> str:
        gpus = {b.fingerprint.gpu.name for b in self.builds if b.fingerprint and b.fingerprint.gpu}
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
        found = [self.gpu_missing] if self.gpu_missing else []
        if any(is_on_gpu(case) for case in self.cases):
            stuck = [build for build in self.builds if build.gpu_problem]
            found += [f"{build.name} cannot use the GPU: {build.gpu_problem}" for build in stuck]
        return found

    @property
    def samples(self) -> list[Sample]:
        return [sample for finished in self.rounds for sample in finished.samples]

    @property
    def has_failure(self) -> bool:
        return any(outcome.kind != "skipped" for r in self.rounds for outcome in r.outcomes)
