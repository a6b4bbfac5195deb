"""A gap between two builds, split by the phases of a step and by Python function."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import get_args

from torchmatrix.analysis.differences import package_changes
from torchmatrix.model.comparison import Cell, Comparison, decided
from torchmatrix.model.dependencies import module_of
from torchmatrix.model.explanation import Portion, Split
from torchmatrix.model.protocol import Function, Phase, Sampled
from torchmatrix.model.run import Run

_MOST_OF_THE_GAP = 0.6
_STANDARD_ERRORS = 3  # A difference of sampled shares must be this large to be named.

_Side = tuple[Sampled, float]  # This has the samples of a build, and the seconds of its step.


def splits(run: Run, cells: Sequence[Cell], comparisons: Sequence[Comparison]) -> Iterator[Split]:
    """Yield a split by phase and function for each decided gap whose two sides were sampled.

    The sampler gives shares, which divide the step's time as the rounds have measured it.
    """
    sampled = {(sampling.build, sampling.case): sampling.sampled for sampling in run.samplings}
    seconds = {(cell.build, cell.case): cell.timing.seconds for cell in cells if cell.timing}
    builds = {build.name: build for build in run.builds}
    for comparison in decided(comparisons):
        names = (comparison.build, comparison.baseline)[:: 1 if comparison.speedup < 1 else -1]
        places = [(name, comparison.case) for name in names]
        if not all(place in sampled for place in places):
            continue
        slow, fast = ((sampled[place], seconds[place]) for place in places)
        phases = tuple(
            _portion(phase, slow, fast, slow[0].phases.get(phase, 0), fast[0].phases.get(phase, 0))
            for phase in get_args(Phase)
            if phase in slow[0].phases or phase in fast[0].phases
        )
        changed = set(map(module_of, package_changes(*(builds[name] for name in names))))
        function, portion = _function_behind(slow, fast, changed) or (None, None)
        yield Split(comparison.case, names[0], names[1], phases, function, portion)


def _portion(name: str, slow: _Side, fast: _Side, slow_share: float, fast_share: float) -> Portion:
    sides = (slow, slow_share), (fast, fast_share)
    variance = sum(step**2 * share / sampled.count for (sampled, step), share in sides)
    ours, theirs = slow[1] * slow_share, fast[1] * fast_share
    is_clear = ours - theirs > _STANDARD_ERRORS * math.sqrt(variance)
    return Portion(name, ours, theirs, is_clear and ours - theirs > (slow[1] - fast[1]) / 2)


def _function_behind(
    slow: _Side, fast: _Side, changed: Collection[str]
) -> tuple[Function, Portion] | None:
    """Return the innermost function that holds most of the gap, with what it calls.

    A package that differs between the builds comes before any other. torch's own functions are
    left to the profile of its operators.
    """
    fast_shares = {
        (function.place, function.file, function.name): function.share
        for function in fast[0].functions
    }
    portions = [
        (
            function,
            _portion(
                function.name,
                slow,
                fast,
                function.share,
                fast_shares.get((function.place, function.file, function.name), 0),
            ),
        )
        for function in slow[0].functions
    ]
    largest = max((portion.extra for _, portion in portions), default=0)
    holders = [
        (function, portion)
        for function, portion in portions
        if portion.holds_most and portion.extra >= _MOST_OF_THE_GAP * largest
    ]
    innermost = max(holders, key=lambda holder: holder[0].depth, default=None)
    if not innermost or innermost[0].package == "torch":
        return None
    suspects = [
        holder
        for holder in holders
        if holder[0].package in changed and holder[0].package != "torch"
    ]
    return max(suspects, key=lambda holder: holder[0].depth, default=innermost)
