"""The workers that have one case open. All take the same steps, so they count them together."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torchmatrix.measure.worker import Worker, outcome_of
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import Failure, Reply, Timed, Turn
from torchmatrix.model.run import Outcome

_MOST_STEPS = 200_000
_SLOW_STEP = 1.3  # times the usual one
_NOTABLE = 0.05  # of a turn


class GpuFullError(Exception):
    """The builds do not fit on the GPU together, which is no fault of the one that ran out."""


@dataclass(frozen=True)
class Lap:
    """One turn of each build."""

    start: int  # the number of its first timed step
    steps: int
    turns: dict[str, Timed]
    is_crowded: bool = False  # by another program; known only in a long run


class OpenCase:
    def __init__(self, case: Case, workers: Sequence[Worker]) -> None:
        self.case = case
        self.workers = list(workers)
        self.is_shared = len(workers) > 1
        self.outcomes: list[Outcome] = []
        self.steps_taken = 0
        self.last_to_fail: list[Outcome] = []  # if all that were left failed at one request

    def lap(self, request: Turn, doing: str = "a step") -> Lap:
        start = self.steps_taken + request.warm + 1
        self.steps_taken += request.warm + request.steps
        turns = self.ask_each(doing, lambda w: w.ask(request, w.time_limit(self.case)))
        return Lap(start, request.steps, turns)

    def ask_each(
        self, doing: str, ask: Callable[[Worker], Reply], *, only: Sequence[Worker] | None = None
    ) -> dict[str, Reply]:
        """Asks each worker in turn. One that fails is out, and the others go on."""
        replies, earlier = {}, len(self.outcomes)
        for worker in list(self.workers if only is None else only):
            try:
                replies[worker.name] = ask(worker)
            except Failure as failure:
                if failure.out_of_gpu_memory and self.is_shared:
                    raise GpuFullError from None
                self.workers.remove(worker)
                self.outcomes.append(outcome_of(failure, worker, self.case, doing))
        if not self.workers:
            self.last_to_fail += self.outcomes[earlier:]
        return replies


def steps_for(times: Sequence[float], turn_seconds: float) -> int:
    """The steps that make a turn about that long, given a step's time in each build."""
    longest = min(10 * turn_seconds / max(times), _MOST_STEPS)
    return max(1, round(min(turn_seconds / statistics.geometric_mean(times), longest)))


def rewarming_steps(steps: int) -> int:
    """Untimed, before a turn of that many. After a thaw, caches are cold and threads asleep."""
    return steps // 10


def slow_steps(laps: Sequence[Lap], build: str) -> dict[int, float]:
    """The extra seconds of those that stand out, by step number."""
    medians = [usual for lap in laps if (usual := lap.turns[build].median_step)]
    if not medians:
        return {}
    usual = statistics.median(medians)
    return {
        lap.start + index: float(f"{seconds - usual:.3g}")
        for lap in laps
        for index, seconds in _own_slowest(lap, build).items()
        if seconds > _SLOW_STEP * usual and seconds - usual > _NOTABLE * usual * lap.steps
    }


def _own_slowest(lap: Lap, build: str) -> dict[int, float]:
    """Less what another program may have cost them.

    It slows so many steps that some would match in two long runs, and pass for periodic work.
    """
    turn = lap.turns[build]
    lost = turn.waited if lap.is_crowded else 0
    return {index: seconds - lost for index, seconds in sorted(turn.slowest.items())}


def rounded_times(laps: Sequence[Lap], build: str) -> tuple[float, ...]:
    return tuple(float(f"{lap.turns[build].seconds:.6g}") for lap in laps)
