"""One case in one round: every build takes short turns, so that drift hits them all alike."""

import math
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from torchmatrix.analysis.course import Pacing
from torchmatrix.measure.crowding import Crowding
from torchmatrix.measure.laps import (
    GpuFullError,
    Lap,
    OpenCase,
    rewarming_steps,
    rounded_times,
    slow_steps,
    steps_for,
)
from torchmatrix.measure.long_run import Allowance, long_run
from torchmatrix.measure.messages import shown_paths
from torchmatrix.measure.pace import LEAST_TURNS, USUAL_TURNS
from torchmatrix.measure.worker import Worker
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import (
    Closed,
    Failure,
    GpuReading,
    KeepFreedMemory,
    ReadGpu,
    Reply,
    Timed,
    Turn,
)
from torchmatrix.model.run import Outcome, Plan, Sample, Trace, Work

_LEAST_FREE = 0.05  # of a GPU's memory. With less, cuDNN settles for slower kernels in some builds.
_WITH_REWARMING = 0.9  # the share of a turn's steps that are timed
_REFILLING_STEPS = 10  # after which a large CPU cache holds a step's data again
_MANY_FAULTS = 1000  # a second. That of a huge page costs as much as hundreds of small ones.
_HEAP_TURNS, _HEAP_SECONDS = 12, 1.5  # the most to wait for a heap to stop growing


class Turns:
    """Call `begin`, then `long_run` if one is due, then `take`. Each may raise GpuFullError."""

    def __init__(
        self, case: Case, workers: Sequence[Worker], plan: Plan, shuffler: random.Random, steps: int
    ) -> None:
        self._case, self._plan, self._shuffler = case, plan, shuffler
        self._opened = OpenCase(case, workers)
        self._work: dict[str, Work] = {}
        self._first_calls: dict[str, Timed] = {}
        self._laps: list[Lap] = []  # the timed ones, whether or not they were kept
        self._long_laps: list[Lap] = []
        # The same in every build, so that a net in training is in the same state in each.
        self.steps = steps
        self.phases: dict[str, float] = {}
        self.crowded_seconds = 0.0

    @property
    def outcomes(self) -> list[Outcome]:
        return self._opened.outcomes

    @property
    def common_errors(self) -> dict[str, str]:
        """By build, if all that were left raised an error in the same lap."""
        failed = self._opened.last_to_fail
        is_error = all(outcome.kind == "error" for outcome in failed)
        return {outcome.build: outcome.reason for outcome in failed if is_error}

    @property
    def reserved_gpu_memory(self) -> int:
        """The most of any one build."""
        turns = (turn for lap in self._laps for turn in lap.turns.values())
        return max((turn.reserved_gpu_memory or 0 for turn in turns), default=0)

    def begin(self, cold: Collection[str] = ()) -> None:
        """In the `cold` builds, torch.compile finds nothing in its cache."""
        started, opened = time.monotonic(), self._opened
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
        self._first_calls = opened.lap(Turn(steps=1), "the first call").turns
        self.phases["setup"] = time.monotonic() - started

    def long_run(self, allowance: Allowance, crowding: Crowding) -> list[Trace]:
        started = time.monotonic()
        traces, self._long_laps = long_run(
            self._opened, allowance, self._plan.turn_seconds, crowding
        )
        self.phases["long runs"] = time.monotonic() - started
        if traces and traces[0].ends:
            self.steps = traces[0].counts[-1]
        return traces

    def take(
        self, pacing: Pacing, crowding: Crowding, *, try_steady: Collection[str] = ()
    ) -> list[Sample]:
        """`try_steady` are the builds that may be tried under the steady allocator afterwards."""
        started, opened = time.monotonic(), self._opened
        step_seconds = self._warm_up(pacing.settled)
        self.phases["warm-up"] = time.monotonic() - started
        count = self._turn_count(step_seconds, pacing.seen)
        if pacing.period and pacing.period > self.steps:
            laps = self._whole_periods(pacing.period, count)
        else:
            if pacing.period:
                self.steps = round(self.steps / pacing.period) * pacing.period
            # A long step does not notice a thaw.
            warm = (
                max(1, rewarming_steps(self.steps)) if step_seconds < self._plan.turn_seconds else 0
            )
            if warm and pacing.long_rewarming:
                warm = max(2 * self.steps, _REFILLING_STEPS)
                # Fewer turns, so that the round takes about as long.
                fewer = 2 * round(count * self.steps / (self.steps + warm) / 2)
                count = min(count, max(fewer, LEAST_TURNS))
            laps = [] if warm else self._from_long_run(pacing.settled)
            count = max(count - len(laps), min(count, 2))
            laps += self._timed_laps(Turn(self.steps, warm), count, crowding)
        latency_laps, readings = laps, {}
        if self._case.device == "cuda":  # those turns saw only when each step was launched
            latency_laps = [opened.lap(Turn(self.steps, synchronise_each=True))]
            readings = self._read_gpu()
        samples = [
            self._sample(worker.name, laps, latency_laps, readings.get(worker.name))
            for worker in opened.workers
        ]
        samples = [self._with_steady_trial(s) if s.build in try_steady else s for s in samples]
        closed = opened.ask_each("its end", lambda worker: worker.close_case()())
        return [self._with_files(sample, closed.get(sample.build, Closed())) for sample in samples]

    def _with_files(self, sample: Sample, closed: Closed) -> Sample:
        return replace(
            sample,
            written=shown_paths(closed.written, self._case.workload),
            deleted=shown_paths(closed.deleted, self._case.workload),
        )

    def _warm_up(self, settled: int) -> float:
        """Untimed turns, until the builds have settled and a turn is as long as planned.

        Gives a step's time.
        """
        opened, turn_seconds = self._opened, self._plan.turn_seconds
        while opened.workers and opened.steps_taken < settled:
            opened.lap(Turn(min(self.steps, settled - opened.steps_taken)))
        typical = 0.0
        for attempt in range(5):
            # Of a random length, so that work on every nth step is not always cut off alike.
            tried = self._shuffler.randint(max(self.steps // 2, 1), self.steps + self.steps // 2)
            times = [turn.seconds for turn in opened.lap(Turn(tried)).turns.values()]
            if not times:
                break
            typical, earlier = statistics.geometric_mean(times), self.steps
            self.steps = steps_for(times, turn_seconds)
            if self.steps <= 2 * earlier and (attempt or typical > turn_seconds):
                break
        return typical

    def _turn_count(self, step_seconds: float, steps_seen: int | None) -> int:
        """Long steps get fewer turns, in pairs, and very long ones a single turn."""
        plan = self._plan
        pairs = round(plan.turns * plan.turn_seconds / max(step_seconds, plan.turn_seconds) * 0.75)
        if not pairs and step_seconds > 100 * plan.turn_seconds:
            return 1
        most = plan.turns
        if steps_seen is not None and not self._case.workload.is_built_in:
            # Beyond what a long run has seen, a user's step may run out of data or of memory.
            fitting = _WITH_REWARMING * (steps_seen - self._opened.steps_taken) / self.steps
            most = min(most, max(USUAL_TURNS, 2 * int(fitting / 2)))
        return min(most, 2 * max(1, pairs))

    def _from_long_run(self, settled: int) -> list[Lap]:
        """Its last turns are as good as new ones where a step is too long to need rewarming."""
        alike = [lap for lap in self._long_laps[len(self._long_laps) // 2 :] if lap.start > settled]
        alike = [lap for lap in alike if lap.steps == self.steps]
        kept = len(alike) // 2 * 2  # as many in one order as in the other
        if not kept or any(lap.is_crowded for lap in alike[-kept:]):
            return []
        turns = (turn for lap in alike[-kept:] for turn in lap.turns.values())
        self.phases["long runs"] -= self.steps * sum(turn.seconds for turn in turns)
        return alike[-kept:]

    def _whole_periods(self, period: int, count: int) -> list[Lap]:
        """Every step of some periods, so none is untimed and no lap is taken again."""
        total = period * max(round(count * self.steps / period), 1)
        # An even number of turns of about the usual length, which add up to the total if any do.
        counts = range(2, 2 * max(count, total // self.steps) + 3, 2)
        count = min(counts, key=lambda n: _misfit(total, n, self.steps))
        self.steps = max(round(total / count), 1)
        return [lap for _ in range(count // 2) for lap in self._both_orders(Turn(self.steps), 2)]

    def _timed_laps(self, request: Turn, count: int, crowding: Crowding) -> list[Lap]:
        """Laps that another program crowded are taken again. They count only if none was calm."""
        crowding.begin(self._opened)
        calm: list[Lap] = []
        crowded: list[Lap] = []
        while self._opened.workers and len(calm) < count:
            patience = crowding.patience(has_calm_turns=len(calm) >= min(count, LEAST_TURNS))
            if len(calm) + len(crowded) >= count and self.crowded_seconds >= patience:
                break
            started = time.monotonic()
            pair = self._both_orders(request, min(count, 2))
            if crowding.is_crowded(self._opened, pair):
                crowded += pair
                self.crowded_seconds += time.monotonic() - started
            else:
                calm += pair
        crowding.found_calm = bool(calm)
        self.phases["dropped turns"] = self.crowded_seconds if calm else 0
        return calm or crowded

    def _both_orders(self, request: Turn, count: int) -> list[Lap]:
        """A shuffled order and its reverse, which cancel a steady drift."""
        self._shuffler.shuffle(self._opened.workers)
        for _ in range(count):
            self._laps.append(self._opened.lap(request))
            self._opened.workers.reverse()
        return self._laps[-count:]

    def _read_gpu(self) -> dict[str, GpuReading]:
        readings = self._opened.ask_each(
            "a step",
            lambda worker: worker.ask(ReadGpu(self.steps), worker.time_limit(self._case)),
            only=[worker for worker in self._opened.workers if worker.spec.frontend == "python"],
        )
        is_full = any(r.free_memory < _LEAST_FREE * r.total_memory for r in readings.values())
        if is_full and self._opened.is_shared:
            raise GpuFullError
        return readings

    def _with_steady_trial(self, sample: Sample) -> Sample:
        """A few more turns of the same process, if it spends its time on page faults."""
        usual = statistics.median(sample.turns)
        if sample.faults / usual < _MANY_FAULTS:
            return sample
        started = time.monotonic()
        [worker] = [worker for worker in self._opened.workers if worker.name == sample.build]
        limit = worker.time_limit(self._case)
        try:
            worker.ask(KeepFreedMemory(), limit)
            worker.ask(Turn(max(self.steps, 3)), limit)
            # Until its gaps are large enough to use again, the heap can grow for ten steps or so.
            for _ in range(_HEAP_TURNS):
                has_grown = worker.ask(Turn(self.steps), limit).faults < sample.faults / 10
                if has_grown or time.monotonic() - started > _HEAP_SECONDS:
                    break
            times = [worker.ask(Turn(self.steps), limit).seconds for _ in range(3)]
        except Failure:  # no fault of the build as shipped
            return sample
        finally:
            self.phases["allocator"] = self.phases.get("allocator", 0) + time.monotonic() - started
        return replace(sample, steady_saving=float(f"{usual - statistics.median(times):.3g}"))

    def _sample(
        self, name: str, laps: Sequence[Lap], latency_laps: Sequence[Lap], gpu: GpuReading | None
    ) -> Sample:
        turns, last = [lap.turns[name] for lap in laps], self._laps[-1].turns[name]
        peaks, half = [lap.turns[name].peak_memory for lap in self._laps], len(self._laps) // 2
        growth_per_turn = (peaks[-1] - peaks[-1 - half]) / max(half, 1)
        latencies: Counter[int] = Counter()
        for lap in latency_laps:
            latencies.update(lap.turns[name].latencies)
        on_gpu = (gpu.processes or 0) if gpu else 0
        is_command = self._case.workload.module == "command"  # each step is another process
        return Sample(
            build=name,
            case=self._case.name,
            turns=rounded_times(laps, name),
            steps=self.steps,
            first_call=self._first_calls[name].seconds,
            faults=round(statistics.fmean(turn.faults for turn in turns), 2),
            peak_memory=last.peak_memory,
            peak_gpu_memory=max(turn.peak_gpu_memory or 0 for turn in turns) or None,
            latencies=dict(sorted(latencies.items())),
            work=self._work[name],
            growth=round(growth_per_turn * (len(turns) // 2)),
            gpu=gpu,
            other_gpu_processes=max(on_gpu - len(self._opened.workers), 0),
            own_memory=None if is_command else last.own_memory,
            starts=() if is_command else tuple(lap.start for lap in laps),
            slow_steps={} if is_command else slow_steps(laps, name),
            figures=tuple(turn.figure for turn in turns if turn.figure),
            compiling=last.compiling,
        )


def _misfit(total: int, turns: int, usual_steps: int) -> float:
    """Missing the total by 1% is as bad as turns that are e times too long or short."""
    steps = max(round(total / turns), 1)
    return 100 * abs(steps * turns / total - 1) + abs(math.log(steps / usual_steps))


def _reply_or_failure(wait: Callable[[], Reply]) -> Reply | Failure:
    try:
        return wait()
    except Failure as failure:
        return failure


def _unless_failed(reply: Reply | Failure) -> Reply:
    if isinstance(reply, Failure):
        raise reply
    return reply
