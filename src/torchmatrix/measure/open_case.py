"""The workers that have one case open. One that fails is out, and the others go on."""

from collections.abc import Callable, Sequence

from torchmatrix.measure.worker import Worker, outcome_of, require_own_fault, require_second_step
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import Failure, Reply, Timed, Turn
from torchmatrix.model.run import Outcome


class GpuFullError(Exception):
    """The builds do not fit on the GPU together, which is no fault of the one that ran out."""


class OpenCase:
    def __init__(self, case: Case, workers: Sequence[Worker]) -> None:
        self.case = case
        self.workers = list(workers)
        self.is_shared = len(workers) > 1
        self.outcomes: list[Outcome] = []
        self.ended: dict[str, Failure] = {}  # by worker, the scripts that have come to their end
        self.before_closing: Callable[[Worker], object] = lambda _: None  # one that has failed

    @property
    def running(self) -> list[Worker]:
        return [worker for worker in self.workers if worker.name not in self.ended]

    def lap(self, request: Turn, doing: str = "a step") -> dict[str, Timed]:
        """A turn of each worker, but for those whose script ends in it."""

        def turn(worker: Worker) -> Timed | None:
            try:
                return worker.send(request, worker.time_limit(self.case))()
            except Failure as failure:
                if failure.ended_after is None:
                    raise
                require_second_step(failure)
                self.ended[worker.name] = failure
                return None

        replies = self.ask_each(doing, turn, only=self.running)
        return {name: reply for name, reply in replies.items() if reply}

    def ask_each(
        self, doing: str, ask: Callable[[Worker], Reply], *, only: Sequence[Worker] | None = None
    ) -> dict[str, Reply]:
        replies = {}
        for worker in list(self.workers if only is None else only):
            try:
                replies[worker.name] = ask(worker)
            except Failure as failure:
                if failure.out_of_gpu_memory and self.is_shared:
                    raise GpuFullError from None
                self.workers.remove(worker)
                require_own_fault(failure, self.case, self.workers)
                self.before_closing(worker)
                self.outcomes.append(outcome_of(failure, worker, self.case, doing))
        return replies
