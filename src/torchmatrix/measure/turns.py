"""One fork of a case: every build takes short turns, so that drift hits them all alike."""

import math
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from torchmatrix.measure.messages import shown_paths
from torchmatrix.measure.open_case import GpuFullError, OpenCase
from torchmatrix.measure.worker import Worker
from torchmatrix.method.parameters import MOST_BATCHES
from torchmatrix.method.task import NextLap, Task, must_end, next_laps
from torchmatrix.method.turns import Lap, crowded, has_waited
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import (
    Closed,
    CountNeighbours,
    Failure,
    GpuReading,
    ReadGpu,
    Reply,
    Timed,
    Turn,
)
from torchmatrix.model.run import LATENCY_BIN, Outcome, Sample, TurnRecord, Work

_LEAST_FREE = 0.05  # of a GPU's memory. With less, cuDNN settles for slower kernels in some builds.


class Turns:
    """Call `begin`, then `take`. Each may raise GpuFullError."""

    def __init__(self, case: Case, workers: Sequence[Worker], shuffler: random.Random) -> None:
        self._case, self._shuffler = case, shuffler
        self._opened = OpenCase(case, workers)
        self._started = time.monotonic()
        self._work: dict[str, Work] = {}
        self._first_calls: dict[str, Timed] = {}
        self._replies: dict[str, list[Timed]] = defaultdict(list)
        self._turns: dict[str, list[TurnRecord]] = defaultdict(list)
        self._laps: list[Lap] = []
        self._life: int | None = None
        self._failures: dict[str, str] = {}  # by worker, where all failed at one step
        self.setup_seconds = 0.0

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for outcome in self._opened.outcomes if outcome.build not in self._failures]

    @property
    def reserved_gpu_memory(self) -> int:
        """The most of any one build."""
        replies = (reply for own in self._replies.values() for reply in own)
        return max((reply.reserved_gpu_memory or 0 for reply in replies), default=0)

    @property
    def crowded_seconds(self) -> float:
        laps = zip(self._laps, crowded(self._laps), strict=True)
        return sum(turn.seconds for lap, is_crowded in laps if is_crowded for turn in lap)

    def begin(self, cold: Collection[str] = ()) -> None:
        """In the `cold` builds, torch.compile finds nothing in its cache."""
        opened = self._opened
        self._shuffler.shuffle(opened.workers)
        pending = {
            w: w.open(self._case, checking=False, cold=w.name in cold) for w in opened.workers
        }
        # Every reply is read before any is judged, so that none is left in a pipe.
        replies = {worker: _reply_or_failure(wait) for worker, wait in pending.items()}
        set_up = opened.ask_each("setup", lambda worker: _unless_failed(replies[worker]))
        for worker in opened.workers:
            reply = set_up[worker.name]
            worker.shareable.setdefault(self._case.workload.name, list(reply.shareable))
            self._work[worker.name] = Work(**reply.work)
        self._first_calls = opened.lap(Turn(steps=1), "the first call")
        self.setup_seconds = time.monotonic() - self._started

    def take(self, task: Task) -> list[Sample]:
        opened = self._opened
        for planned in next_laps(task, self._laps, self._shuffler):
            if not (opened.workers and self._lap(planned, task.seen)):
                break
            if must_end(task, self._laps):
                self._life = self._laps[-1][0].last
                break
        latencies, readings = self._timed_replies(), {}
        if self._case.device == "cuda" and self._laps:  # those turns saw no single step end
            steps = self._laps[-1][0].steps
            replies = {} if self._life else opened.lap(Turn(steps, synchronise_each=True))
            latencies = {name: [reply] for name, reply in replies.items()}
            readings = self._read_gpu(steps)
        closed = opened.ask_each("its end", lambda worker: worker.close_case()())
        names = [*closed, *self._failures] if self._laps else []
        in_turns = sum(turn.seconds for lap in self._laps for turn in lap)
        overhead = max(time.monotonic() - self._started - in_turns, 0) / max(len(names), 1)
        return [
            replace(
                self._sample(name, closed.get(name, Closed()), readings.get(name)),
                latencies=_binned(latencies.get(name, ())),
                is_long=bool(task.long_steps),
                overhead=round(overhead, 4),
            )
            for name in names
        ]

    def _lap(self, planned: NextLap, seen: int) -> bool:
        """Says whether the processes can go on."""
        opened, first = self._opened, self._laps[-1][0].last + 1 if self._laps else 2
        # A shuffled order and then its reverse, which cancel a steady drift.
        if sum(not lap[0].is_warm_up for lap in self._laps) % 2:
            opened.workers.reverse()
        else:
            self._shuffler.shuffle(opened.workers)
        earlier = len(opened.outcomes)
        replies = opened.lap(Turn(planned.steps))
        failed = opened.outcomes[earlier:]
        if opened.ended_after is not None:
            self._life = opened.ended_after
            return False
        if not replies:
            # A step whose data runs out, say, can still be timed by processes that stop before.
            is_new_ground = self._laps and 0 < seen < first + planned.steps - 1
            if is_new_ground and all(outcome.kind == "error" for outcome in failed):
                self._life, self._failures = first - 1, {o.build: o.reason for o in failed}
            return False
        lap = {name: _record(reply, first, planned) for name, reply in sorted(replies.items())}
        if all(map(has_waited, lap.values())):
            count = self._neighbours()
            lap = {name: replace(turn, neighbours=count) for name, turn in lap.items()}
        self._laps.append(list(lap.values()))
        for name, turn in lap.items():
            self._turns[name].append(turn)
            self._replies[name].append(replies[name])
        return True

    def _neighbours(self) -> int:
        """All the builds are frozen now, so what runs is not theirs."""
        opened = self._opened
        replies = opened.ask_each(
            "a step", lambda worker: worker.ask(CountNeighbours(), 10), only=opened.workers[:1]
        )
        return sum(reply.running for reply in replies.values())

    def _timed_replies(self) -> dict[str, list[Timed]]:
        timed = [not lap[0].is_warm_up for lap in self._laps]
        return {
            name: [reply for reply, is_timed in zip(own, timed, strict=False) if is_timed]
            for name, own in self._replies.items()
        }

    def _read_gpu(self, steps: int) -> dict[str, GpuReading]:
        readings = self._opened.ask_each(
            "a step",
            lambda worker: worker.ask(ReadGpu(steps), worker.time_limit(self._case)),
            only=[worker for worker in self._opened.workers if worker.spec.frontend == "python"],
        )
        is_full = any(r.free_memory < _LEAST_FREE * r.total_memory for r in readings.values())
        if is_full and self._opened.is_shared:
            raise GpuFullError
        return readings

    def _sample(self, name: str, closed: Closed, gpu: GpuReading | None) -> Sample:
        turns, replies, workload = self._turns[name], self._replies[name], self._case.workload
        if all(turn.is_warm_up for turn in turns):  # a short script has ended, and these must do
            turns = [replace(turn, is_warm_up=False) for turn in turns]
        on_gpu = (gpu.processes or 0) if gpu else 0
        return Sample(
            build=name,
            case=self._case.name,
            turns=tuple(turns),
            first_call=sum(self._first_calls[name].nanoseconds) / 1e9,
            peak_memory=replies[-1].peak_memory,
            peak_gpu_memory=max(reply.peak_gpu_memory or 0 for reply in replies[-2:]) or None,
            # Each of a command's steps is another process.
            own_memory=None if workload.module == "command" else replies[-1].own_memory,
            work=self._work[name],
            life=self._life,
            failure=self._failures.get(name),
            gpu=gpu,
            other_gpu_processes=max(on_gpu - len(self._opened.workers), 0),
            compiling=replies[-1].compiling,
            written=shown_paths(closed.written, workload),
            deleted=shown_paths(closed.deleted, workload),
        )


def _record(reply: Timed, first: int, planned: NextLap) -> TurnRecord:
    times = reply.nanoseconds
    if len(times) > MOST_BATCHES:
        starts = np.arange(MOST_BATCHES) * len(times) // MOST_BATCHES
        times = np.add.reduceat(times, starts).tolist()
    return TurnRecord(
        first=first,
        steps=planned.steps,
        nanoseconds=tuple(max(each, 1) for each in times),
        is_warm_up=planned.is_warm_up,
        waited=round(reply.waited, 6),
        faults=reply.faults,
        memory=reply.peak_memory,
        figure=reply.figure,
    )


def _binned(replies: Sequence[Timed]) -> dict[int, int]:
    times = np.maximum([each for reply in replies for each in reply.nanoseconds], 1)
    bins = (np.log(times) / math.log(LATENCY_BIN)).round().astype(int).tolist()
    return dict(sorted(Counter(bins).items()))


def _reply_or_failure(wait: Callable[[], Reply]) -> Reply | Failure:
    try:
        return wait()
    except Failure as failure:
        return failure


def _unless_failed(reply: Reply | Failure) -> Reply:
    if isinstance(reply, Failure):
        raise reply
    return reply
