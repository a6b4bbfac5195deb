"""What the processes of one case are to do in a round, turn by turn."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from torchmatrix.method import parameters as p
from torchmatrix.method.turns import Lap, SteadyState, stretches


@dataclass(frozen=True)
class RunOn:
    """After their planned turns, the processes go on to the program's end or to a limit."""

    seconds: float = math.inf  # for all of them, from their first call
    steps: int | None = None
    while_growing: bool = False  # only for as long as their memory grows
    memory: float = math.inf  # that they may take together
    is_full: bool = False  # then their results are kept


@dataclass(frozen=True)
class Task:
    turn_seconds: float
    forks: int = 1
    turns: int = p.FIRST_TURNS  # if its steps are short
    step_seconds: tuple[float, ...] = ()  # of each cell, once it is known
    steady: SteadyState = SteadyState()  # noqa: RUF009
    long_steps: int = 0  # if it is a long process
    seen: int = 0  # the most steps that a process has taken
    life: int | None = None  # the most that one can take
    retakes: int = p.RETAKES
    run_on: RunOn | None = None

    def turn_steps(self, step_seconds: Sequence[float]) -> int:
        """The same in every build, so that a net in training is in the same state in each."""
        seconds = max(geometric_mean(step_seconds), max(step_seconds) / p.LONGEST_TURN)
        most = self.life // (2 * p.LEAST_TURNS_SEEN) if self.life else p.MOST_TURN_STEPS
        steps = max(min(round(self.turn_seconds / seconds), most, p.MOST_TURN_STEPS), 1)
        return steps + self.steady.rewarming

    def timed_steps(self, step_seconds: Sequence[float]) -> int:
        """Long steps get fewer turns, in pairs, and very long ones a single turn."""
        usual, cycle = geometric_mean(step_seconds), self.steady.cycle
        pairs = round(self.turns / 2 * min(self.turn_seconds / usual, 1))
        turns = 1 if usual > p.LONG_STEP_SECONDS else 2 * max(pairs, 1)
        steps = turns * self.turn_steps(step_seconds)
        return cycle * max(round(steps / cycle), 1) if cycle else steps


@dataclass(frozen=True)
class NextLap:
    steps: int
    is_warm_up: bool = False


def next_laps(task: Task, laps: Sequence[Lap], chance: random.Random) -> Iterator[NextLap]:
    """After the first call. The caller takes each lap, and adds it to `laps` before the next.

    The count of timed steps is fixed before the first of them, so no stall can cut them short.
    """

    def taken() -> int:
        return laps[-1][0].last if laps else 1

    step_seconds, steps = task.step_seconds, 1
    while not step_seconds:
        yield NextLap(steps, is_warm_up=True)
        seen = tuple(turn.seconds / turn.steps for turn in laps[-1])
        if (fitting := task.turn_steps(seen)) <= p.WARM_UP_TURNS * steps:
            step_seconds = seen
        steps = min(fitting, p.TURN_GROWTH * steps)
    turn, life = task.turn_steps(step_seconds), task.life or float("inf")
    is_brief = geometric_mean(step_seconds) > p.LONG_STEP_SECONDS
    usual = 1 + (1 if is_brief else chance.randint(turn, p.WARM_UP_TURNS * turn))
    warm_up = max(min(usual, life // 2), task.steady.warm_up)
    for steps in _lengths(int(warm_up) - taken(), turn, chance):
        yield NextLap(steps, is_warm_up=True)

    due, start = max(task.timed_steps(step_seconds), task.long_steps - taken()), taken()
    for _ in range(1 + task.retakes * (not task.long_steps)):
        for steps in _lengths(int(min(due, life - taken())), turn, chance):
            yield NextLap(steps)
        found = stretches(laps, task.steady)
        due = sum(end - a for (a, end), is_crowded in found if is_crowded and a >= start - 1)
        start = taken()


def _lengths(total: int, usual: int, chance: random.Random) -> Iterator[int]:
    """In pairs of one length, for an order of the builds and its reverse."""
    while total > 0:
        steps = round(usual * chance.uniform(1 - p.TURN_JITTER, 1 + p.TURN_JITTER))
        if total < 3 * steps:  # the last pair takes all that is left
            yield from filter(None, (total - total // 2, total // 2))
            return
        yield from (steps, steps)
        total -= 2 * steps


def must_end(task: Task, laps: Sequence[Lap]) -> bool:
    """Whether a long process is about to fill the machine, or has slowed far beyond its plan."""
    has_own_limits = task.run_on and not task.run_on.while_growing
    if has_own_limits or not (task.long_steps and len(laps[0]) == len(laps[-1])):
        return False
    growth = max(last.memory - first.memory for first, last in zip(laps[0], laps[-1], strict=True))
    seconds = sum(turn.seconds for lap in laps for turn in lap)
    planned = task.long_steps * sum(task.step_seconds)
    return growth > p.MOST_GROWTH or seconds > p.LONGER**3 * planned
