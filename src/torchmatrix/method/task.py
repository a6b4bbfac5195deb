"""What the processes of one case are to do in a round, turn by turn."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, geometric_mean

from torchmatrix.method import parameters as p
from torchmatrix.method.turns import Lap, SteadyState, stretches


@dataclass(frozen=True)
class RunOn:
    """After their planned turns, the processes go on to the program's end or to a limit."""

    seconds: float = math.inf  # This is for all of them together, from their first call.
    steps: int | None = None
    while_growing: bool = False  # They go on only for as long as their memory grows.
    memory: float = math.inf  # They may take this many bytes together.
    is_full: bool = False  # It is the full run, so their results are kept.


@dataclass(frozen=True)
class Task:
    turn_seconds: float
    forks: int = 1
    turns: int = p.FIRST_TURNS  # A fork takes this many turns if its steps are short.
    step_seconds: tuple[float, ...] = ()  # This has each cell's time per step, once that is known.
    steady: SteadyState = SteadyState()  # noqa: RUF009
    long_steps: int = 0  # A long process takes this many steps. It is 0 for any other.
    # In the first round, each cell is watched for up to this many seconds, to learn its course.
    watch_seconds: float = 0.0
    is_whole_process: bool = False  # Each step is a new process, so there is no course to watch.
    is_timed: bool = True  # Otherwise only its results are wanted.
    is_uniform: bool = False  # Every step is known to do the same, so only the start is watched.
    seen: int = 0  # the most steps that a process has taken
    life: int | None = None  # A process can take at most this many steps.
    retakes: int = p.RETAKES
    run_on: RunOn | None = None

    @property
    def is_full_run(self) -> bool:
        return bool(self.run_on and self.run_on.is_full)

    @property
    def needs_one_step(self) -> bool:
        """Return whether a single launch of the process shows all that is asked of it."""
        return self.is_whole_process and not self.is_timed

    def steps_to_watch(self, at_least: int = 0) -> int:
        """Return how many steps show a case's course, or 0 if too few fit in `watch_seconds`."""
        if self.is_whole_process:
            return 0
        turn, step = self.turn_steps(self.step_seconds), fmean(self.step_seconds)
        usual_turn = max(min(turn, self.turn_seconds / step), 1)
        wanted = max(p.LONG_TURNS * usual_turn, p.LONG_STEPS)
        if self.is_uniform:
            wanted = p.BUILT_IN_TURNS * usual_turn
        steps = int(min(max(wanted, at_least), self.watch_seconds / step, self.life or math.inf))
        return steps if steps >= p.LEAST_TURNS_SEEN * turn else 0

    def turn_steps(self, step_seconds: Sequence[float]) -> int:
        """Return the number of steps in a turn.

        It is the same in every build, so that a net in training is in the same state in each.
        """
        seconds = max(geometric_mean(step_seconds), max(step_seconds) / p.LONGEST_TURN)
        most = self.life // (2 * p.LEAST_TURNS_SEEN) if self.life else p.MOST_TURN_STEPS
        steps = max(min(round(self.turn_seconds / seconds), most, p.MOST_TURN_STEPS), 1)
        return steps + self.steady.rewarming

    def timed_steps(self, step_seconds: Sequence[float]) -> int:
        """Return the number of steps to time.

        Long steps get fewer turns, in pairs, and very long ones get a single turn.
        """
        usual, cycle = geometric_mean(step_seconds), self.steady.cycle
        pairs = round(self.turns / 2 * min(self.turn_seconds / usual, 1))
        turns = 1 if usual > p.LONG_STEP_SECONDS else 2 * max(pairs, 1)
        steps = turns * self.turn_steps(step_seconds)
        return cycle * max(round(steps / cycle), 1) if cycle else steps


@dataclass(frozen=True)
class NextLap:
    steps: int
    is_warm_up: bool = False


def calibration_laps(task: Task, laps: Sequence[Lap]) -> Iterator[NextLap]:
    """Yield growing laps until a step's time is known. The caller adds each to `laps`."""
    if task.needs_one_step:
        yield NextLap(1)
        return
    steps = 1
    while not task.step_seconds:
        yield NextLap(steps, is_warm_up=True)
        fitting = task.turn_steps(seconds_per_step(laps[-1]))
        if fitting <= p.WARM_UP_TURNS * steps:
            return
        steps = min(fitting, p.TURN_GROWTH * steps)


def calibrated(task: Task, laps: Sequence[Lap]) -> Task:
    """Return the task with what its calibration laps have shown."""
    if task.step_seconds:
        return task
    task = replace(task, step_seconds=seconds_per_step(laps[-1]))
    return replace(task, long_steps=task.steps_to_watch())


def seconds_per_step(lap: Lap) -> tuple[float, ...]:
    """Return each build's seconds per step in this lap, including the reading of results.

    That reading takes far longer than a step that returns a view.
    """
    return tuple(turn.wall_seconds / turn.steps for turn in lap)


def next_laps(task: Task, laps: Sequence[Lap], chance: random.Random) -> Iterator[NextLap]:
    """Yield the laps of a calibrated task. The caller adds each to `laps` before the next.

    The count of timed steps is fixed before the first of them, so no stall can cut them short.
    """

    def taken() -> int:
        return laps[-1][0].last if laps else 1

    if task.needs_one_step:
        return
    step_seconds = task.step_seconds
    turn, life = task.turn_steps(step_seconds), task.life or float("inf")
    is_brief = geometric_mean(step_seconds) > p.LONG_STEP_SECONDS
    usual = 1 + (1 if is_brief else chance.randint(turn, p.WARM_UP_TURNS * turn))
    warm_up = max(min(usual, life // 2), task.steady.warm_up)
    for steps in _lengths(int(warm_up) - taken(), turn, chance):
        yield NextLap(steps, is_warm_up=True)
    while not task.is_whole_process and taken() + turn <= life / 2 and _is_settling(laps):
        yield NextLap(turn, is_warm_up=True)

    due, start = max(task.timed_steps(step_seconds), task.long_steps - taken()), taken()
    for _ in range(1 if task.long_steps else 1 + task.retakes):
        for steps in _lengths(int(min(due, life - taken())), turn, chance):
            yield NextLap(steps)
        timed_stretches = stretches(laps, task.steady)
        due = sum(
            end - begin
            for (begin, end), is_crowded in timed_stretches
            if is_crowded and begin >= start - 1
        )
        start = taken()


def _is_settling(laps: Sequence[Lap]) -> bool:
    """Return whether these steps fault many pages in, and may still be getting slow ones."""
    turns = [turn for lap in laps for turn in lap]
    if not turns or not any(turn.faults > p.MANY_FAULTS * turn.seconds for turn in laps[-1]):
        return False
    faults, seconds = sum(turn.faults for turn in turns), sum(turn.seconds for turn in turns)
    return faults < p.SETTLING_FAULTS and seconds < p.SETTLING_SECONDS


def _lengths(total: int, usual: int, chance: random.Random) -> Iterator[int]:
    """Yield lengths of turns in equal pairs, for an order of the builds and its reverse."""
    while total > 0:
        steps = round(usual * chance.uniform(1 - p.TURN_JITTER, 1 + p.TURN_JITTER))
        if total < 3 * steps:  # The last pair takes all that is left.
            yield from filter(None, (total - total // 2, total // 2))
            return
        yield from (steps, steps)
        total -= 2 * steps


def must_end(task: Task, laps: Sequence[Lap]) -> bool:
    """Return whether a long process is about to fill the memory, or is far slower than planned."""
    has_own_limits = task.run_on and not task.run_on.while_growing
    if has_own_limits or not (task.long_steps and len(laps[0]) == len(laps[-1])):
        return False
    growth = max(last.memory - first.memory for first, last in zip(laps[0], laps[-1], strict=True))
    seconds = sum(turn.seconds for lap in laps for turn in lap)
    planned = task.long_steps * sum(task.step_seconds)
    return growth > p.MOST_GROWTH or seconds > p.LONGER**3 * planned
