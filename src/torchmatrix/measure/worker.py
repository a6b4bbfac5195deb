"""The host's end of the protocol with one build's harness."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from torchmatrix.measure.bundle import bundle_folder
from torchmatrix.model.case import Case
from torchmatrix.model.engine import Pipe
from torchmatrix.model.options import Value
from torchmatrix.model.protocol import (
    Close,
    Failure,
    Import,
    Imported,
    Open,
    Opened,
    Renew,
    Reply,
    Request,
    decode_reply,
    encode_request,
)
from torchmatrix.model.run import Outcome

IMPORT_LIMIT = 300.0
SETUP_LIMIT = 600.0
_GRACE = 30.0  # the worker enforces each limit itself; this is for one that cannot


class WorkerLostError(Failure):
    """The worker itself, and not only the child that held a case, has ended or hangs."""


@dataclass(frozen=True)
class WorkerSpec:
    """How to start a build's workers, and what they can do."""

    name: str
    start: Callable[[], Pipe]
    devices: tuple[str, ...] = ("cpu",)
    frontend: str = "python"
    extension: bool = False
    gpu_problem: str | None = None
    options: Mapping[str, Value] = field(default_factory=dict)  # where a case leaves them open


class Worker:
    def __init__(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self.name = spec.name
        self._pipe: Pipe | None = None
        # By workload, the modules that its children import, and that can be imported once for all.
        self.shareable: dict[str, list[str]] = {}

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
        self, case: Case, *, checking: bool, recording: bool = False, **options: Value
    ) -> Callable[[], Opened]:
        """Starts a fresh child on setting a case up. Gives a function that waits for that."""
        workload, spec = case.workload, self.spec
        # Importing in the supervisor may start CUDA, which no child could then use.
        can_share = "cuda" not in spec.devices or spec.gpu_problem
        request = Open(
            module=workload.module,
            folder=bundle_folder(workload),
            file=workload.file.name if workload.file else None,
            params={**case.params, **workload.arguments},
            options={**spec.options, **case.options, **options},
            shared=self.shareable.get(workload.name, []) if can_share else [],
            checking=checking,
            frontend=spec.frontend,
            extension=spec.extension,
            recording=recording,
        )
        return self.send(request, max(SETUP_LIMIT, case.time_limit))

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
        return self.send(request, limit)()

    def close(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe:
            pipe.close()

    def _wait(self, request: Request[Reply], deadline: float) -> Reply:
        pipe = self._pipe
        assert pipe
        try:
            reply = None
            while reply is None:
                reply = decode_reply(pipe.receive(deadline - time.monotonic()), request)
            return reply
        except Failure as failure:
            if failure.kind == "crashed":
                failure.detail = failure.detail or pipe.last_words()
            raise
        except TimeoutError:
            lost = WorkerLostError("timeout", "the worker stopped answering", pipe.last_words())
        except EOFError:
            lost = WorkerLostError("crashed", "the worker ended", pipe.last_words())
        self.close()
        raise lost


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
    ask_all(workers, lambda worker: worker.send(Close(), SETUP_LIMIT))


def outcome_of(failure: Failure, worker: Worker, case: Case, doing: str) -> Outcome:
    """Also ends the failed child, so that it holds no memory while the others are timed."""
    close_cases([worker])
    reason = failure.reason
    if failure.kind == "timeout" and not isinstance(failure, WorkerLostError):
        reason = f"{doing} {reason}"
    elif failure.kind == "crashed":
        reason = f"{reason} during {doing}"
    return Outcome(worker.name, case.name, failure.kind, reason, failure.detail)
