"""How far one series of values or one array is from another."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from torchmatrix.method.judge import stretches
from torchmatrix.model.protocol import Sketch
from torchmatrix.model.results import Distance

Array = NDArray[np.float64]
BROKEN = Distance(is_broken=True)
# A metric is grossly off if its final level differs by this share of its size, or of the range that
# it has moved through.
_GROSS_LEVEL = 0.25
_GROSS_LABELS = 0.5
_LONG = 8  # A series of this many values has a typical size, and is not constant by chance.
# A last digit that is worth less than this share of its number may be off by one in any value.
_FINE_DIGIT = 0.02
# A last digit that is worth more may be off by one in only this share of a series.
_FEW_FLIPS = 0.2
_DECIMAL = re.compile(r"[.eEnN]")  # This also finds nan and inf.


def of_cells(
    ours: Sequence[str], theirs: Sequence[str], typical: float = 0.0
) -> tuple[Distance, int] | None:
    """Return the distance of equally many values as they were written, and the most telling place.

    `typical` is the size of their neighbours, beside which a value near zero may be rounding.
    """
    if ours == theirs:
        return None
    try:
        our_values, their_values = np.array(ours, np.float64), np.array(theirs, np.float64)
    except ValueError:
        return of_labels(np.array(ours, object) != np.array(theirs, object))
    if not any(map(_DECIMAL.search, (*ours, *theirs))):
        unequal = np.array(ours, object) != np.array(theirs, object)
        (labels, place), (sizes, _) = of_labels(unequal), of_series(our_values, their_values)
        is_shuffled = (
            len(ours) >= _LONG
            and labels.is_gross
            and _apart(our_values, their_values) > _GROSS_LABELS
        )
        return replace(sizes, labels=labels.labels, is_gross=sizes.is_gross or is_shuffled), place
    differing = np.flatnonzero(our_values != their_values).tolist()
    digits = np.zeros(len(our_values))
    digits[differing] = [
        min(_last_digit(ours[index]), _last_digit(theirs[index])) for index in differing
    ]
    distance, place = of_series(
        _without_rounding(our_values, their_values, digits), their_values, typical
    )
    return replace(distance, ratio=_ratio(our_values, their_values, digits / 2)), place


def of_labels(unequal: NDArray[np.bool_]) -> tuple[Distance, int]:
    share = float(unequal.mean())
    return Distance(labels=_short(share), is_gross=share > _GROSS_LABELS), int(unequal.argmax())


def of_series(ours: Array, theirs: Array, typical: float = 0.0) -> tuple[Distance, int]:
    """Return the distance of equally many numbers, and the first place that is far off."""
    is_finite = np.isfinite(ours) & np.isfinite(theirs)
    misplaced = ~is_finite & (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    if misplaced.any():
        return BROKEN, int(misplaced.argmax())
    our_values, their_values = np.where(is_finite, ours, 0), np.where(is_finite, theirs, 0)
    gaps = errors_of(our_values, their_values, typical)
    worst = float(np.abs(gaps).max(initial=0))
    if not worst:
        return Distance(), 0
    place = int((np.abs(gaps) >= worst / 10).argmax())
    if len(our_values) >= _LONG and _has_become_constant(our_values, their_values):
        return BROKEN, place
    parts = [
        gaps[start:end]
        for start, end in takewhile(lambda stretch: stretch[0] < len(gaps), stretches())
    ]
    levels = [
        float(values[-max(len(values) // 4, 1) :].mean()) for values in (our_values, their_values)
    ]
    scale = max(*map(abs, levels), float(np.ptp(their_values)), typical)
    distance = Distance(
        values=_short(worst),
        stretches=tuple(_short(np.abs(part).max()) for part in parts if len(parts) > 1),
        biases=tuple(_short(abs(np.median(part))) for part in parts if len(parts) > 1),
        ratio=_ratio(our_values, their_values, np.where(our_values == our_values.round(), 0.5, 0)),
        is_gross=abs(levels[0] - levels[1]) > _GROSS_LEVEL * scale,
    )
    return distance, place


def errors_of(ours: Array, theirs: Array, typical: float = 0.0) -> Array:
    """Return each gap with its sign, as a share of its value's size plus that of a typical one."""
    if len(theirs) >= _LONG:
        typical = float(np.median(np.abs(theirs)))
    sizes = np.maximum(np.abs(ours), np.abs(theirs)) + typical
    return np.asarray((ours - theirs) / np.where(sizes > 0, sizes, 1))


def of_sketches(ours: Sketch, theirs: Sketch) -> Distance:
    if (ours.dtype, ours.shape, ours.not_finite) != (theirs.dtype, theirs.shape, theirs.not_finite):
        return BROKEN
    our_sample, their_sample = (
        np.nan_to_num(sketch.sample, nan=0, posinf=0, neginf=0) for sketch in (ours, theirs)
    )
    is_zeroed = theirs.norm > 0 and ours.norm == 0 and len(their_sample) > 1
    if is_zeroed or (len(our_sample) >= _LONG and _has_become_constant(our_sample, their_sample)):
        return BROKEN
    if len(our_sample) == 1:
        distance, _ = of_series(our_sample, their_sample)
    else:
        sums = np.array(ours.sums), np.array(theirs.sums)
        distance = Distance(
            values=_short(_apart(*sums) if ours.sums else _apart(our_sample, their_sample)),
            norm=_short(abs(ours.norm - theirs.norm) / (max(ours.norm, theirs.norm) or 1)),
            distribution=_short(_apart(np.sort(our_sample), np.sort(their_sample))),
        )
    if "float" in ours.dtype or "complex" in ours.dtype:
        return distance
    share = max(float((our_sample != their_sample).mean()), 1 / math.prod(ours.shape))
    is_gross = distance.is_gross or (
        len(our_sample) > 1 and min(share, distance.values) > _GROSS_LABELS
    )
    return replace(distance, labels=_short(share), is_gross=is_gross)


def of_counts(ours: int, theirs: int) -> float:
    return _short(abs(ours - theirs) / max(ours, theirs, 1))


def with_equal_digits(ours: str, theirs: str) -> tuple[str, str]:
    """Return the coarser number twice if it is the other one rounded, or else both unchanged.

    A line with a new wording may print a new number of digits too.
    """
    if "." not in ours or "." not in theirs:
        return ours, theirs
    coarser = max(ours, theirs, key=_last_digit)
    is_rounded = abs(float(ours) - float(theirs)) <= 0.501 * _last_digit(coarser)
    return (coarser, coarser) if is_rounded else (ours, theirs)


def has_many_digits(number: str, least: int) -> bool:
    """Return whether a number has enough digits to look measured. People choose short settings."""
    digits = number.lower().partition("e")[0]
    return "." in digits and len(digits.replace(".", "").strip("-0")) >= least


def _without_rounding(ours: Array, theirs: Array, digits: Array) -> Array:
    """Return our values, with theirs wherever the two may have been rounded from the same one."""
    with np.errstate(invalid="ignore"):
        sizes = np.maximum(np.abs(ours), np.abs(theirs))
        is_flipped = (digits > 0) & (np.abs(ours - theirs) <= 1.01 * digits)
    is_coarse = is_flipped & (digits > _FINE_DIGIT * sizes)
    has_one_digit = len(ours) < _LONG and (digits[is_coarse] * 10 >= sizes[is_coarse]).any()
    if has_one_digit or is_coarse.sum() > max(_FEW_FLIPS * len(ours), 1):
        is_flipped &= ~is_coarse
    return np.where(is_flipped, theirs, ours)


def _last_digit(number: str) -> float:
    """Return the value of a number's last digit, which is how far rounding can part two numbers."""
    digits, _, exponent = number.lower().partition("e")
    if "." not in digits:
        return 1.0 if digits.lstrip("-").isdigit() and not exponent else 0.0
    return float(f"1e{int(exponent or 0) - len(digits.partition('.')[2])}")


def _ratio(ours: Array, theirs: Array, least: Array) -> float:
    """Return the median ratio of the values that differ. A printed 0 stands for up to `least`."""
    differs = (ours != theirs) & np.isfinite(ours) & np.isfinite(theirs)
    our_sizes, their_sizes = (
        np.maximum(np.abs(values), least)[differs] for values in (ours, theirs)
    )
    usable = (our_sizes > 0) & (their_sizes > 0)
    return _short(np.median(our_sizes[usable] / their_sizes[usable])) if usable.any() else 1.0


def _has_become_constant(ours: Array, theirs: Array) -> bool:
    """Return whether our series is constant while many of their values vary.

    A few are not enough, since a series with a few outliers may well lack them in another run.
    """
    return bool(np.ptp(ours) == 0 and (theirs != np.median(theirs)).mean() > _FEW_FLIPS)


def _apart(ours: Array, theirs: Array) -> float:
    # This avoids numpy's BLAS, whose idle threads would go on spinning while builds are timed.
    gap, our_norm, their_norm = (
        math.sqrt(np.square(values).sum()) for values in (ours - theirs, ours, theirs)
    )
    return gap / max(our_norm, their_norm) if 0 < gap < math.inf else 0.0


def _short(value: float | np.floating) -> float:
    """Keep three digits, since a run stores many of these."""
    return float(f"{value:.3g}") if math.isfinite(value) else 1.0
