"""Two loss curves, against how far the baseline's parts from itself."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Curve = Sequence[tuple[int, float]]  # steps and values
FAR_BEYOND = 10  # times what a control shows
_WINDOW = 1.3  # its last point ÷ its first
# When curves part is a matter of luck, so a control may do so this many times later.
_LATER, _LEAST_LATER = 3, 10


def gaps(ours: Curve, theirs: Curve) -> Array:
    """At each point, with its sign, as a share of its size plus that of a typical one."""
    count = min(len(ours), len(theirs))
    mine, other = (np.array([value for _, value in curve[:count]]) for curve in (ours, theirs))
    is_finite = np.isfinite(mine) & np.isfinite(other)
    if not is_finite.any():
        return np.zeros(count)
    mine, other = np.where(is_finite, mine, 0), np.where(is_finite, other, 0)
    sizes = np.maximum(np.abs(mine), np.abs(other)) + np.median(np.abs(other[is_finite]))
    return np.asarray((mine - other) / np.where(sizes > 0, sizes, 1))


def first_parting(found: Array, controls: Sequence[Array], tolerance: float) -> int | None:
    """The first point that is off, alone or with its window, beyond what the controls explain."""
    edges = [0]
    while edges[-1] < len(found):
        edges.append(min(max(round(edges[-1] * _WINDOW), edges[-1] + 1), len(found)))
    windows = list(pairwise(edges))
    for start, end in windows:
        here, reach = found[start:end], _LATER * end + _LEAST_LATER
        if np.abs(here).max() <= tolerance or any(len(each) <= start for each in controls):
            continue
        largest = max((np.abs(each[:reach]).max() for each in controls), default=0)
        is_off = np.abs(here) > max(tolerance, FAR_BEYOND * largest)
        if is_off.any():
            return start + int(is_off.argmax())
        # Where curves have parted for good, one that lies to one side for long still shows.
        near = [(a, b) for a, b in windows if start <= _LATER * b and a < reach]
        biases = (abs(np.median(each[a:b])) for each in controls for a, b in near if a < len(each))
        if abs(np.median(here)) > max(tolerance, FAR_BEYOND * max(biases, default=0)):
            return (start + end) // 2
    return None
