"""One build's full or shortened run, and what is stored of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

import numpy as np

from torchmatrix.analysis.outputs.differences import Program
from torchmatrix.method.turns import clock
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import Failure, Results
from torchmatrix.model.run import Agreement, Coverage, Outcome, TurnRecord

_MOST_POINTS = 300


@dataclass(frozen=True)
class Followed:
    results: Results
    coverage: Coverage  # whose build, case and stage the caller sets

    @property
    def program(self) -> Program:
        return Program(self.results, has_ended=self.coverage.ending == "end")


@dataclass
class Seen:
    """What a stage adds to its round."""

    agreements: list[Agreement] = field(default_factory=list)
    coverage: list[Coverage] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)


def followed(
    results: Results,
    case: Case,
    turns: Sequence[TurnRecord],
    ending: Failure | None,
    error: str | None,
) -> Followed:
    has_its_steps = results.steps == case.workload.steps
    coverage = Coverage(
        build="",
        case="",
        stage="full run",
        steps=results.steps,
        ending="error" if error else "end" if ending else "steps" if has_its_steps else "limit",
        reason=error or "",
        seconds=round(
            sum(t.seconds for t in turns) + (ending.nanoseconds / 1e9 if ending else 0), 3
        ),
        progress=results.progress,
        is_loss=results.is_loss,
        curve=_thinned(results.curve),
        step_seconds=_step_seconds(turns),
    )
    return Followed(results, coverage)


def _edges(count: int) -> list[int]:
    return sorted({round(each) for each in np.linspace(0, count, _MOST_POINTS + 1)})


def _thinned(curve: Sequence[tuple[int, float]]) -> tuple[tuple[int, float | None], ...]:
    edges, points = _edges(len(curve)), {}
    for start, end in pairwise(edges):
        values = [value for _, value in curve[start:end]]
        is_finite = all(map(math.isfinite, values))
        points[curve[end - 1][0]] = float(f"{fmean(values):.6g}") if is_finite else None
    return tuple(points.items())


def _step_seconds(turns: Sequence[TurnRecord]) -> tuple[tuple[int, float], ...]:
    edges = _edges(sum(turn.steps for turn in turns))
    seconds = np.diff(clock(turns, edges)) / np.diff(edges)
    return tuple((end + 1, float(f"{x:.4g}")) for end, x in zip(edges[1:], seconds, strict=True))
