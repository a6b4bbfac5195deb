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
        # This is called with a worker that has failed, before its case is closed.
        self.before_closing: Callable[[Worker], object] = lambda _: None

    @property
    def running(self) -> list[Worker]:
        return [worker for worker in self.workers if worker.name not in self.ended]

    @property
    def is_stepless(self) -> bool:
        """Return whether this is a script that has ended before its second step in every build."""
        is_in_all = bool(self.workers) and len(self._without_steps()) == len(self.workers)
        return is_in_all and self.case.workload.may_be_timed_whole

    def lap(self, request: Turn, doing: str = "a step", *, at_once: int = 1) -> dict[str, Timed]:
        """Give each worker a turn, and return the replies of those whose script has not ended.

        Several workers may take a turn `at_once` only if it is not timed.
        """
        waiting: dict[Worker, Callable[[], Timed]] = {}

        def turn(worker: Worker) -> Timed | None:
            try:
                return waiting.pop(worker)()
            except Failure as failure:
                if failure.ended_after is None:
                    raise
                self.ended[worker.name] = failure
                return None

        replies: dict[str, Timed | None] = {}
        running = self.running
        for start in range(0, len(running), at_once):
            batch = running[start : start + at_once]
            waiting |= {
                worker: worker.send(request, worker.time_limit(self.case)) for worker in batch
            }
            replies |= self.ask_each(doing, turn, only=batch)
        if not self.is_stepless:
            self.ask_each(doing, self._refuse, only=self._without_steps())
        return {name: reply for name, reply in replies.items() if reply}

    def _without_steps(self) -> list[Worker]:
        ended = [worker for worker in self.workers if worker.name in self.ended]
        return [worker for worker in ended if (self.ended[worker.name].ended_after or 0) < 2]

    def _refuse(self, worker: Worker) -> None:
        require_second_step(self.ended.pop(worker.name))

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
