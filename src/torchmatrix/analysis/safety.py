"""Whether an upgrade is safe. The gate's checks decide, so that the two never disagree."""

from dataclasses import dataclass
from typing import Literal

from torchmatrix.model.comparison import Analysis, Check


@dataclass(frozen=True)
class Safety:
    state: Literal["safe", "not safe", "not shown"]
    check: Check | None = None  # This is the first check that gives this state.


def safety(analysis: Analysis) -> Safety:
    """Return whether an upgrade is safe, not safe or not shown, with the check that decides it.

    A lack of rounds leaves the speed unsure, and does not hold back the rest of the answer.
    """
    if faults := [check for check in analysis.checks if check.cause == "fault"]:
        return Safety("not safe", faults[0])
    unseen = [check for check in analysis.checks if check.cause == "unseen"]
    return Safety("not shown", unseen[0]) if unseen else Safety("safe")
