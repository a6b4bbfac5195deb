"""Whether another program took the cores during some turns.

Nothing here reads which build was faster, so taking turns again cannot bias the result.
"""

from collections.abc import Sequence

from torchmatrix.measure.laps import Lap, OpenCase
from torchmatrix.model.protocol import CountNeighbours

_PREEMPTED = 0.1  # of a turn, that some thread spent waiting for a core
_RETAKE_SECONDS = 2.0  # about what a round's start costs
_OUTWAIT_SECONDS = 6.0  # a round of crowded turns alone is far noisier than the others


class Crowding:
    """What one run has seen of the other programs on its machine."""

    def __init__(self) -> None:
        self.found_calm = True  # in some turn of the last case that was timed
        self._has_crowded = False
        self._had_neighbour = False  # at the last look

    def patience(self, *, has_calm_turns: bool) -> float:
        """The seconds of a case's crowded turns that are worth taking again."""
        if not self.found_calm:  # the machine may be crowded all the time
            return 0
        return _RETAKE_SECONDS if has_calm_turns else _OUTWAIT_SECONDS

    def begin(self, opened: OpenCase) -> None:
        """Call it before a series of laps."""
        if self._has_crowded:
            self._had_neighbour = _has_neighbour(opened)

    def is_crowded(self, opened: OpenCase, laps: Sequence[Lap]) -> bool:
        """Call it right after these laps."""
        waited = [
            [turn.waited > _PREEMPTED * turn.seconds * lap.steps for turn in lap.turns.values()]
            for lap in laps
        ]
        all_waited = any(map(all, waited))
        if not (all_waited or (self._has_crowded and any(map(any, waited)))):
            return False
        before, self._had_neighbour = self._had_neighbour, _has_neighbour(opened)
        if all_waited and self._had_neighbour:
            self._has_crowded = True
            return True
        # A burst that began or ended during these laps may have hit just one build.
        return self._has_crowded and before != self._had_neighbour


def _has_neighbour(opened: OpenCase) -> bool:
    """Builds also wait for their own threads. All are frozen now, so what runs is not theirs."""
    first = opened.workers[:1]
    replies = opened.ask_each("a step", lambda w: w.ask(CountNeighbours(), 10), only=first)
    return any(reply.running for reply in replies.values())
