"""The one judge of results. It is a pure function of what a run has stored; see docs/outputs.md."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchmatrix.model.results import Control, Distance, Result, ResultState

NUMBER_FACTOR = 10  # A number may differ by this multiple of what the controls show.
_LABEL_FACTOR = 4  # A share of labels depends less on luck, and cannot exceed 1.
# Once common random numbers have shown a result to agree, the runs as they are need only be free
# of a gross difference. Up to this share, no more seeds are run to see that.
_NOT_GROSS = 0.1
_CLOCK_RATIO = 5  # A control's clock is 30 times as fast, and no noise moves a metric this far.
_SMALL_MOVE = 0.3
_STRETCH_GROWTH = 1.3
# When two trainings part is a matter of luck, so a control may do so this much sooner or later.
_LUCK_FACTOR, _LUCK_POINTS = 3, 10


def judged(result: Result, accepted: Sequence[str]) -> Result:
    state = state_of(result)
    if state in ("changed", "not compared") and is_accepted(result, accepted):
        state = "accepted"
    return result if state == result.state else replace(result, state=state)


def is_accepted(result: Result, patterns: Sequence[str]) -> bool:
    """Return whether any pattern matches the result's name or its source.

    Only * is special in a pattern, since names have brackets. A source stands for all its parts.
    """
    expressions = (".*".join(map(re.escape, pattern.strip().split("*"))) for pattern in patterns)
    return any(
        re.fullmatch(expression, name)
        for expression in expressions
        for name in (result.name, result.source)
    )


def state_of(result: Result) -> ResultState:
    difference, common = result.difference, result.common
    if difference is None or (not result.problem and is_within(difference, [], result.tolerance)):
        return "same"
    if result.bookkeeping:
        return "incidental"
    if result.problem:
        return "not compared"
    noise = [control.distance for control in result.controls if control.kind != "other seeds"]
    spread = [control.distance for control in result.controls]
    if common and is_within(common, [], result.tolerance) and _is_usual(difference, spread):
        return "varies"
    if _moves_with_the_clock(result):
        return "incidental"
    if common and not result.drew_alike:
        decisive, is_explained = difference, is_within(difference, spread, result.tolerance)
    elif is_within(difference, noise, result.tolerance):
        decisive, is_explained = (
            difference,
            not common or is_within(common, noise, result.tolerance),
        )
    elif common:
        decisive = common
        is_explained = is_within(common, noise, result.tolerance) and _is_usual(difference, spread)
    else:
        decisive, is_explained = difference, False
    if not is_explained:
        return "changed"
    return "not compared" if decisive.is_gross or decisive.is_broken else "varies"


def may_depend_on_seeds(result: Result) -> bool:
    """Return whether runs with other seeds could still show that a changed result only varies."""
    if result.state != "changed" or not (result.common and result.difference):
        return False
    hoped_for = Control("other seeds", result.difference)
    return state_of(replace(result, controls=(*result.controls, hoped_for))) != "changed"


def is_within(difference: Distance, controls: Sequence[Distance], tolerance: float) -> bool:
    """Return whether every aspect is within the tolerance, or within what the controls show."""
    if difference.is_broken:
        return any(control.is_broken for control in controls)
    for aspect, factor, least in (
        ("values", NUMBER_FACTOR, tolerance),
        ("norm", NUMBER_FACTOR, tolerance),
        ("distribution", NUMBER_FACTOR, tolerance),
        ("labels", _LABEL_FACTOR, 0),
        ("count", NUMBER_FACTOR, 0),
    ):
        usual = max((getattr(control, aspect) for control in controls), default=0)
        if getattr(difference, aspect) > max(least, factor * usual):
            return False
    return first_stretch_beyond(difference, controls, tolerance) is None


def first_stretch_beyond(
    difference: Distance, controls: Sequence[Distance], tolerance: float
) -> int | None:
    """Return the first stretch of a series that is off by more than the controls are near it."""
    if not difference.stretches or max(difference.stretches) <= tolerance:
        return None
    longest = max(len(distance.stretches) for distance in (difference, *controls))
    spans = [span for _, span in zip(range(longest), stretches(), strict=False)]
    for number, (start, end) in enumerate(spans[: len(difference.stretches)]):
        near = [
            index
            for index, (first, last) in enumerate(spans)
            if start <= _LUCK_FACTOR * last and first < _LUCK_FACTOR * end + _LUCK_POINTS
        ]
        for aspect in ("stretches", "biases"):
            shown = (getattr(control, aspect) for control in controls)
            # If a control has ended sooner, its last stretch stands in for the later ones.
            usual = (
                errors[min(index, len(errors) - 1)] for errors in shown if errors for index in near
            )
            allowed = max(tolerance, NUMBER_FACTOR * max(usual, default=0))
            if getattr(difference, aspect)[number] > allowed:
                return number
    return None


def stretches() -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each stretch of a series. They grow longer without end."""
    start = 0
    while True:
        end = max(round(start * _STRETCH_GROWTH), start + 1)
        yield start, end
        start = end


def _is_usual(difference: Distance, spread: Sequence[Distance]) -> bool:
    """Return whether other draws can account for it. They decide counts and labels by luck."""
    if difference.is_broken:  # For example, one draw leads to a checkpoint and another does not.
        return any(control.is_broken for control in spread)
    is_luck = not difference.is_gross
    sizes = replace(difference, count=0, labels=0 if is_luck else difference.labels)
    return is_within(sizes, spread, _NOT_GROSS)


def _moves_with_the_clock(result: Result) -> bool:
    """Return whether it is a time, an amount of memory, a process id or the like."""
    # Other seeds or a nudge can multiply a small count too, so it takes a plain repeat to tell.
    if result.is_tensor or not any(control.kind == "repeat" for control in result.controls):
        return False
    for control in result.controls:
        moved = control.distance
        # A decimal that has moved only a little is no duration, and may be a metric with noise.
        is_small = not (moved.labels or moved.count) and moved.values < _SMALL_MOVE
        if control.kind == "repeat" and control.is_steady and not (is_small or moved.is_broken):
            return True
    ratios = [control.distance.ratio for control in result.controls]
    return min(ratios) >= _CLOCK_RATIO or max(ratios) <= 1 / _CLOCK_RATIO
