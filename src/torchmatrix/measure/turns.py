"""One fork of a case: every build takes short turns, so that drift hits them all alike."""

import math
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median

import numpy as np

from torchmatrix.measure.followed import FollowedRun, followed, read_files, shared_digests
from torchmatrix.measure.members import latencies_of
from torchmatrix.measure.messages import shown_paths
from torchmatrix.measure.neighbours import NeighbourCounter
from torchmatrix.measure.open_case import GpuFullError, OpenCase
from torchmatrix.measure.saved_files import saved_files_of
from torchmatrix.measure.worker import SETUP_LIMIT, Worker
from torchmatrix.method.full_run import RunProgress, goes_on
from torchmatrix.method.parameters import MOST_BATCHES
from torchmatrix.method.task import (
    NextLap,
    RunOn,
    Task,
    calibrated,
    calibration_laps,
    must_end,
    next_laps,
    seconds_per_step,
)
from torchmatrix.method.turns import Lap, crowded, has_waited
from torchmatrix.model.case import Case
from torchmatrix.model.devices import is_on_gpu
from torchmatrix.model.protocol import (
    Closed,
    Failure,
    GpuReading,
    ReadGpu,
    ReadResults,
    Reply,
    Results,
    Timed,
    Turn,
)
from torchmatrix.model.run import LATENCY_BIN, Outcome, Sample, TurnRecord, Work
from torchmatrix.system.gpus import processes_on

_SPARE_CORES = 0.25  # Start-up that is all but single-threaded counts as needing one core.
# With less than this share of a GPU's memory free, cuDNN settles for slower kernels in some builds.
_LEAST_FREE = 0.05


class Turns:
    """This times one case in turns. Call `begin`, then `take`; each may raise GpuFullError."""

    def __init__(
        self,
        case: Case,
        workers: Sequence[Worker],
        shuffler: random.Random,
        neighbours: NeighbourCounter,
    ) -> None:
        self._case, self._shuffler, self._neighbours = case, shuffler, neighbours
        self._opened = OpenCase(case, workers)
        self._started = time.monotonic()
        self._work: dict[str, Work] = {}
        self._first_calls: dict[str, Timed] = {}
        self._replies: dict[str, list[Timed]] = defaultdict(list)
        self._turns: dict[str, list[TurnRecord]] = defaultdict(list)
        self._later: dict[str, list[TurnRecord]] = defaultdict(list)
        self._laps: list[Lap] = []
        self._later_laps = 0
        # This has each worker's latest reply in the later laps.
        self._latest: dict[str, Timed] = {}
        self._taken = 1  # Each process that is still running has taken this many steps.
        self._last_sound: dict[str, int] = {}  # by worker, its last step with no NaN or failure
        self._results: dict[str, Results] = {}
        self._life: int | None = None
        # If all have failed at the same step, this has each worker's reason.
        self._failures: dict[str, str] = {}
        self.setup_seconds = 0.0
        # This is by worker, for scripts that have imported torch themselves.
        self.import_seconds: dict[str, float] = {}
        self.followed: dict[str, FollowedRun] = {}  # by worker, after a full run

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for outcome in self._opened.outcomes if outcome.build not in self._failures]

    @property
    def reserved_gpu_memory(self) -> int:
        """Return the most GPU memory that any one build has reserved."""
        replies = (reply for own in self._replies.values() for reply in own)
        return max((reply.reserved_gpu_memory or 0 for reply in replies), default=0)

    @property
    def crowded_seconds(self) -> float:
        laps = zip(self._laps, crowded(self._laps), strict=True)
        return sum(turn.seconds for lap, is_crowded in laps if is_crowded for turn in lap)

    @property
    def is_stepless(self) -> bool:
        return self._opened.is_stepless

    @property
    def has_unlike_steps(self) -> bool:
        """Return whether a build has found another step than the one that all are to take."""
        name = self._case.workload.name
        return any(
            self._first_calls[worker.name].step != worker.spec.known.steps.get(name)
            for worker in self._opened.running
        )

    def begin(self, task: Task, cold: Collection[str] = ()) -> None:
        """Launch the case, and take its first call. `cold` builds have an empty compile cache."""
        opened = self._opened
        self._shuffler.shuffle(opened.workers)
        pending = {
            worker: worker.open(
                self._case,
                checking=False,
                cold=worker.name in cold,
                is_full_run=task.is_full_run,
                is_followed=task.is_full_run,
                is_reference=task.is_full_run,
            )
            for worker in opened.workers
        }
        # Every reply is read before any is judged, so that none is left in a pipe.
        replies = {worker: _reply_or_failure(wait) for worker, wait in pending.items()}
        set_up = opened.ask_each("setup", lambda worker: _unless_failed(replies[worker]))
        self._work = {name: Work(**reply.work) for name, reply in set_up.items()}
        self.import_seconds = {
            name: reply.import_seconds for name, reply in set_up.items() if reply.import_seconds
        }
        if task.is_full_run:
            opened.before_closing = self._read_last_results
        at_once = self._first_calls_at_once()
        self._first_calls = opened.lap(Turn(steps=1), "the first call", at_once=at_once)
        for worker in opened.running:
            first_call = self._first_calls[worker.name]
            worker.learn(self._case, first_call)
            self._work[worker.name] = replace(self._work[worker.name], step=first_call.step)
        self.setup_seconds = time.monotonic() - self._started

    def _first_calls_at_once(self) -> int:
        """Return how many builds can start side by side, each with the cores that it has needed."""
        specs, name = [worker.spec for worker in self._opened.workers], self._case.workload.name
        if not specs or is_on_gpu(self._case):
            return 1
        needed = max(spec.known.start_up_cores.get(name, math.inf) for spec in specs)
        return max(int(specs[0].cores / max(needed - _SPARE_CORES, 1)), 1)

    def take(self, task: Task) -> list[Sample]:
        opened = self._opened
        for worker in opened.workers[:1]:
            self._neighbours.look_again(worker)
        # Steps that a build took while searching for its step were not paired with the other
        # builds', so they count as warm-up.
        ahead = max((call.steps_ahead for call in self._first_calls.values()), default=0)
        if ahead:
            warm_up = max(task.steady.warm_up, 1 + ahead)
            task = replace(task, steady=replace(task.steady, warm_up=warm_up))
        if all(self._planned_lap(lap, task.seen) for lap in calibration_laps(task, self._laps)):
            task = calibrated(task, self._laps)
            self._take_planned_laps(task)
        if task.run_on and not (task.run_on.while_growing and self._life):
            self._run_on(task, task.run_on)
        if task.is_full_run:
            self._read_results()
        timed, readings = self._timed_replies(), {}
        # On a GPU the timed turns did not wait for each step to end, so latencies need a lap of
        # their own.
        workload = self._case.workload
        is_open_ended = not (task.run_on or workload.steps or workload.kind.is_server)
        if is_on_gpu(self._case) and self._laps and is_open_ended:
            steps = self._laps[-1][0].steps
            replies = {} if self._life else opened.lap(Turn(steps, synchronise_each=True))
            timed = {name: [reply] for name, reply in replies.items()}
            readings = self._read_gpu(steps)
        closed = opened.ask_each("its end", lambda worker: worker.close_case()())
        names = [*closed, *self._failures] if self._laps and not self.is_stepless else []
        in_turns = sum(turn.wall_seconds for name in self._work for turn in self._all_turns(name))
        in_turns += sum(ending.nanoseconds / 1e9 for ending in opened.ended.values())
        overhead = max(time.monotonic() - self._started - in_turns, 0) / max(len(names), 1)
        return [
            replace(
                self._sample(name, closed.get(name, Closed()), readings.get(name)),
                latencies=_binned(map(latencies_of, timed.get(name, ()))),
                first_bytes=_binned(reply.first_bytes for reply in timed.get(name, ())),
                is_long=bool(task.long_steps),
                is_full=name in self.followed,
                overhead=round(overhead, 4),
            )
            for name in names
        ]

    def _take_planned_laps(self, task: Task) -> None:
        # A case that fails within the steps of an ordinary round cannot be timed at all.
        seen = task.seen or self._taken + task.timed_steps(task.step_seconds)
        for planned in next_laps(task, self._laps, self._shuffler):
            if not self._planned_lap(planned, seen):
                return
            if must_end(task, self._laps):
                self._life = self._laps[-1][0].last
                return

    def _planned_lap(self, planned: NextLap, seen: int) -> bool:
        """Take one planned lap of turns, and return whether the processes can go on together."""
        first = self._taken + 1
        replies = self._lap(planned.steps, seen)
        lap = self._recorded(replies, first, planned)
        if self._opened.ended or not lap:
            self._add_later(lap)
            return False
        self._laps.append(list(lap.values()))
        for name, turn in lap.items():
            self._turns[name].append(turn)
            self._replies[name].append(replies[name])
        return True

    def _run_on(self, task: Task, limits: RunOn) -> None:
        opened = self._opened
        latest = seconds_per_step(self._laps[-1]) if self._laps else ()
        usual = task.turn_steps(task.step_seconds or latest or [task.turn_seconds])
        while goes_on(limits, self._standing()):
            first, steps = self._taken + 1, min(usual, (limits.steps or math.inf) - self._taken)
            replies = self._lap(int(steps), seen=1)
            if not (replies or opened.ended):
                return
            self._add_later(self._recorded(replies, first, NextLap(usual)))
            self._latest |= replies

    def _standing(self) -> RunProgress:
        running = [worker.name for worker in self._opened.running]
        return RunProgress(
            seconds=time.monotonic() - self._started - self.setup_seconds,
            steps=self._taken,
            running=[(self._turns[name], self._later[name]) for name in running],
            last_sound=[self._last_sound.get(name, 1) for name in self._work],
        )

    def _lap(self, steps: int, seen: int) -> dict[str, Timed]:
        opened, first = self._opened, self._taken + 1
        steps = min(steps, (self._case.workload.steps or first + steps) - self._taken)
        if not steps:
            return {}
        # Follow each shuffled order with its reverse, which cancels a steady drift.
        if (sum(not lap[0].is_warm_up for lap in self._laps) + self._later_laps) % 2:
            opened.workers.reverse()
        else:
            self._shuffler.shuffle(opened.workers)
        earlier = len(opened.outcomes)
        doing = f"steps {first:,} to {first + steps - 1:,}" if self._later_laps else "a step"
        replies = dict(sorted(opened.lap(Turn(steps), doing).items()))
        failed = opened.outcomes[earlier:]
        self._taken += steps
        self._last_sound |= {
            name: self._taken for name, reply in replies.items() if not reply.is_nan
        }
        if self._taken == self._case.workload.steps:
            self._life = self._taken
        if opened.ended:
            self._life = min(ending.ended_after or 0 for ending in opened.ended.values())
        elif failed and not replies:
            # A step whose data runs out, say, can still be timed by processes that stop before.
            is_new_ground = self._laps and 0 < seen < self._taken
            are_all = len(failed) == len(self._work)
            if is_new_ground and are_all and not any(outcome.was_killed for outcome in failed):
                self._life, self._failures = (
                    first - 1,
                    {outcome.build: outcome.reason for outcome in failed},
                )
        return replies

    def _add_later(self, lap: dict[str, TurnRecord]) -> None:
        self._later_laps += 1
        for name, turn in lap.items():
            self._later[name].append(turn)

    def _all_turns(self, name: str) -> list[TurnRecord]:
        return self._turns[name] + self._later[name]

    def _read_last_results(self, worker: Worker) -> None:
        """Read the results of a process that has failed, if that process is still there."""
        with suppress(Failure):
            if worker.is_running:
                self._results[worker.name] = worker.ask(ReadResults(with_files=False), SETUP_LIMIT)

    def _read_results(self) -> None:
        opened = self._opened
        opened.before_closing = lambda _: None
        request, doing = ReadResults(), "the reading of its results"
        self._results |= opened.ask_each(doing, lambda worker: worker.ask(request, SETUP_LIMIT))
        shared = shared_digests(self._results.values())
        contents = opened.ask_each(
            doing, lambda worker: read_files(worker, self._results[worker.name], shared)
        )
        saved = opened.ask_each(
            doing, lambda worker: saved_files_of(worker, self._results[worker.name])
        )
        errors = {outcome.build: outcome.reason for outcome in opened.outcomes}
        self.followed = {
            name: followed(
                results,
                self._case,
                self._all_turns(name),
                opened.ended.get(name),
                errors.get(name),
                contents.get(name, {}),
                saved.get(name),
            )
            for name, results in self._results.items()
        }

    def _recorded(
        self, replies: Mapping[str, Timed], first: int, planned: NextLap
    ) -> dict[str, TurnRecord]:
        """Return a lap's turns. If another program has held one up, wait until it pauses."""
        lap = {name: _record(reply, first, self._taken, planned) for name, reply in replies.items()}
        if not any(map(has_waited, lap.values())):
            return lap
        worker = self._opened.workers[0]
        if count := self._neighbours.count(worker):
            self._neighbours.wait_for_quiet(worker)
        return {name: replace(turn, neighbours=count) for name, turn in lap.items()}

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
        is_full = any(
            reading.free_memory < _LEAST_FREE * reading.total_memory
            for reading in readings.values()
        )
        if is_full and self._opened.is_shared:
            raise GpuFullError
        card = next((worker.spec.card for worker in self._opened.workers if worker.spec.card), None)
        if card and (count := processes_on(card)):
            return {name: replace(reading, processes=count) for name, reading in readings.items()}
        return readings

    def _sample(self, name: str, closed: Closed, gpu: GpuReading | None) -> Sample:
        turns, replies, workload = self._turns[name], self._replies[name], self._case.workload
        latest, ending = self._latest.get(name, replies[-1]), self._opened.ended.get(name)
        tail = ending.nanoseconds / 1e9 if ending else None
        timed = self._timed_replies()[name] or replies
        requests = [time for reply in timed for time in reply.first_tokens]
        on_gpu = (gpu.processes or 0) if gpu else 0
        return Sample(
            build=name,
            case=self._case.name,
            turns=tuple(turns),
            first_call=_own_seconds(self._first_calls[name]),
            later=tuple(self._later[name]),
            tail=tail,
            peak_memory=latest.peak_memory,
            peak_gpu_memory=max(reply.peak_gpu_memory or 0 for reply in replies[-2:]) or None,
            # Each of a command's steps is another process.
            own_memory=None if workload.kind.is_whole_process else replies[-1].own_memory,
            work=self._work[name],
            life=ending.ended_after if ending else self._life,
            failure=self._failures.get(name),
            gpu=gpu,
            other_gpu_processes=max(on_gpu - len(self._opened.workers) * latest.replicas, 0),
            compiling=replies[-1].compiling,
            ranks=latest.ranks,
            tokens=_tokens_a_step(replies, turns) if requests else None,
            first_token=median(requests) / 1e9 if requests else None,
            written=shown_paths(closed.written, workload),
            deleted=shown_paths(closed.deleted, workload),
        )


def _own_seconds(first_call: Timed) -> float:
    """Return the seconds that the first call itself took.

    Leave out torch's own imports, and the waits for a core while other builds were starting.
    """
    seconds = sum(first_call.nanoseconds) / 1e9
    seconds = max(seconds - first_call.waited, seconds / 2)
    return seconds - first_call.import_seconds if seconds > first_call.import_seconds else seconds


def _record(reply: Timed, first: int, last: int, planned: NextLap) -> TurnRecord:
    times = reply.nanoseconds
    if len(times) > MOST_BATCHES:
        starts = np.arange(MOST_BATCHES) * len(times) // MOST_BATCHES
        times = np.add.reduceat(times, starts).tolist()
    return TurnRecord(
        first=first,
        steps=last - first + 1,
        nanoseconds=tuple(max(batch // reply.replicas, 1) for batch in times),
        is_warm_up=planned.is_warm_up,
        waited=round(reply.waited, 6),
        faults=reply.faults,
        memory=reply.peak_memory,
        figure=reply.figure,
        paused=round(reply.paused, 6),
    )


def _tokens_a_step(replies: Sequence[Timed], turns: Sequence[TurnRecord]) -> float:
    pairs = list(zip(replies, turns, strict=True))
    timed = [pair for pair in pairs if not pair[1].is_warm_up] or pairs
    return sum(reply.tokens / reply.replicas for reply, _ in timed) / sum(
        turn.steps for _, turn in timed
    )


def _binned(nanoseconds_by_turn: Iterable[Sequence[int]]) -> dict[int, int]:
    times = np.maximum([time for turn in nanoseconds_by_turn for time in turn], 1)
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
