"""Which of a process's steps count, and what they took."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from torchmatrix.method.parameters import CROWDED_WAIT
from torchmatrix.model.run import TurnRecord

Lap = Sequence[TurnRecord]  # one turn of each build, all over the same steps
Stretch = tuple[int, int]  # This is a start and an end, counted in a process's recorded steps.


@dataclass(frozen=True)
class SteadyState:
    """A SteadyState says which steps stand for a case, in every build."""

    warm_up: int = 0  # This is the last step that is too early to count.
    cycle: int = 0  # If some steps do extra work, steps count only in multiples of this.
    rewarming: int = 0  # The other builds' turns slow down this many steps at the start of a turn.
    counts_warm_up: bool = False  # This is for a script that has ended before any timed turn.


def has_waited(turn: TurnRecord) -> bool:
    return turn.waited > CROWDED_WAIT * turn.wall_seconds


def crowded(laps: Sequence[Lap]) -> list[bool]:
    """Return, for each lap, whether another program took the cores during it.

    A turn's length is no evidence of that. A build also waits for its own threads, so another
    program must have been seen to run just after the lap, or after one beside it: a burst may begin
    or end within a lap.
    """
    hit = [any(turn.neighbours and has_waited(turn) for turn in lap) for lap in laps]
    if not any(hit):
        return hit
    return [
        any(hit[max(index - 1, 0) : index + 2]) and any(map(has_waited, lap))
        for index, lap in enumerate(laps)
    ]


def stretches(laps: Sequence[Lap], steady: SteadyState) -> list[tuple[Stretch, bool]]:
    """Return the stretches of steps that stand for the steady state, by turn or by cycle.

    Each comes with whether it was crowded.
    """
    edges = pairwise(accumulate((lap[0].steps for lap in laps), initial=0))
    timed = [
        (start, end, is_crowded)
        for lap, (start, end), is_crowded in zip(laps, edges, crowded(laps), strict=True)
        if (steady.counts_warm_up or not lap[0].is_warm_up) and lap[0].first > steady.warm_up
    ]
    if not (steady.cycle and timed):
        rewarmed = ((start + steady.rewarming, end, is_crowded) for start, end, is_crowded in timed)
        return [((start, end), is_crowded) for start, end, is_crowded in rewarmed if start < end]
    cycles = pairwise(range(timed[0][0], timed[-1][1] + 1, steady.cycle))
    busy = [(start, end) for start, end, is_crowded in timed if is_crowded]
    return [
        (
            (cycle_start, cycle_end),
            any(start < cycle_end and cycle_start < end for start, end in busy),
        )
        for cycle_start, cycle_end in cycles
    ]


def clock(turns: Sequence[TurnRecord], counts: ArrayLike) -> NDArray[np.float64]:
    """Return the seconds that a process had spent after each of these counts of recorded steps."""
    edges, nanoseconds = [0], [0]
    for turn in turns:
        start, batches = edges[-1], len(turn.nanoseconds)
        edges += [start + turn.steps * (index + 1) // batches for index in range(batches)]
        nanoseconds += turn.nanoseconds
    return np.asarray(np.interp(np.asarray(counts), edges, np.cumsum(nanoseconds) / 1e9))
