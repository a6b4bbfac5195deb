"""Every message between the host and a worker. The host imports this file too, through a link.

A message is one line of JSON. A request is {"op": name, "limit": seconds, …its fields}. It gets one
reply: {"ok": the fields of its reply type}, or {"failed": the fields of a Failure}.
A case of several processes replies {"group": a Noun, "members": their replies by number}.
Only Pieces, which can add up to gigabytes, is no JSON. It is a line of "pieces:" and their sizes,
then their bytes, and then a newline.
harness/cpp/nets.cpp answers Turn, CheckStep and ReadPieces in the same way.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import re
import typing
from dataclasses import asdict, dataclass, field
from typing import Any, Dict, Generic, List, Literal, TypeVar

from .access import Network

Reply = TypeVar("Reply")
FailureKind = Literal["skipped", "error", "timeout", "crashed"]
Role = Literal["output", "gradient", "weight"]
# This says who has chosen to write a file. "scratch" files are temporary, or lie in a hidden folder
# outside the project.
Author = Literal["program", "library", "scratch"]
# Loaders give a few batches a pass. Later passes give one, or none if they feed the training.
Shortening = Literal["few epochs", "all epochs"]
# The old side's files take the place of a launch's own as it reads them back, or are there from its
# start, for it to resume from.
OldFiles = Literal["read back", "resumed"]
Seeds = Dict[str, List[float]]  # These are in their order, by who has chosen them.
Phase = Literal["data loading", "forward", "backward", "update", "the rest"]
Place = Literal["main", "loader", "child"]  # These are the kinds of process in a launch.
Noun = Literal["rank", "replica"]
# What becomes of a launch's writes under --writable. An altered program's results are junk, so they
# are held back. A launch that is altered only "if possible" stays as it is where they cannot be.
Writes = Literal["real", "held back", "held back if possible"]
# How sure it is that a launch failed because of the way in which we isolate it.
IsolationBlame = Literal["surely", "perhaps"]
_FAILED = b'{"failed"'
_PIECE = 1 << 20  # values
_PIECES_HEADER = re.compile(rb"pieces:((?: \d+)*)\n")
# This file of a snapshot lists the folders from which the project is imported.
IMPORT_PATHS = "imports.json"
SAMPLER = "py-spy"  # This program lies in the bundle.
PROGRAMS = "programs"  # This folder of a snapshot has the project's console scripts.
# A script's step is one of these two, "module NAME" or "function NAME".
OPTIMIZER, GENERATE = "optimizer", "generate"
IN_THREADS = " in threads"  # This ends the name of a step whose calls come from several threads.
STARTER = -1  # In a group's results, this stands for the script that has started the ranks.
OTHER_WRITER = "?"  # This begins the name of any thread that prints and takes no steps.
# What lies beyond these limits is "not compared".
MOST_TEXT_BYTES = 256 << 20  # This limits one text file, and what a program prints.
MOST_VALUES = 20_000_000  # This limits the values of one file, outside its arrays.


@dataclass
class Failure(Exception):
    """A Failure that is raised in a worker becomes the reply, and the host raises it again.

    A worker sends its texts whole. Only the host knows the secrets, and masks them before it cuts.
    """

    kind: FailureKind
    reason: str
    detail: str = ""
    out_of_gpu_memory: bool = False  # The host decides this. Other builds may have filled the card.
    is_wrong_device: bool = False  # The program chooses another device than that of its case.
    has_used_gpu: bool | None = None  # This is None if the program has not got as far as torch.
    # If a script has merely come to its end, this is the number of steps that it took.
    ended_after: int | None = None
    nanoseconds: int = 0  # This is how long the turn in which the script ended had lasted.
    after_steps: int = 0  # The program had finished this many steps, where that is known.
    was_killed: bool = False  # A signal that may have come from outside has ended it.
    hint: str = ""  # This is the fix, which the host adds to the reason.
    error_type: str = ""  # This is the class of the exception.
    causes: str = ""  # This has the type and message of each exception in the chain.
    is_machine_fault: bool = False  # No build is to blame, so the run stops.
    out_of_memory: bool = False  # The kernel killed a process of this launch's cgroup for memory.
    peak_memory: int = 0
    read_back: list[str] = field(default_factory=list)  # It had been given these old files.
    blames_isolation: IsolationBlame | None = None  # The host decides this.


def skipped(reason: str) -> Failure:
    """Return a failure which says that this build cannot do what the case asks."""
    return Failure("skipped", reason)


def wrong_device(reason: str) -> Failure:
    return Failure("skipped", reason, is_wrong_device=True)


def misuse(reason: str, detail: str = "") -> Failure:
    """Return the failure for a workload that breaks the rules in docs/workloads.md.

    A traceback would not help there.
    """
    return Failure("error", reason, detail)


def machine_fault(cause: str, fix: str) -> Failure:
    return Failure("error", cause, hint=fix, is_machine_fault=True)


class Request(Generic[Reply]):
    """A Request goes from the host to a worker. The type in brackets is that of the reply."""


@dataclass(frozen=True)
class Replies:
    """These are the replies of a case's processes, by number. The host merges them into one."""

    noun: Noun
    members: dict[int, Any]


@dataclass(frozen=True)
class Done:
    pass


# The supervisor answers the following requests itself.


@dataclass(frozen=True)
class Machine:
    cpu: str
    cores: int
    quota: float | None  # in cores
    memory: int
    available: int | None  # bytes of memory
    kernel: str
    governor: str | None


@dataclass(frozen=True)
class Identity:
    machine: Machine
    stamp: str  # This changes whenever the interpreter's packages do.


@dataclass(frozen=True)
class Identify(Request[Identity]):
    """Say where this worker runs, without importing torch."""


@dataclass(frozen=True)
class Installed:
    name: str  # This is normalised.
    version: str
    requires: tuple[str, ...]
    source: dict[str, Any]  # This is its direct_url.json, if it came from a path or a URL.
    is_conda: bool


@dataclass(frozen=True)
class Inventory:
    python: str
    packages: tuple[Installed, ...]
    cuda: str | None  # Its torch is built for this CUDA version.
    has_openblas: bool  # conda has installed that as the BLAS.
    can_isolate: bool  # A launch can be given a network of its own.


@dataclass(frozen=True)
class ListPackages(Request[Inventory]):
    """Say what is installed, without importing torch."""


@dataclass(frozen=True)
class Imported:
    seconds: float


@dataclass(frozen=True)
class Import(Request[Imported]):
    modules: list[str]
    timed: bool  # An import that is not timed may take a short cut.


@dataclass(frozen=True)
class Renew(Request[Done]):
    """Become a new process, with a new heap."""


@dataclass(frozen=True)
class Closed:
    """This lists the first few of the user's files that a case changed in its throwaway layers."""

    written: tuple[str, ...] = ()
    deleted: tuple[str, ...] = ()


@dataclass(frozen=True)
class Close(Request[Closed]):
    """End the child that holds the open case."""


@dataclass(frozen=True)
class Select(Request[Done]):
    """Send later requests to the child in this slot. The other slots' children stay frozen."""

    slot: int


@dataclass(frozen=True)
class ImportTimes:
    seconds: dict[str, float]  # These are by package, and within torch by its modules.


@dataclass(frozen=True)
class TimeImport(Request[ImportTimes]):
    pass


@dataclass(frozen=True)
class Counters:
    """These counters only grow, and count what has held the CPU back."""

    throttled: float
    stolen: float
    overheated: int


@dataclass(frozen=True)
class ReadCounters(Request[Counters]):
    pass


@dataclass(frozen=True)
class Neighbours:
    running: int  # This many threads on the machine want a core.


@dataclass(frozen=True)
class CountNeighbours(Request[Neighbours]):
    pass


# The following requests start a new child.


@dataclass(frozen=True)
class Gpu:
    name: str
    memory: int
    capability: str
    driver: str | None
    tf32_matmul: bool
    tf32_cudnn: bool


@dataclass(frozen=True)
class Fingerprint:
    """A Fingerprint says what is really inside a build.

    Runs store it, so a new field needs a default.
    """

    torch: str
    python: str
    commit: str | None = None
    blas: str | None = None
    blas_threading: str | None = None  # This is known only for OpenBLAS.
    openmp: tuple[str, ...] = ()
    allocator: str | None = None
    affinity: int | None = None  # It may run on this many cores.
    environment: dict[str, str] = field(default_factory=dict)  # These variables tune speed.
    onednn: str | None = None
    onednn_kernels: tuple[str, ...] = ()
    extension: str | None = None  # This is the version of Intel's extension, if it rewrote a model.
    isa: str | None = None
    threads: int | None = None
    cuda: str | None = None
    cudnn: str | None = None  # This is the version that is loaded.
    gpu: Gpu | None = None
    gpu_problem: str | None = None
    config: str = ""
    loaded: tuple[str, ...] = ()
    # This has the version of each domain library that imports.
    libraries: dict[str, str] = field(default_factory=dict)
    library_errors: dict[str, str] = field(default_factory=dict)
    packages: dict[str, str] = field(default_factory=dict)
    wheels: tuple[str, ...] = ()  # conda did not install these packages.
    direct: tuple[str, ...] = ()  # These wheels came from a path or a URL.
    requires: tuple[str, ...] = ()  # torch's metadata asks for these.
    magma: bool | None = None
    # These are loaded once cuBLAS and cuDNN have run.
    cuda_libraries: tuple[str, ...] | None = None
    foreign_libraries: tuple[str, ...] = ()  # LD_LIBRARY_PATH brought these of them in.


@dataclass(frozen=True)
class Probe(Request[Fingerprint]):
    extension: bool  # This says whether models go through Intel's extension.
    libraries: list[str]  # These domain libraries are to be imported.


@dataclass(frozen=True)
class Opened:
    work: dict[str, Any]  # This is what the workload says that a step does.
    tests: tuple[str, ...] = ()  # pytest has found these tests.
    peak_memory: int = 0
    import_seconds: float | None = None  # This is set if a script has imported torch itself.


@dataclass(frozen=True)
class Alteration:
    """An Alteration says how a launch differs from the unchanged program.

    A control has some of these fields set.
    """

    shortening: Shortening | None = None
    is_disturbed: bool = False  # Its clock runs fast, and it seems to use more memory.
    weight_nudge: float = 0.0  # Each weight is changed by up to this share, at the start.
    # Each value that a model returns outside training is changed by up to this share.
    output_nudge: float = 0.0
    has_common_draws: bool = False  # Its random operators give the same numbers in every build.
    seeds: Seeds = field(default_factory=dict)  # These replace the ones that it chooses.
    other_seeds: int = 0  # Each number but 0 gives it other random numbers throughout.
    old_files: OldFiles | None = None  # It is given the files that PutSaved has brought.


@dataclass(frozen=True)
class HttpRequest:
    line: int  # This is its line in the user's file.
    method: str
    path: str
    headers: dict[str, str]
    body: str | None  # This is in base64.


@dataclass(frozen=True)
class Open(Request[Opened]):
    """Set a case up."""

    module: str | None  # This is one of harness/workloads, or a kind of workload such as "loop".
    snapshot: str | None  # This is the copy of the user's files, in the bundle.
    folder: str  # The case starts in this folder of the snapshot.
    file: str | None  # This path is relative to that folder.
    params: dict[str, Any]
    options: dict[str, Any]
    shared: list[str]  # These modules are imported before the fork.
    checking: bool  # The case is opened to check its outputs, and is not timed.
    frontend: str
    extension: bool
    recording: bool = False  # The calls that its steps make are recorded.
    found_step: str | None = None  # Without it, a script finds its step in its first turn.
    cold: bool = False  # torch.compile is to find nothing in its cache.
    watches_tf32: bool = False  # Its checked steps note whether they compute in TF32.
    chooses_device: bool = False  # The script sees the GPU, and may leave it unused.
    is_users: bool = False  # It is the user's own code, so its writes go to a throwaway layer.
    writes: Writes = "real"
    network: Network = "none"  # This says which launches of the workload have one.
    has_network: bool = False  # This says whether this launch has one.
    # The entries of this second folder are linked into the folder that it starts in. The path is
    # relative to that one.
    beside: str | None = None
    is_followed: bool = False  # It keeps what the program computes, prints and writes.
    is_sampled: bool = False  # Its processes let the sampler read them.
    keeps_read_back: bool = False  # It keeps a copy of each file of its own that it reads back.
    requests: tuple[HttpRequest, ...] = ()  # These are for a server.
    time_limit: float = 0.0  # A server has these seconds to get ready, and for each answer.
    alteration: Alteration = Alteration()
    # A launch whose results are compared sets these two itself, as it enters its layer.
    record: str | None = None  # This is the folder of results/record.py.
    has_common_entropy: bool = False


# The child answers the following requests about its open case.


@dataclass(frozen=True)
class Compiling:
    """This records what torch.compile has done in one process so far."""

    is_cold: bool  # It found nothing in its cache.
    seconds: float
    graph_breaks: int
    recompiles: int
    is_autotuned: bool  # It chose kernels by timing them.


@dataclass(frozen=True)
class Timed:
    # This has the time of each step, or a single sum if the device works on after a step returns.
    nanoseconds: list[int]
    faults: int
    waited: float  # This is the most seconds that any one thread was ready to run and had no core.
    peak_memory: int
    peak_gpu_memory: int | None  # Tensors took this much in this turn.
    reserved_gpu_memory: int | None = None  # torch has taken this much from the card.
    own_memory: int | None = None  # This is the part of the peak that imports did not take.
    # This is the mean of the numbers that a script has printed, each inverted if more is better.
    figure: float | None = None
    compiling: Compiling | None = None
    is_nan: bool = False  # The latest loss or output is NaN. Only a followed case knows this.
    # This has the time of each step, where steps overlap.
    latencies: list[int] = field(default_factory=list)
    tokens: int = 0  # `generate` has made this many tokens.
    # Each call of `generate` took these nanoseconds to its first token.
    first_tokens: list[int] = field(default_factory=list)
    # Each answer of a server took these nanoseconds to its first byte.
    first_bytes: list[int] = field(default_factory=list)
    ranks: int = 1
    replicas: int = 1  # Each replica has taken all the steps.
    step: str | None = None  # This is what counts as a step of a script.
    modules_called: tuple[str, ...] = ()  # These could have been its step too.
    shareable: tuple[str, ...] = ()  # The supervisor may import these modules for later children.
    # A script runs ahead while its step is looked for. Later turns only report that many steps.
    steps_ahead: int = 0
    cpu_seconds: float = 0.0  # This is the sum over all its threads.
    paused: float = 0.0  # The clock was stopped for these seconds, while results were read.
    import_seconds: float = 0.0  # So far, its steps have spent these on torch's own imports.


@dataclass(frozen=True)
class Turn(Request[Timed]):
    steps: int
    synchronise_each: bool = False  # This gives a GPU step's latency, and not its throughput.


@dataclass(frozen=True)
class GpuReading:
    """This describes the card just after some untimed steps.

    A field is None where NVML does not give it.
    """

    free_memory: int
    total_memory: int
    clock: int | None = None  # This is the clock of the multiprocessors, in MHz.
    max_clock: int | None = None
    memory_clock: int | None = None
    watts: float | None = None
    watt_limit: float | None = None
    celsius: int | None = None
    throttled_by: tuple[str, ...] = ()
    processes: int | None = None  # This many compute on the card, ours among them.


@dataclass(frozen=True)
class ReadGpu(Request[GpuReading]):
    steps: int


@dataclass(frozen=True)
class Leaf:
    """A Leaf describes one array of a result.

    That is a tensor, a number, a list of numbers, or the bytes of a text.
    """

    name: str
    role: Role
    dtype: str
    stored: str  # This is the numpy dtype of its pieces.
    shape: tuple[int, ...]
    pieces: tuple[str, ...]  # This has a digest for each `piece_size` values, in row-major order.
    strides: tuple[int, ...] | None = None
    nans: int = 0
    # This is the norm of a gradient, or of a weight's change since the first step.
    norm: float = 0.0
    value: float | None = None  # This is set for a single number, such as a loss.


def piece_size(shape: tuple[int, ...]) -> int:
    """Return how many values go into each piece of an array of this shape.

    A piece has whole rows where they fit, so that each row's argmax is within one piece.
    """
    width = shape[-1] if shape else 1
    return _PIECE // width * width if 0 < width <= _PIECE else _PIECE


@dataclass(frozen=True)
class CheckedStep:
    leaves: tuple[Leaf, ...]
    unread: tuple[str, ...] = ()
    inner: tuple[str, ...] = ()  # These are objects of libraries, which each release lays out anew.
    # These samples of the inputs are taken before the first step.
    inputs: dict[str, tuple[float, ...]] = field(default_factory=dict)
    # The weights have, or the device allows, these precisions below float32.
    precisions: tuple[str, ...] = ()
    stream: str = ""  # This is a digest of where the random generators stand.
    seeds: Seeds = field(default_factory=dict)
    warnings: tuple[str, ...] = ()  # These are all the warnings so far.
    idle_optimizers: int = 0  # This many optimizers have not stepped yet.
    # A GradScaler had these scales, one for each backward pass.
    loss_scales: tuple[float, ...] = ()
    ran_tf32: bool = False  # This is known only with `watches_tf32`.


@dataclass(frozen=True)
class CheckStep(Request[CheckedStep]):
    """Run the next step, and keep its results until the one after."""

    last: bool
    nudge: float = 0.0  # Each weight and input is first changed by up to this share.
    loss_scale: float | None = None  # A GradScaler is to start from this scale.


@dataclass(frozen=True)
class Pieces:
    data: tuple[bytes, ...]


@dataclass(frozen=True)
class ReadPieces(Request[Pieces]):
    digests: list[str]


# The following messages serve a full run, a shortened run, or a control of either.


@dataclass(frozen=True)
class Sketch:
    """A Sketch sums up an array in a few numbers."""

    dtype: str
    shape: tuple[int, ...]
    digest: str
    norm: float
    not_finite: int  # This counts the NaNs and infinities, which the sums and the norm leave out.
    sample: list[float]  # These are evenly spread. A small array has all its values here.
    sums: list[float]  # This count sketch is about as far from another as their large arrays are.


@dataclass(frozen=True)
class Text:
    packed: str = ""  # This is UTF-8, compressed by zlib and encoded in base64.
    is_cut: bool = False


@dataclass(frozen=True)
class Printed:
    """This holds what a program has printed.

    Each line has its step or 0, the name of its writer, and its text, with tabs between them.
    """

    own: Text = Text()
    of_libraries: Text = Text()


@dataclass(frozen=True)
class WrittenFile:
    name: str
    digest: str
    author: Author = "program"


@dataclass(frozen=True)
class Content:
    """This is what a file holds, keyed by places such as `[model][fc.weight]`."""

    texts: dict[str, Text] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)  # Each is a scalar or a list of scalars.
    arrays: dict[str, Sketch] = field(default_factory=dict)
    settings: tuple[str, ...] = ()  # These places hold an object of a library.
    problem: str = ""  # This says why it cannot be read.


@dataclass(frozen=True)
class ModelCall:
    step: int
    mode: str  # This is "train", "eval" or "mixed".
    inputs: float  # This and the next are weighted sums of the values' sizes.
    outputs: float
    update: float  # The model's weights have moved this far since its call before.


@dataclass(frozen=True)
class Results:
    """Results hold what a program has given its user so far."""

    steps: int  # It has finished this many steps.
    # This has the loss of each backward pass, by step. If there is no backward pass, it has the
    # norm of what each step returned.
    curve: list[tuple[int, float]] = field(default_factory=list)
    # This has the rank of each point of the curve, if there are several ranks.
    curve_ranks: list[int] = field(default_factory=list)
    is_loss: bool = False
    has_scaler: bool = False
    # These are tokens or texts, by step.
    generated: list[tuple[int, str]] = field(default_factory=list)
    printed: Printed = Printed()
    files: tuple[WrittenFile, ...] = ()
    has_real_writes: bool = False  # What it has written under --writable is not among its files.
    calls: tuple[ModelCall, ...] = ()  # These are watched only where the draws are common.
    stream: str = ""  # This is a digest of where the random generators stand.
    seeds: Seeds = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    has_loader: bool = False
    progress: float | None = None  # This share of its loops is done, if they tell.
    answers: dict[str, Content] = field(default_factory=dict)  # A server has these, by route.
    answered: int = 0  # The answers cover this many requests.
    # It has read these files, its own or the old side's. A name comes once for each version.
    read_back: tuple[str, ...] = ()
    looked_for: tuple[str, ...] = ()  # It has looked for these paths in vain, or listed them.


@dataclass(frozen=True)
class ReadResults(Request[Results]):
    with_files: bool = True
    is_reader: bool = True  # In a group, one member reads what all have printed and written.
    files: dict[str, str] = field(default_factory=dict)  # The supervisor fills in their paths.


@dataclass(frozen=True)
class Files:
    contents: dict[str, Content]


@dataclass(frozen=True)
class ReadFiles(Request[Files]):
    names: list[str]
    with_files: bool = True
    files: dict[str, str] = field(default_factory=dict)  # The supervisor fills in their paths.


@dataclass(frozen=True)
class ReadSaved(Request[Pieces]):
    """Send a piece of a file that the launch has written. The supervisor answers this itself."""

    name: str
    version: int  # This counts the times that it was read back. 0 is the file as it is now.
    offset: int


@dataclass(frozen=True)
class PutSaved(Request[Done]):
    """Keep a piece of a saved file, for the later launches that are to have old files."""

    name: str
    version: int
    data: str  # This is in base64.
    is_first: bool  # All that was brought before is dropped.


# The following messages serve a pytest suite.


@dataclass(frozen=True)
class Tested:
    passed: tuple[str, ...]
    failed: dict[str, str]  # This has the error of each test that failed.
    tracebacks: dict[str, str]
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class RunTests(Request[Tested]):
    only: list[str]  # If this is empty, all tests run.


# The following messages serve a case that was opened with `recording`.


@dataclass(frozen=True)
class Event:
    """An Event is a call of a torch function, or that call's backward pass."""

    number: int  # This counts within its step and rank.
    name: str
    is_backward: bool
    module: str
    place: str  # file:line
    code: str  # This is the source of that line.
    is_tf32: bool = False
    rank: int | None = None  # This is set only where there are several ranks.


@dataclass(frozen=True)
class Recorded:
    events: tuple[Event, ...]


@dataclass(frozen=True)
class RecordStep(Request[Recorded]):
    """Run the next step, and keep each call's inputs and results until the one after."""


@dataclass(frozen=True)
class CallDetails:
    # These are its tensors, and then the gradients of `differentiated`. This is None if any of them
    # is not a dense tensor.
    inputs: tuple[Leaf, ...] | None
    devices: tuple[str, ...]
    requires_grad: tuple[bool, ...]
    differentiated: tuple[int, ...]  # In a backward pass, these of its results have a gradient.
    expression: str  # This is Python source, with x[0], x[1]… for its tensors.
    definitions: str  # The expression needs these definitions.
    autocast: tuple[str, ...]  # This has the device and the dtype, if autocast is on.


@dataclass(frozen=True)
class ReadCall(Request[CallDetails]):
    event: int
    rank: int | None = None


@dataclass(frozen=True)
class PutPiece(Request[Done]):
    digest: str
    data: str


@dataclass(frozen=True)
class Replayed:
    leaves: tuple[Leaf, ...]
    is_random: bool = False
    finite_difference_error: float | None = None  # This is set for a backward pass in float64.


@dataclass(frozen=True)
class Replay(Request[Replayed]):
    event: int
    # This lists the pieces of each input, which PutPiece has brought. With None, the call keeps its
    # own inputs.
    inputs: list[list[str]] | None
    in_float64: bool
    rank: int | None = None


# The following messages serve profiles.


@dataclass(frozen=True)
class Operator:
    name: str
    shapes: str
    inner: str  # This is the operator under it that took longest.
    seconds: float  # per step


@dataclass(frozen=True)
class Kernel:
    """This describes a GPU kernel or a copy. Its figures are per step."""

    name: str
    launches: float
    seconds: float


@dataclass(frozen=True)
class Profiled:
    seconds: float  # per step
    operators: tuple[Operator, ...]
    gpu_kernels: tuple[Kernel, ...] = ()
    gpu_seconds: float | None = None  # At least one kernel ran for these seconds of each step.
    # By rank, a collective was under way for these seconds of each step.
    communication: tuple[float, ...] = ()


@dataclass(frozen=True)
class ProfileTurn(Request[Profiled]):
    steps: int
    warm: int = 0  # This many steps run first, without the profiler.


@dataclass(frozen=True)
class Function:
    """This describes a Python function as the sampler has seen it."""

    place: Place
    package: str  # This is empty for the user's own code.
    file: str
    name: str
    share: float  # It was running, or waiting for what it had called, for this share of the time.
    depth: int  # It had this many frames above it.


@dataclass(frozen=True)
class Sampled:
    count: int  # The sampler has looked this many times.
    phases: dict[str, float]  # These shares of a step add up to 1.
    functions: tuple[Function, ...]


@dataclass(frozen=True)
class SampleTurn(Request[Sampled]):
    steps: int


@dataclass(frozen=True)
class Conditions:
    """A step runs under these conditions, whether we or the workload set them.

    The figures are per step.
    """

    kernels: tuple[str, ...]  # These are named as oneDNN and MKL report them.
    faults: float
    system_seconds: float
    threads: int
    onednn: bool
    flush_denormal: bool
    denormals: float  # This share of the weights and inputs is denormal.
    # These are the options that can be read back from torch.
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ReadConditions(Request[Conditions]):
    steps: int


def encode_request(request: Any, limit: float) -> bytes:
    return json.dumps({"op": type(request).__name__, "limit": limit, **asdict(request)}).encode()


def decode_request(line: bytes) -> tuple[Request[Any], float]:
    """Return the request in this line, and the seconds that it may take."""
    fields = json.loads(line)
    kinds = {kind.__name__: kind for kind in Request.__subclasses__()}
    kind, limit = kinds[fields.pop("op")], fields.pop("limit")
    if kind is Open:
        fields["alteration"] = Alteration(**fields["alteration"])
        fields["requests"] = tuple(HttpRequest(**http_fields) for http_fields in fields["requests"])
    return kind(**fields), limit


def encode_reply(reply: Any) -> bytes:
    if isinstance(reply, Failure):
        return json.dumps({"failed": asdict(reply)}).encode()
    if isinstance(reply, Pieces):
        sizes = "".join(f" {len(piece)}" for piece in reply.data)
        return b"".join((f"pieces:{sizes}\n".encode(), *reply.data))
    # This uses `vars`, since asdict would copy every step's time.
    return json.dumps({"ok": reply}, default=vars).encode()


def failure_in(reply: bytes | memoryview) -> Failure | None:
    """Return the failure that this reply holds, without decoding any other kind of reply."""
    is_failure = reply[: len(_FAILED)] == _FAILED
    return Failure(**json.loads(bytes(reply))["failed"]) if is_failure else None


def message_end(received: Any, size: int) -> int | None:
    """Return the position of the newline after the first message, within `size` bytes.

    Return None if it is yet to come.
    """
    header = _PIECES_HEADER.match(received, 0, size)
    start = header.end() + sum(map(int, header[1].split())) if header else 0
    end = received.find(b"\n", min(start, size), size)
    return None if end < 0 else end


def decode_reply(line: bytes, request: Request[Reply]) -> Reply | Replies | None:
    """Return the reply in this line, or raise the Failure that it holds.

    Return None for a line that is not a reply, such as an image's banner.
    """
    if header := _PIECES_HEADER.match(line):
        edges = list(itertools.accumulate([header.end(), *map(int, header[1].split())]))
        pieces: Any = [
            memoryview(line)[edges[index] : edges[index + 1]] for index in range(len(edges) - 1)
        ]
        return typing.cast(Reply, Pieces(tuple(pieces)))
    try:
        message = json.loads(line)
    except ValueError:
        return None
    if not isinstance(message, dict) or not message.keys() & {"ok", "failed", "group"}:
        return None
    return _decoded(message, request)


def _decoded(message: dict[str, Any], request: Request[Reply]) -> Reply | Replies:
    if "group" in message:
        members = {
            int(number): _decoded(member_reply, request)
            for number, member_reply in message["members"].items()
        }
        return Replies(message["group"], members)
    if "failed" in message:
        raise Failure(**message["failed"])
    [kind] = typing.get_args(vars(type(request))["__orig_bases__"][0])
    reply: Reply = from_json(kind, message["ok"])
    return reply


def from_json(kind: Any, value: Any) -> Any:
    """Convert parsed JSON to one of the types above.

    Only the host may call this, since Python 3.8 cannot evaluate their annotations.
    """
    if value is None:
        return None
    inner = typing.get_args(kind)
    if type(None) in inner:
        return from_json(inner[0], value)
    if dataclasses.is_dataclass(kind):
        hints = _type_hints(kind)
        return typing.cast(Any, kind)(
            **{name: from_json(hints[name], item) for name, item in value.items()}
        )
    if typing.get_origin(kind) is tuple:
        return tuple(from_json(inner[0], item) for item in value)
    if typing.get_origin(kind) is dict:  # JSON's keys are all text, so they are converted too.
        return {inner[0](key): from_json(inner[1], item) for key, item in value.items()}
    return value


_type_hints: Any = functools.lru_cache(maxsize=None)(typing.get_type_hints)
