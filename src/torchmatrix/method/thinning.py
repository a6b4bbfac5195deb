"""A process's loss and time by step, in few enough points to store and draw."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np

from torchmatrix.method.turns import clock
from torchmatrix.model.run import TurnRecord

_MOST_POINTS = 300


def _edges(count: int) -> list[int]:
    return sorted({round(edge) for edge in np.linspace(0, count, _MOST_POINTS + 1)})


def thinned(curve: Sequence[tuple[int, float]]) -> tuple[tuple[int, float | None], ...]:
    edges, points = _edges(len(curve)), {}
    for start, end in pairwise(edges):
        values = [value for _, value in curve[start:end]]
        is_finite = all(map(math.isfinite, values))
        points[curve[end - 1][0]] = float(f"{fmean(values):.6g}") if is_finite else None
    return tuple(points.items())


def step_seconds(turns: Sequence[TurnRecord]) -> tuple[tuple[int, float], ...]:
    if not turns:
        return ()
    edges = _edges(sum(turn.steps for turn in turns))
    seconds = np.diff(clock(turns, edges)) / np.diff(edges)
    return tuple(
        (end + 1, float(f"{mean:.4g}")) for end, mean in zip(edges[1:], seconds, strict=True)
    )
