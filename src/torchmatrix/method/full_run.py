"""How long a full run goes on, and what its memory does meanwhile."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torchmatrix.method import parameters as p
from torchmatrix.method.task import RunOn
from torchmatrix.model.run import TurnRecord

Turns = Sequence[TurnRecord]


@dataclass(frozen=True)
class RunProgress:
    """This is how far the processes that take turns together have got."""

    seconds: float  # since their first call
    steps: int  # of those that are still running
    running: Sequence[tuple[Turns, Turns]]  # the planned turns of each of those, and its later ones
    last_sound: Sequence[int]  # of every process: its last step with no NaN, failure or end


def goes_on(limits: RunOn, now: RunProgress) -> bool:
    if not now.running or now.seconds > limits.seconds or now.steps == limits.steps:
        return False
    latest = [(later or turns)[-1] for turns, later in now.running if later or turns]
    if sum(turn.memory for turn in latest) > limits.memory:
        return False
    # A build that is left alone has nothing to be compared with, once it has clearly outlived them.
    *others, _ = sorted(now.last_sound)
    turn = max((turn.steps for turn in latest), default=0)
    if others and now.steps > p.OUTLIVING * (others[-1] + turn):
        return False
    rises = (sum(growth([*turns, *later])) for turns, later in now.running)
    return not limits.while_growing or any(rise >= p.NOTABLE_GROWTH for rise in rises)


def growth(turns: Turns) -> list[int]:
    """Return the bytes by which peak memory rose in each part of a process's second half."""
    if len(turns) < 2 * p.GROWTH_PARTS:
        return [0] * p.GROWTH_PARTS
    # Memory is read once a turn, and parts that ended where a turn does would be unequal.
    edges = np.linspace(turns[-1].last / 2, turns[-1].last, p.GROWTH_PARTS + 1)
    peaks = np.interp(edges, [turn.last for turn in turns], [turn.memory for turn in turns])
    return [round(rise) for rise in np.diff(peaks)]
