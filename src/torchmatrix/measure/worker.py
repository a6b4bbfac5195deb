"""The host's end of the protocol with one build's harness."""

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torchmatrix.measure.bundle import snapshot_of
from torchmatrix.measure.members import as_one
from torchmatrix.measure.messages import as_shown
from torchmatrix.model.cards import Card
from torchmatrix.model.case import Case, Workload
from torchmatrix.model.devices import CPU, GPU
from torchmatrix.model.engine import Pipe
from torchmatrix.model.options import Value
from torchmatrix.model.protocol import (
    Close,
    Closed,
    Draws,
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
    Turn,
    decode_reply,
    encode_request,
)
from torchmatrix.model.run import Outcome
from torchmatrix.project.snapshot import place_in_snapshot

IMPORT_LIMIT = 300.0
SETUP_LIMIT = 600.0
_GRACE = 30.0  # the worker enforces each limit itself; this is for one that cannot
_CONDITION_PASSES = 6  # reading the conditions takes the steps that it is given this many times


class WorkerLostError(Failure):
    """The worker itself, and not only the child that held a case, has ended or hangs."""


@dataclass(frozen=True)
class WorkerSpec:
    """How to start a build's workers, and what they can do."""

    name: str
    start: Callable[[], Pipe]
    devices: tuple[str, ...] = (CPU,)
    frontend: str = "python"
    extension: bool = False
    gpu_problem: str | None = None
    card: Card | None = None  # where the worker cannot see the other processes on it
    options: Mapping[str, Value] = field(default_factory=dict)  # where a case leaves them open
    precision_env: tuple[str, ...] = ()  # its variables that ask a library for a lower precision
    # By workload, a script's step. All builds share this, so that all are timed by the same one.
    # With it, what the script imports that a supervisor may import for its children.
    scouted: dict[str, Opened] = field(default_factory=dict)


class Worker:
    def __init__(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self.name = spec.name
        self._pipe: Pipe | None = None
        # By workload, the modules that its children import, and that can be imported once for all.
        self.shareable: dict[str, list[str]] = {}
        self._closed: list[Closed] = []  # the earlier launches of the open case
        self._slot_lock = threading.Lock()
        self._reopen: Callable[[], Callable[[], Opened]] | None = None

    @property
    def is_running(self) -> bool:
        return self._pipe is not None

    def restart(self, *, timed: bool = False) -> Callable[[], Imported]:
        """Starts a fresh process on importing torch. Gives a function that waits for that."""
        if self._pipe:
            try:
                self.ask(Renew(), _GRACE)
            except Failure:
                self.close()
        self._pipe = self._pipe or self.spec.start()
        modules = ["torch"]
        if self.spec.extension:
            modules.append("intel_extension_for_pytorch")
        return self.send(Import(modules, timed), IMPORT_LIMIT)

    def open(
        self,
        case: Case,
        *,
        checking: bool,
        recording: bool = False,
        cold: bool = False,
        draws: Draws = "unwatched",
        keeps_nothing: bool = False,
        **options: Value,
    ) -> Callable[[], Opened]:
        """Starts a fresh child on setting a case up. Gives a function that waits for that."""
        workload, spec = case.workload, self.spec
        # Importing in the supervisor may start CUDA, which no child could then use.
        can_share = GPU not in spec.devices or spec.gpu_problem
        folder, file = _places(workload)
        scouted = spec.scouted.get(workload.name)
        shared = scouted.shareable if scouted else self.shareable.get(workload.name, [])
        request = Open(
            module=workload.module,
            snapshot=snapshot_of(workload),
            folder=folder,
            file=file,
            params={**case.params, **workload.arguments},
            options={**spec.options, **case.options, **options},
            shared=list(shared) if can_share else [],
            checking=checking,
            frontend=spec.frontend,
            extension=spec.extension,
            recording=recording,
            found_step=scouted.work["step"] if scouted else None,
            cold=cold,
            draws=draws,
            keeps_nothing=keeps_nothing,
            is_users=workload.root is not None,
            beside=os.path.relpath(workload.beside, workload.start) if workload.beside else None,
        )
        again = partial(
            self.open,
            case,
            checking=checking,
            recording=recording,
            cold=cold,
            draws=draws,
            keeps_nothing=keeps_nothing,
            **options,
        )
        self._reopen = partial(again, cold=False)
        limit = max(SETUP_LIMIT, case.time_limit)
        if workload.module != "loop" or request.found_step:
            return self.send(request, limit)
        scouting = self.send(replace(request, checking=False, recording=False), limit)
        return partial(self._open_after, scouting, workload, again)

    def _open_after(
        self,
        scouting: Callable[[], Opened],
        workload: Workload,
        reopen: Callable[[], Callable[[], Opened]],
    ) -> Opened:
        """A script is first run to find its step."""
        self.spec.scouted.setdefault(workload.name, scouting())
        return reopen()()

    def time_limit(self, case: Case) -> float:
        """Seconds for one call, which depend on this build's own options too."""
        return case.with_defaults(self.spec.options).time_limit

    def send(self, request: Request[Reply], limit: float) -> Callable[[], Reply]:
        """Gives a function that waits for the reply, so that several workers can work at once."""
        assert self._pipe
        deadline = time.monotonic() + limit + _GRACE
        self._pipe.send(encode_request(request, limit) + b"\n")
        return partial(self._wait, request, deadline)

    def ask(self, request: Request[Reply], limit: float) -> Reply:
        try:
            return self.send(request, limit)()
        except Failure as failure:
            if failure.ended_after is None or not hasattr(request, "steps"):
                raise
            reply: Reply = self._ask_a_new_start(request, limit, life=failure.ended_after)
            return reply

    def ask_slot(self, slot: int, request: Request[Reply], limit: float) -> Reply:
        with self._slot_lock:
            if not self.is_running:  # another slot's request has found that out
                raise WorkerLostError("crashed", "the worker ended", was_killed=True)
            self.send(Select(slot), _GRACE)()
            return self.send(request, limit)()

    def _ask_a_new_start(self, request: Any, limit: float, life: int) -> Any:
        """Starts a script that has ended again. This is for profiles, and never for timing."""
        assert self._reopen
        require_second_step(life)
        self._closed.append(self.send(Close(), SETUP_LIMIT)())
        self._reopen()()
        self.send(Turn(steps=1), limit)()
        passes = _CONDITION_PASSES if isinstance(request, ReadConditions) else 1
        request = replace(request, steps=min(request.steps, max((life - 1) // passes, 1)))
        if isinstance(request, ProfileTurn):
            request = replace(request, warm=0)
        return self.send(request, limit)()

    def close_case(self) -> Callable[[], Closed]:
        """Ends its child. Gives a function that waits for what the case's launches wrote."""
        earlier, self._closed = self._closed, []
        last = self.send(Close(), SETUP_LIMIT)

        def all_launches() -> Closed:
            launches = [*earlier, last()]
            written = {path for each in launches for path in each.written}
            deleted = {path for each in launches for path in each.deleted}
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
            raise as_shown(failure) from None
        except TimeoutError:
            lost = WorkerLostError("timeout", "the worker stopped answering", pipe.last_words())
        except EOFError:
            lost = WorkerLostError(
                "crashed", "the worker ended", pipe.last_words(), was_killed=True
            )
        self.close()
        raise as_shown(lost)


def require_second_step(life: int) -> None:
    if life < 2:
        raise Failure(
            "error",
            "the script ends before its second step; make it run for longer, "
            'name another "step", or time it whole with script:',
        )


def _places(workload: Workload) -> tuple[str, str | None]:
    """The folder that it starts in, within its snapshot, and its file from there."""
    if not (workload.root and workload.start):
        return ".", None
    file = os.path.relpath(workload.file, workload.start) if workload.file else None
    return place_in_snapshot(workload.start, workload.root), file


def ask_all(
    workers: Sequence[Worker], send: Callable[[Worker], Callable[[], Reply]]
) -> dict[Worker, Reply]:
    """All at once, so only for requests that are not timed. A worker that fails is left out."""
    pending = {worker: send(worker) for worker in workers if worker.is_running}
    replies = {}
    for worker, wait in pending.items():
        with suppress(Failure):
            replies[worker] = wait()
    return replies


def close_cases(workers: Sequence[Worker]) -> None:
    ask_all(workers, Worker.close_case)


def outcome_of(failure: Failure, worker: Worker, case: Case, doing: str) -> Outcome:
    """Also ends the failed child, so that it holds no memory while the others are timed."""
    close_cases([worker])
    reason = failure.reason
    if failure.kind == "timeout" and not isinstance(failure, WorkerLostError):
        reason = f"{doing} {reason}"
    elif failure.kind == "crashed":
        reason = f"{reason} during {doing}"
    if failure.after_steps > 1 and failure.ended_after is None:
        reason = f"{reason.rstrip('.')} (after {failure.after_steps:,} steps)"
    return Outcome(worker.name, case.name, failure.kind, reason, failure.detail, failure.was_killed)
