"""The workers of a run: which of them can run a case, and when each must import torch anew."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from torchmatrix.measure.history import History
from torchmatrix.measure.turn_groups import TurnGroup, turn_group_of
from torchmatrix.measure.worker import Worker, WorkerSpec, outcome_of
from torchmatrix.model.case import Case
from torchmatrix.model.devices import is_on_gpu
from torchmatrix.model.protocol import Failure
from torchmatrix.model.run import Outcome


class Pool:
    def __init__(self, specs: Sequence[WorkerSpec], history: History) -> None:
        self.workers = [Worker(spec) for spec in specs]
        self._history = history
        self._spent: set[Worker] = set()  # A round has been timed on the import that these hold.

    def runs(self, worker: Worker, case: Case) -> bool:
        has_failed = (worker.name, case.name) in self._history.outcomes
        return case.device in worker.spec.devices and not has_failed

    def ready_for(self, group: Sequence[Worker], case: Case) -> list[Worker]:
        """Return the workers that can run a case, and start any that an earlier case took down."""
        lost = [worker for worker in group if self.runs(worker, case) and not worker.is_running]
        self._restart(lost, [case])
        return [worker for worker in group if self.runs(worker, case)]

    def turn_group(self, cases: Sequence[Case], group: Sequence[Worker]) -> TurnGroup:
        cells = [(worker, case) for case in cases for worker in self.ready_for(group, case)]
        return turn_group_of(cells, cases[0])

    def begin_round(
        self, group: Sequence[Worker], cases: Sequence[Case], *, times_imports: bool
    ) -> dict[str, float]:
        """Restart the workers that need it, so that no two rounds are timed on the same import.

        Each import brings its own luck. Return the seconds that the imports took, if they were
        timed.
        """
        self.keep_only(group)
        stale = [worker for worker in group if worker in self._spent or not worker.is_running]
        imports = self._restart(stale, cases, times_imports=times_imports)
        self._spent |= {worker for worker in group if worker.shared_imports(cases)}
        return imports if times_imports else {}

    def keep_only(self, group: Collection[Worker]) -> None:
        for worker in self.workers:
            if worker not in group:
                worker.close()

    def drop(self, builds: Collection[str]) -> None:
        self.keep_only([worker for worker in self.workers if worker.name not in builds])
        self.workers = [worker for worker in self.workers if worker.name not in builds]

    def skip_without_gpu(self, cases: Sequence[Case]) -> None:
        self._history.add_outcomes(
            [
                Outcome(worker.name, case.name, "skipped", worker.spec.gpu_problem)
                for worker in self.workers
                for case in cases
                if worker.spec.gpu_problem and is_on_gpu(case) and self.runs(worker, case)
            ]
        )

    def skip_without_cpu(self, cases: Sequence[Case], timed: Collection[str]) -> None:
        """Turn the failures of a CPU case into skips if its program is one for a GPU.

        It must have failed in every build. A script may say why in its own words, so it is enough
        that it has run on the GPU.
        """
        if not any(worker.spec.has_gpu for worker in self.workers):
            return
        run_on_gpu = {case.program for case in cases if is_on_gpu(case) and case.name in timed}
        for case in (case for case in cases if not is_on_gpu(case)):
            outcomes = [
                self._history.outcomes.get((worker.name, case.name)) for worker in self.workers
            ]
            failures = [outcome for outcome in outcomes if outcome and outcome.kind != "timeout"]
            if len(failures) < len(outcomes):
                continue
            is_program = case.workload.kind.is_script or not case.workload.kind.has_steps
            asks_for_gpu = all(failure.is_wrong_device for failure in failures)
            if asks_for_gpu or (is_program and case.program in run_on_gpu):
                skips = (
                    replace(failure, kind="skipped", is_wrong_device=True) for failure in failures
                )
                self._history.add_outcomes(skips)

    def _restart(
        self, workers: Sequence[Worker], cases: Sequence[Case], *, times_imports: bool = False
    ) -> dict[str, float]:
        """Restart all the workers at once, and return the seconds of those that import torch."""
        imports = {}
        self._spent -= set(workers)
        pending = {worker: worker.restart(cases, timed=times_imports) for worker in workers}
        for worker, wait in pending.items():
            try:
                seconds = wait().seconds
            except Failure as failure:
                lost = [case for case in cases if self.runs(worker, case)]
                outcomes = [outcome_of(failure, worker, case, "import") for case in lost]
                if self._history.grants_retry(outcomes):
                    self._restart([worker], cases)
                else:
                    self._history.add_outcomes(outcomes)
            else:
                if worker.shared_imports(cases):
                    imports[worker.name] = round(seconds, 4)
        return imports
