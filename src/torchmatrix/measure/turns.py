"""One case in one round: every build takes short turns, so that drift hits them all alike."""

import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from torchmatrix.measure.worker import SETUP_LIMIT, Worker, outcome_of
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import (
    Close,
    CountNeighbours,
    Failure,
    GpuReading,
    ReadGpu,
    Reply,
    Timed,
    Turn,
)
from torchmatrix.model.run import Outcome, Plan, Sample, Work

_MOST_STEPS = 200_000
_PREEMPTED = 0.1  # of a turn, that some thread spent waiting for a core
_LEAST_FREE = 0.05  # of a GPU's memory. With less, cuDNN settles for slower kernels in some builds.
_CALM_WAIT = 2.0  # seconds of crowded turns to take again: about what a round's start costs

Lap = dict[str, Timed]  # one turn of each build


@dataclass
class _Tally:
    work: Work
    first_call: float = 0.0
    turns: list[Timed] = field(default_factory=list)
    peaks: list[int] = field(default_factory=list)  # of memory, in dropped turns too
    latencies: Counter[int] = field(default_factory=Counter)
    gpu: GpuReading | None = None


class GpuFullError(Exception):
    """The builds do not fit on the GPU together, which is no fault of the one that ran out."""


class Turns:
    def __init__(
        self, case: Case, workers: Sequence[Worker], plan: Plan, shuffler: random.Random, steps: int
    ) -> None:
        self._case, self._plan, self._shuffler = case, plan, shuffler
        self._workers = list(workers)
        self._tallies: dict[str, _Tally] = {}
        # The same in every build, so that a net in training is in the same state in each.
        self.steps = steps
        self.outcomes: list[Outcome] = []
        self.phases: dict[str, float] = {}
        self.crowded_seconds = 0.0
        self.found_calm = False
        self.reserved_gpu_memory = 0  # the most of any one build
        self._is_shared = len(workers) > 1

    def take(self, *, wait_for_calm: bool = True) -> list[Sample]:
        """Raises GpuFullError. The caller must then close the cases."""
        started = time.monotonic()
        self._set_up()
        set_up = time.monotonic()
        for name, turn in self._lap("the first call", Turn(steps=1)).items():
            self._tallies[name].first_call = turn.seconds
        step_seconds = self._warm_up()
        self.phases = {"setup": set_up - started, "warm-up": time.monotonic() - set_up}

        # After a thaw the caches are cold and the threads asleep. A long step does not notice.
        warm = max(1, self.steps // 10) if step_seconds < self._plan.turn_seconds else 0
        request = Turn(self.steps, warm)
        retake_seconds = _CALM_WAIT if wait_for_calm else 0
        laps = self._timed_laps(request, self._turn_count(step_seconds), retake_seconds)
        for lap in laps:
            for name, turn in lap.items():
                self._tallies[name].turns.append(turn)
                self.reserved_gpu_memory = max(
                    self.reserved_gpu_memory, turn.reserved_gpu_memory or 0
                )
        if self._case.device == "cuda":  # those turns saw only when each step was launched
            laps = [self._lap("a step", replace(request, synchronise_each=True))]
            self._read_gpu()
        for lap in laps:
            for name, turn in lap.items():
                self._tallies[name].latencies.update(turn.latencies)
        self._ask_each("its end", lambda worker: worker.ask(Close(), SETUP_LIMIT))
        return [self._sample(worker.name) for worker in self._workers]

    def _set_up(self) -> None:
        self._shuffler.shuffle(self._workers)
        pending = {worker: worker.open(self._case, checking=False) for worker in self._workers}
        # Every reply is read before any is judged, so that none is left in a pipe.
        replies = {worker: _reply_or_failure(wait) for worker, wait in pending.items()}
        opened = self._ask_each("setup", lambda worker: _unless_failed(replies[worker]))
        for worker in self._workers:
            reply = opened[worker.name]
            worker.shareable.setdefault(self._case.workload.name, list(reply.shareable))
            self._tallies[worker.name] = _Tally(Work(**reply.work))

    def _read_gpu(self) -> None:
        def read(worker: Worker) -> GpuReading | None:
            if worker.spec.frontend != "python":
                return None
            return worker.ask(ReadGpu(self.steps), worker.time_limit(self._case))

        for name, reading in self._ask_each("a step", read).items():
            self._tallies[name].gpu = reading
            is_full = reading and reading.free_memory < _LEAST_FREE * reading.total_memory
            if is_full and self._is_shared:
                raise GpuFullError

    def _timed_laps(self, request: Turn, count: int, retake_seconds: float) -> list[Lap]:
        """Laps that another program crowded are taken again. They count only if none was calm."""
        calm: list[Lap] = []
        crowded: list[Lap] = []
        while self._workers and len(calm) < count:
            if len(calm) + len(crowded) >= count and self.crowded_seconds >= retake_seconds:
                break
            started, pair = time.monotonic(), []
            self._shuffler.shuffle(self._workers)
            for _ in range(min(count, 2)):
                pair.append(self._lap("a step", request))
                self._workers.reverse()  # an order and its reverse cancel a steady drift
                for name, turn in pair[-1].items():
                    self._tallies[name].peaks.append(turn.peak_memory)
            if self._is_crowded(pair):
                crowded += pair
                self.crowded_seconds += time.monotonic() - started
            else:
                calm += pair
        self.found_calm = bool(calm)
        self.phases["dropped turns"] = self.crowded_seconds if calm else 0
        return calm or crowded

    def _is_crowded(self, laps: Sequence[Lap]) -> bool:
        """True if another program took the cores.

        It ignores which build was faster, so a retake cannot bias the result.
        """
        if not any(all(map(self._waited_for_a_core, lap.values())) for lap in laps):
            return False
        # Builds also wait for their own threads. All are frozen now, so what runs is not theirs.
        replies = self._ask_each("a step", lambda w: w.ask(CountNeighbours(), 10), first_only=True)
        return any(reply.running for reply in replies.values())

    def _waited_for_a_core(self, turn: Timed) -> bool:
        return turn.waited > _PREEMPTED * turn.seconds * self.steps

    def _warm_up(self) -> float:
        """Runs untimed turns until they are about the planned length. Gives a step's time."""
        typical, turn_seconds = 0.0, self._plan.turn_seconds
        for attempt in range(5):
            times = [turn.seconds for turn in self._lap("a step", Turn(self.steps)).values()]
            if not times:
                break
            typical, tried = statistics.geometric_mean(times), self.steps
            longest = min(10 * turn_seconds / max(times), _MOST_STEPS)
            self.steps = max(1, round(min(turn_seconds / typical, longest)))
            if self.steps <= 2 * tried and (attempt or typical > turn_seconds):
                break
        return typical

    def _turn_count(self, step_seconds: float) -> int:
        """Long steps get fewer turns, in pairs, and very long ones a single turn."""
        plan = self._plan
        if step_seconds > 100 * plan.turn_seconds:
            return 1
        pairs = round(plan.turns * plan.turn_seconds / max(step_seconds, plan.turn_seconds) * 0.75)
        return min(plan.turns, 2 * max(1, pairs))

    def _lap(self, doing: str, request: Turn) -> Lap:
        return self._ask_each(doing, lambda w: w.ask(request, w.time_limit(self._case)))

    def _ask_each(
        self, doing: str, ask: Callable[[Worker], Reply], *, first_only: bool = False
    ) -> dict[str, Reply]:
        """Asks each worker in turn. One that fails is out, and the others go on."""
        replies = {}
        for worker in self._workers[:1] if first_only else list(self._workers):
            try:
                replies[worker.name] = ask(worker)
            except Failure as failure:
                if failure.out_of_gpu_memory and self._is_shared:
                    raise GpuFullError from None
                self._workers.remove(worker)
                self.outcomes.append(outcome_of(failure, worker, self._case, doing))
        return replies

    def _sample(self, name: str) -> Sample:
        tally = self._tallies[name]
        peaks, half = tally.peaks, len(tally.peaks) // 2
        on_gpu = (tally.gpu.processes or 0) if tally.gpu else 0
        growth_per_turn = (peaks[-1] - peaks[-1 - half]) / max(half, 1)
        return Sample(
            build=name,
            case=self._case.name,
            turns=tuple(float(f"{turn.seconds:.6g}") for turn in tally.turns),
            steps=self.steps,
            first_call=tally.first_call,
            faults=round(statistics.fmean(turn.faults for turn in tally.turns), 2),
            peak_memory=peaks[-1],
            peak_gpu_memory=max(turn.peak_gpu_memory or 0 for turn in tally.turns) or None,
            latencies=dict(sorted(tally.latencies.items())),
            work=tally.work,
            growth=round(growth_per_turn * (len(tally.turns) // 2)),
            gpu=tally.gpu,
            other_gpu_processes=max(on_gpu - len(self._workers), 0),
        )


def _reply_or_failure(wait: Callable[[], Reply]) -> Reply | Failure:
    try:
        return wait()
    except Failure as failure:
        return failure


def _unless_failed(reply: Reply | Failure) -> Reply:
    if isinstance(reply, Failure):
        raise reply
    return reply
