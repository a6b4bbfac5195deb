"""The host's end of the protocol with one build's harness."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torchmatrix.measure.blame import stop_if_memory_was_shared, with_blame
from torchmatrix.measure.bundle import snapshot_of
from torchmatrix.measure.members import as_one
from torchmatrix.measure.messages import as_shown
from torchmatrix.model.cards import Card
from torchmatrix.model.case import Case, Workload
from torchmatrix.model.devices import CPU, GPU
from torchmatrix.model.engine import Pipe
from torchmatrix.model.errors import MachineError
from torchmatrix.model.options import Value
from torchmatrix.model.protocol import (
    IN_THREADS,
    Alteration,
    Close,
    Closed,
    Failure,
    Import,
    Imported,
    Open,
    Opened,
    ProfileTurn,
    ReadConditions,
    Renew,
    Reply,
    Request,
    Select,
    Timed,
    Turn,
    Writes,
    decode_reply,
    encode_request,
)
from torchmatrix.model.run import Outcome
from torchmatrix.project.snapshot import place_in_snapshot

IMPORT_LIMIT = 300.0
SETUP_LIMIT = 600.0
_UNALTERED = Alteration()
_COMPILER = "torch._dynamo"
_GRACE = 30.0  # The worker enforces each limit itself. These extra seconds are for one that cannot.
_CONDITION_PASSES = 6  # Reading the conditions runs the given steps this many times.


class WorkerLostError(Failure):
    """The worker itself, and not only the child that held a case, has ended or hangs."""


@dataclass(frozen=True)
class BuildKnowledge:
    """This holds what a command has learnt about one of the user's builds, and outlasts workers."""

    # By workload, this is what counts as a script's step.
    steps: dict[str, str] = field(default_factory=dict)
    # By workload, these are the modules that a supervisor can import once for all its children.
    shareable: dict[str, list[str]] = field(default_factory=dict)
    # By workload, these are the cores that its latest first call kept busy.
    start_up_cores: dict[str, float] = field(default_factory=dict)
    # These cases have had their one launch with a network.
    connected: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class WorkerSpec:
    """A spec says how to start a build's workers, and what they can do."""

    name: str
    start: Callable[[], Pipe]
    devices: tuple[str, ...] = (CPU,)
    frontend: str = "python"
    extension: bool = False
    gpu_problem: str | None = None
    # This is set if the worker cannot see the other processes on the card.
    card: Card | None = None
    # These apply unless a case sets them.
    options: Mapping[str, Value] = field(default_factory=dict)
    precision_env: tuple[str, ...] = ()  # its variables that ask a library for a lower precision
    cores: float = 1  # It may use this many cores.
    is_varied: bool = False  # We have changed its settings, as `tune` and `explain` do.
    is_old_side: bool = False  # The other builds must be able to load what it saves.
    # Both sides keep the files that they read back, so that it costs them the same time.
    keeps_read_back: bool = False
    known: BuildKnowledge = field(default_factory=BuildKnowledge)
    # By workload, this is the first step that any build has found. All the builds share it.
    first_steps: dict[str, str] = field(default_factory=dict)

    @property
    def has_gpu(self) -> bool:
        return GPU in self.devices and not self.gpu_problem


class Worker:
    def __init__(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self.name = spec.name
        self.launch: Open | None = None  # This is the latest launch.
        self.peak_memory = 0  # This is the last peak that the latest launch has reported.
        self._pipe: Pipe | None = None
        self._closed: list[Closed] = []  # the earlier launches of the open case
        self._slot_lock = threading.Lock()
        self._reopen: Callable[[], Callable[[], Opened]]

    @property
    def is_running(self) -> bool:
        return self._pipe is not None

    def restart(
        self, cases: Sequence[Case] | None = None, *, timed: bool = False
    ) -> Callable[[], Imported]:
        """Make a fresh process start importing torch, and return a function that waits for that.

        If `cases` are given, it imports torch only if their launches can share the import.
        """
        if self._pipe:
            try:
                self.ask(Renew(), _GRACE)
            except Failure:
                self.close()
        self._pipe = self._pipe or self.spec.start()
        modules = self._torch_modules if cases is None else self.shared_imports(cases)
        return self.send(
            Import([module for module in modules if module != _COMPILER], timed), IMPORT_LIMIT
        )

    def shared_imports(self, cases: Sequence[Case]) -> list[str]:
        """Return the modules that the supervisor imports once for all launches of these cases."""
        modules = []
        for workload in (case.workload for case in cases):
            if not workload.kind.is_script:
                modules += self._torch_modules
            elif "launcher" in workload.arguments:  # The user's own code runs only in its ranks.
                modules.append("torch")
            modules += self.spec.known.shareable.get(workload.name, [])
        # Importing the compiler may start CUDA, which no child of the supervisor could then use.
        has_gpu = self.spec.has_gpu
        return [name for name in dict.fromkeys(modules) if not (has_gpu and name == _COMPILER)]

    @property
    def _torch_modules(self) -> list[str]:
        return ["torch", "intel_extension_for_pytorch"] if self.spec.extension else ["torch"]

    def open(
        self,
        case: Case,
        *,
        checking: bool,
        recording: bool = False,
        cold: bool = False,
        watches_tf32: bool = False,
        is_altered: bool = False,
        is_full_run: bool = False,
        is_followed: bool = False,
        is_reference: bool = False,
        is_sampled: bool = False,
        alteration: Alteration = _UNALTERED,
        **options: Value,
    ) -> Callable[[], Opened]:
        """Make a fresh launch start setting a case up, and return a function that waits for that.

        `options` override the case's own, and so alter the program.
        """
        workload, known = case.workload, self.spec.known
        writes: Writes = "held back if possible" if checking or self.spec.is_varied else "real"
        if is_altered or recording or options or alteration != _UNALTERED:
            writes = "held back"

        def start(*, has_network: bool = workload.network == "all") -> Callable[[], Opened]:
            request = replace(
                self.plain_launch(case.with_options(options)),
                checking=checking,
                recording=recording,
                cold=cold,
                watches_tf32=watches_tf32,
                writes=writes,
                has_network=has_network,
                is_followed=is_followed,
                keeps_read_back=is_reference and self.spec.keeps_read_back,
                is_sampled=is_sampled,
                alteration=alteration,
            )
            return self._start(request, case)

        is_whole_program = is_full_run and (workload.kind.is_script or not workload.kind.is_timed)
        if workload.network == "once":
            # The cases of a sweep take their full runs together, so each needs the network.
            program = case.program
            cell = case.with_defaults(self.spec.options).name
            if is_whole_program and cell not in known.connected:
                known.connected.update((program, cell))
                return start(has_network=True)
            if program not in known.connected:
                known.connected.add(program)
                # Other workers of this build may need its downloads, so they must wait for it.
                return _then(_waited_for(self._first_step(case, has_network=True)), start)
        if checking and self._lacks_step(case):
            return _then(self._first_step(case, has_network=workload.network == "all"), start)
        return start()

    def plain_launch(self, case: Case) -> Open:
        workload, spec = case.workload, self.spec
        folder, file = _places(workload)
        # It chooses its own device, so it must see the GPU whatever its label is.
        if case.chooses_device and spec.has_gpu:
            case = case.with_options({"device": GPU})
        return Open(
            module=workload.module,
            snapshot=snapshot_of(workload),
            folder=folder,
            file=file,
            params={**case.params, **workload.arguments},
            options={**spec.options, **case.options},
            shared=self.shared_imports([case]),
            checking=False,
            frontend=spec.frontend,
            extension=spec.extension,
            found_step=spec.known.steps.get(workload.name),
            chooses_device=case.chooses_device,
            is_users=workload.root is not None,
            writes="held back if possible" if spec.is_varied else "real",
            network=workload.network,
            requests=workload.requests,
            time_limit=self.time_limit(case),
            beside=os.path.relpath(workload.beside, workload.start) if workload.beside else None,
        )

    def _start(self, request: Open, case: Case) -> Callable[[], Opened]:
        self.launch, self.peak_memory = request, 0
        self._reopen = partial(self._start, replace(request, cold=False), case)
        return self.send(request, max(SETUP_LIMIT, case.time_limit))

    def _first_step(self, case: Case, *, has_network: bool) -> Callable[[], None]:
        """Start a launch that takes one step: to find that step, or to download what it needs."""
        launch = self.plain_launch(case.with_options({"replicas": 1}))
        try:
            self._start(replace(launch, has_network=has_network), case)()
        except Failure as failure:
            return partial(_raise, failure)
        stepping = self.send(Turn(steps=1), self.time_limit(case))

        def wait() -> None:
            try:
                self.learn(case, stepping())
            except Failure as failure:
                raise replace(failure, ended_after=None) from None
            self.send(Close(), SETUP_LIMIT)()

        return wait

    def uses_gpu(self, case: Case) -> bool:
        """Start a script for one step, and return whether it takes the GPU or may yet do so."""
        launch = self.plain_launch(case.with_options({"replicas": 1}))
        has_network = case.workload.network == "all"
        try:
            self.restart([case])()
            self._start(replace(launch, writes="held back", has_network=has_network), case)()
            first_call = self.send(Turn(steps=1), self.time_limit(case))()
        except Failure as failure:  # The run itself will report it.
            return failure.ended_after is None or failure.has_used_gpu is not False
        self.learn(case, first_call)
        return bool(first_call.reserved_gpu_memory)

    def learn(self, case: Case, first_call: Timed) -> None:
        """Note what a launch's first call has shown, for the launches after it."""
        name, known = case.workload.name, self.spec.known
        known.shareable.setdefault(name, list(first_call.shareable))
        seconds = max(sum(first_call.nanoseconds) / 1e9 - first_call.waited, 1e-9)
        is_one_process = first_call.ranks == first_call.replicas == 1 and not first_call.compiling
        is_counted = (
            is_one_process and first_call.cpu_seconds and not case.workload.kind.is_whole_process
        )
        known.start_up_cores[name] = first_call.cpu_seconds / seconds if is_counted else math.inf
        if first_call.step and name not in known.steps:
            # Builds must be timed by the same step, unless this one's code has renamed the model.
            usual = self.spec.first_steps.setdefault(name, first_call.step)
            model = usual.partition(IN_THREADS)[0]
            is_renamed = model.startswith("module ") and model not in first_call.modules_called
            known.steps[name] = first_call.step if is_renamed else usual

    def _lacks_step(self, case: Case) -> bool:
        return case.workload.kind.is_script and case.workload.name not in self.spec.known.steps

    def time_limit(self, case: Case) -> float:
        """Return the seconds for one call, which depend on this build's own options too."""
        limit = case.with_defaults(self.spec.options).time_limit
        return max(limit, SETUP_LIMIT) if self._lacks_step(case) else limit

    def send(self, request: Request[Reply], limit: float) -> Callable[[], Reply]:
        """Send a request, and return a function that waits for the reply.

        This lets several workers work at once.
        """
        return partial(self._received, self._transmit(request, limit))

    def ask(self, request: Request[Reply], limit: float) -> Reply:
        try:
            return self.send(request, limit)()
        except Failure as failure:
            if failure.ended_after is None or not hasattr(request, "steps"):
                raise
            require_second_step(failure)
            reply: Reply = self._ask_a_new_start(request, limit, life=failure.ended_after)
            return reply

    def ask_slot(self, slot: int, request: Request[Reply], limit: float) -> Reply:
        with self._slot_lock:
            if not self.is_running:  # Another slot's request has found that the worker has ended.
                raise WorkerLostError("crashed", "the worker ended", was_killed=True)
            self._transmit(Select(slot), _GRACE)()
            return self._transmit(request, limit)()

    def last_words(self) -> str:
        """Return the end of what the worker and its launches have printed."""
        return self._pipe.last_words() if self._pipe else ""

    def _transmit(self, request: Request[Reply], limit: float) -> Callable[[], Reply]:
        assert self._pipe
        deadline = time.monotonic() + limit + _GRACE
        self._pipe.send(encode_request(request, limit) + b"\n")
        return partial(self._wait, request, deadline)

    def _received(self, wait: Callable[[], Reply]) -> Reply:
        try:
            reply = wait()
        except Failure as failure:
            if failure.is_machine_fault:
                raise MachineError(failure.reason, failure.hint) from None
            raise as_shown(with_blame(failure, self.launch, self.last_words())) from None
        if isinstance(reply, (Opened, Timed)):
            self.peak_memory = reply.peak_memory
        return reply

    def _ask_a_new_start(self, request: Any, limit: float, life: int) -> Any:
        """Restart a script that has ended, and send the request to the new launch.

        This is for profiles, and never for timing.
        """
        self._closed.append(self.send(Close(), SETUP_LIMIT)())
        self._reopen()()
        self.send(Turn(steps=1), limit)()
        passes = _CONDITION_PASSES if isinstance(request, ReadConditions) else 1
        request = replace(request, steps=min(request.steps, max((life - 1) // passes, 1)))
        if isinstance(request, ProfileTurn):
            request = replace(request, warm=0)
        return self.send(request, limit)()

    def close_case(self) -> Callable[[], Closed]:
        """End the case's child, and return a function that waits for what its launches wrote."""
        earlier, self._closed = self._closed, []
        last = self.send(Close(), SETUP_LIMIT)

        def all_launches() -> Closed:
            launches = [*earlier, last()]
            written = {path for closed in launches for path in closed.written}
            deleted = {path for closed in launches for path in closed.deleted}
            return Closed(tuple(sorted(written)), tuple(sorted(deleted)))

        return all_launches

    def close(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe:
            pipe.close()

    def _wait(self, request: Request[Reply], deadline: float) -> Reply:
        pipe = self._pipe
        assert pipe
        try:
            reply: Reply | None = None
            while reply is None:
                reply = as_one(decode_reply(pipe.receive(deadline - time.monotonic()), request))
            return reply
        except Failure as failure:
            if failure.kind == "crashed":
                failure.detail = failure.detail or pipe.last_words()
            raise
        except TimeoutError:
            lost = WorkerLostError("timeout", "the worker stopped answering", pipe.last_words())
        except EOFError:
            lost = WorkerLostError(
                "crashed", "the worker ended", pipe.last_words(), was_killed=True
            )
        self.close()
        raise lost


def require_second_step(ending: Failure) -> None:
    """Raise the ending as a failure if the script ended before its second step.

    Such a script cannot be timed by its steps. The failure's reason says what to do.
    """
    if (ending.ended_after or 0) < 2:
        raise replace(ending, ended_after=None)


def _then(
    first: Callable[[], None], start: Callable[[], Callable[[], Opened]]
) -> Callable[[], Opened]:
    def wait() -> Opened:
        first()
        return start()()

    return wait


def _waited_for(wait: Callable[[], None]) -> Callable[[], None]:
    """Wait now, and leave any failure to whoever asks for the outcome."""
    try:
        wait()
    except Failure as failure:
        return partial(_raise, failure)
    return lambda: None


def _raise(failure: Failure) -> None:
    raise failure


def _places(workload: Workload) -> tuple[str, str | None]:
    """Return the workload's start folder within its snapshot, and its file relative to that."""
    if not (workload.root and workload.start):
        return ".", None
    file = os.path.relpath(workload.file, workload.start) if workload.file else None
    return place_in_snapshot(workload.start, workload.root), file


def ask_all(
    workers: Sequence[Worker], send: Callable[[Worker], Callable[[], Reply]]
) -> dict[Worker, Reply]:
    """Ask all the workers at once, and return the replies of those that do not fail.

    Because they work at the same time, use this only for requests that are not timed.
    """
    pending = {worker: send(worker) for worker in workers if worker.is_running}
    replies = {}
    for worker, wait in pending.items():
        with suppress(Failure):
            replies[worker] = wait()
    return replies


def close_cases(workers: Sequence[Worker]) -> None:
    ask_all(workers, Worker.close_case)


def require_own_fault(failure: Failure, case: Case, others: Iterable[Worker]) -> None:
    """Raise a MachineError if the launches that were open beside this one made it fail."""
    # A whole process ends before the next one starts, so it shares no memory.
    if not case.workload.kind.is_whole_process:
        stop_if_memory_was_shared(failure, (worker.peak_memory for worker in others))


def outcome_of(failure: Failure, worker: Worker, case: Case, doing: str) -> Outcome:
    """Return the outcome to record for a failure, and end the child that has failed.

    Ending the child keeps it from holding memory while the others are timed.
    """
    close_cases([worker])
    reason = failure.reason
    if failure.kind == "timeout" and not isinstance(failure, WorkerLostError):
        reason = f"{doing} {reason}"
    elif failure.kind == "crashed":
        reason = f"{reason} during {doing}"
    if failure.after_steps > 1 and failure.ended_after is None:
        reason = f"{reason.rstrip('.')} (after {failure.after_steps:,} steps)"
    return Outcome(
        worker.name,
        case.name,
        failure.kind,
        reason,
        failure.detail,
        failure.was_killed,
        failure.blames_isolation,
        failure.error_type,
        failure.is_wrong_device,
    )
