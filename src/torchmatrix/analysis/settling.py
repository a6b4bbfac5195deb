"""The step after which a build's speed stays as it is, from one long run or from two."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from torchmatrix.model.run import Trace

LEAST_TURNS = 8  # from which a change can be told
_CHANGE = 0.05  # in log-time against the other builds, unless the noise is larger
_COMMON_CHANGE = math.log(1.6)  # in a build's own log-time, which drifts with the machine
_EARLY_CHANGE, _EARLY_TURNS = math.log(1.15), 10  # the same, in a process's first turns
_MOSTLY = 0.75
_SAME_PLACE = 0.1  # of its step number, by which a change may move between two processes


@dataclass(frozen=True)
class Stretch:
    """Steps that ran at another speed than the last ones."""

    first: int
    last: int
    is_slower: bool


@dataclass(frozen=True)
class Departures:
    """Where one process was not at its final speed."""

    early: int = 0  # the last step of a slow start within its first few turns
    own: Stretch | None = None  # by its own times, which the machine moves too
    relative: tuple[Stretch, ...] = ()  # against the other builds, which shared its noise
    turn_steps: int = 1  # how finely it can place a change

    @property
    def settled(self) -> int:
        """The last step that was not yet at the final speed, erring late. 0 if there is none."""
        stretches = [*self.relative, *([self.own] if self.own else [])]
        return max([self.early, *(stretch.last for stretch in stretches)])


def departures(trace: Trace, peers: Sequence[Trace]) -> Departures:
    """`peers` are the other builds of the same long run."""
    if len(trace.turns) < LEAST_TURNS:
        return Departures()
    own = _off_final(trace)
    relative: list[Stretch] = []
    if peers:
        theirs = map(median, zip(*map(_off_final, peers), strict=True))
        logs = [mine - other for mine, other in zip(own, theirs, strict=True)]
        relative = [each for each in _stretches(trace, logs, _CHANGE) if each]
    early_turns = _slow_early_turns(own)
    usual_warm_up = 1 if trace.counts[-1] == 1 else 2  # turns; a long step gets fewer
    return Departures(
        early=trace.ends[early_turns - 1] if early_turns > usual_warm_up else 0,
        own=_from_the_start(_stretches(trace, own, _COMMON_CHANGE)),
        relative=tuple(relative),
        turn_steps=max(trace.counts),
    )


def settled_in_all(processes: Sequence[Departures]) -> int:
    """Counts only what every process showed, in the same direction and at the same steps."""
    first, *others = processes
    if not others:
        return first.settled
    steps = [min(process.early for process in processes)]
    for other in others:
        steps += [_shared_own_change(first, other), _shared_relative_change(first, other)]
    return max(steps)


def _shared_own_change(one: Departures, other: Departures) -> int:
    """Another program's bursts look like this too, so the change must end at the same step.

    Missing one costs no verdict: what changes in every build alike leaves their ratio as it was.
    """
    if not (one.own and other.own) or one.own.is_slower != other.own.is_slower:
        return 0
    earlier, later = sorted((one.own.last, other.own.last))
    slack = _SAME_PLACE * later + 2 * max(one.turn_steps, other.turn_steps)
    return earlier if later - earlier <= slack else 0


def _shared_relative_change(one: Departures, other: Departures) -> int:
    overlaps = (
        min(a.last, b.last)
        for a in one.relative
        for b in other.relative
        if a.is_slower == b.is_slower and max(a.first, b.first) <= min(a.last, b.last)
    )
    return max(overlaps, default=0)


def final_time(trace: Trace) -> float:
    return median(trace.turns[-max(len(trace.turns) // 4, 1) :])


def _off_final(trace: Trace) -> list[float]:
    final = final_time(trace)
    return [math.log(turn / final) for turn in trace.turns]


def _slow_early_turns(logs: Sequence[float]) -> int:
    """The count of turns up to the last two slow ones in a row, among the first few.

    A round would time just these, and skipping them costs little. So a small change counts.
    """
    early = logs[: min(_EARLY_TURNS, 3 * len(logs) // 4)]
    pairs = enumerate(pairwise(early), 2)
    return max((turn for turn, pair in pairs if min(pair) > _EARLY_CHANGE), default=0)


def _stretches(trace: Trace, logs: Sequence[float], least: float) -> list[Stretch | None]:
    """A window that slides over the turns. None where its median is that of the last quarter."""
    quarter = len(logs) // 4
    final = median(logs[-quarter:])
    noise = 1.05 * median(abs(b - a) for a, b in pairwise(logs))  # an SD that a step does not move
    found: list[Stretch | None] = []
    for end in range(3, len(logs) - quarter // 2 + 1, 1 + len(logs) // 100):
        start = end - max(end // 3, 3)
        error = 1.25 * noise * math.sqrt(1 / (end - start) + 1 / quarter)
        gap = median(logs[start:end]) - final
        first = trace.ends[start - 1] + 1 if start else 1
        departs = abs(gap) > max(least, 4 * error)
        found.append(Stretch(first, trace.ends[end - 1], is_slower=gap > 0) if departs else None)
    return found


def _from_the_start(windows: Sequence[Stretch | None]) -> Stretch | None:
    """The longest start that mostly departs one way. A burst in mid-run is the machine's."""
    counts = {True: 0, False: 0}
    longest = None
    for number, window in enumerate(windows, 1):
        if window:
            counts[window.is_slower] += 1
            if counts[window.is_slower] >= _MOSTLY * number:
                longest = Stretch(1, window.last, window.is_slower)
    return longest
