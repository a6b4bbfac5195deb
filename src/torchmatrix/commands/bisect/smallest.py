"""The smallest set of changes that brings a fault about."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from torchmatrix.commands.bisect.state import Side

T = TypeVar("T")


@dataclass(frozen=True)
class SmallestCause(Generic[T]):
    changes: list[T]
    is_exact: bool  # This is false if some of the changes could not be tried apart.


def smallest(
    changes: Sequence[T], suspects: int, side_of: Callable[[list[T]], Side]
) -> SmallestCause[T]:
    """Return the smallest set of the changes that shows the fault.

    All the changes together show it, and the first `suspects` of them are tried first. The shortest
    start of the list that shows it ends with a change that is needed. That one is kept, and the
    search goes on among those before it, until the kept ones show it alone.
    """
    kept: list[T] = []
    is_exact, left = True, list(changes)
    while left:
        low, high, skipped = 0, len(left), set()
        while untried := [count for count in range(low + 1, high) if count not in skipped]:
            middle = min(untried, key=lambda count: abs(2 * count - low - high))
            # If the suspects together show the fault, the last of them is the likeliest cause.
            likely = [suspects, suspects - 1] if high == suspects else [suspects]
            count = next((guess for guess in likely if guess in untried), middle)
            side = side_of([*kept, *left[:count]])
            if side == "changed":
                high = count
            elif side == "unchanged":
                low = count
            else:
                skipped.add(count)
        is_exact &= high == low + 1
        kept, left = [*kept, *left[low:high]], left[:low]
        if left and side_of(kept) == "changed":
            break
    return SmallestCause(kept, is_exact)
