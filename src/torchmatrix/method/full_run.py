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

    seconds: float  # This counts from their first call.
    steps: int  # Those that are still running have each taken this many.
    # For each running process, this has its planned turns and its later ones.
    running: Sequence[tuple[Turns, Turns]]
    # For every process, this has its last step with no NaN, failure or end.
    last_sound: Sequence[int]


def goes_on(limits: RunOn, now: RunProgress) -> bool:
    if not now.running or now.seconds > limits.seconds or now.steps == limits.steps:
        return False
    latest = [(later or turns)[-1] for turns, later in now.running if later or turns]
    if sum(turn.memory for turn in latest) > limits.memory:
        return False
    # Stop once one build has clearly outlived the others, since it has nothing to be compared with.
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
