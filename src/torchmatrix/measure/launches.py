"""Untimed launches of a whole program, for its results alone."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from torchmatrix.analysis.outputs.programs import Program
from torchmatrix.measure.followed import read_files
from torchmatrix.measure.saved_files import SavedFiles, saved_files_of
from torchmatrix.measure.worker import SETUP_LIMIT, Worker, close_cases
from torchmatrix.method.parameters import MOST_TURN_STEPS, TURN_GROWTH
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import Alteration, Content, Failure, ReadResults, Turn

_TURN_SECONDS = 1.0


@dataclass(frozen=True)
class Launches:
    case: Case
    workers: Sequence[Worker]
    # This has the files of all the launches, by digest.
    contents: dict[str, Content] = field(default_factory=dict)
    undisputed: set[str] = field(default_factory=set)  # Files with these digests are not read.
    saved: dict[str, SavedFiles | None] = field(default_factory=dict)  # These are by build.

    def worker(self, build: str) -> Worker:
        return next(worker for worker in self.workers if worker.name == build)

    def running_worker(self, build: str) -> Worker:
        worker = self.worker(build)
        if not worker.is_running:
            worker.restart([self.case])()
        return worker

    def run(
        self,
        build: str,
        alteration: Alteration,
        steps: float,
        seconds: float,
        *,
        is_reference: bool = False,
    ) -> Program:
        """Run the program in a build to its end or to either limit, and return its results.

        None of its writes reach the user's files. A stage's first run is its reference, and what
        that run saves on the old side goes to `saved`.
        """
        worker = self.running_worker(build)
        worker.open(
            self.case,
            checking=False,
            is_altered=True,
            is_followed=True,
            is_reference=is_reference,
            alteration=alteration,
        )()
        is_whole_process = self.case.workload.kind.is_whole_process
        has_ended = self._take_steps(worker, 1 if is_whole_process else steps, seconds)
        results = worker.ask(ReadResults(), SETUP_LIMIT)
        self.contents.update(read_files(worker, results, self.contents.keys() | self.undisputed))
        if is_reference:
            self.saved[build] = saved_files_of(worker, results)
        close_cases([worker])
        return Program(results, has_ended or is_whole_process)

    def _take_steps(self, worker: Worker, steps: float, seconds: float) -> bool:
        """Step the program up to either limit, and return whether it has ended.

        The seconds count from its first step.
        """
        taken, count, deadline = 0, 1, math.inf
        try:
            while taken < steps and (started := time.monotonic()) < deadline:
                worker.send(Turn(count), 2 * worker.time_limit(self.case))()
                deadline, taken = min(deadline, time.monotonic() + seconds), taken + count
                fitting = count * min(_TURN_SECONDS / (time.monotonic() - started), TURN_GROWTH)
                count = max(int(min(fitting, steps - taken, MOST_TURN_STEPS)), 1)
        except Failure as failure:
            if failure.ended_after is None:
                raise
            return True
        return False
