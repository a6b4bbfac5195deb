"""A long run: one process of each build takes many more steps than a round would give it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from statistics import median, quantiles

from torchmatrix.analysis.course import Courses
from torchmatrix.analysis.settling import LEAST_TURNS, departures
from torchmatrix.measure.crowding import Crowding
from torchmatrix.measure.laps import Lap, OpenCase, rounded_times, slow_steps, steps_for
from torchmatrix.model.protocol import Turn
from torchmatrix.model.run import Trace
from torchmatrix.model.sweeps import Place

_ENOUGH_STEPS, _ENOUGH_SECONDS = 1000, 3.0  # both, for each build
_LEAST_STEPS = 32
_BRIEF_TURNS = 16
_OVERRUN = 3  # times its allowance, to reach the least steps or to see a change out
_MOST_GROWTH = 1e9  # bytes; a leak is found without filling the machine
_SLOW_RECOVERY = 1.04  # how much more a build gains within a turn than another does


@dataclass(frozen=True)
class Allowance:
    seconds: float  # for each build
    steps: int | None = None  # where it repeats an earlier long run
    only: tuple[str, ...] = ()  # the builds that repeat it, if the others need not
    is_brief: bool = False  # it only has to show the warm-up


def allowance_for(
    places: Mapping[str, Place], courses: Courses, seconds: float, *, is_uniform: bool
) -> Allowance | None:
    """None if these cells, which are by their workers' names, need no long run now.

    A case `is_uniform` if it is known to do the same work at every step.
    """
    traces = [courses.traces(*place) for place in places.values()]
    firsts = [each[0] for each in traces if each]
    if not seconds or any(trace.failure for each in traces for trace in each):
        return None
    # A resumed run has a larger budget.
    if len(firsts) < len(places) or any(t.cut_at and seconds > 2 * t.cut_at for t in firsts):
        return Allowance(seconds, is_brief=is_uniform)
    due = {name: steps for name in places if (steps := courses.steps_to_confirm(*places[name]))}
    if any(courses.changes_speed(*places[name]) for name in due):
        return Allowance(seconds, max(due.values()))
    if not due or is_uniform:  # then its slow steps were the machine's
        return None
    return Allowance(seconds, max(due.values()), tuple(due) if len(due) < len(places) else ())


def long_run(
    opened: OpenCase, allowance: Allowance, turn_seconds: float, crowding: Crowding
) -> tuple[list[Trace], list[Lap]]:
    """Follows the first call."""
    laps: list[Lap] = []
    steps, seconds, allowed, is_cut = 1, 0.0, allowance.seconds, True
    endings = {worker: worker.script_endings for worker in opened.workers}
    crowding.begin(opened)
    while opened.workers:
        lap = opened.lap(Turn(steps))
        if not lap.turns:
            break
        if any(worker.script_endings > earlier for worker, earlier in endings.items()):
            is_cut = False  # a script's whole life has been seen
            break
        laps.append(replace(lap, is_crowded=crowding.is_crowded(opened, [lap])))
        opened.workers.reverse()
        seconds += steps * sum(turn.seconds for turn in lap.turns.values()) / len(lap.turns)
        is_enough = opened.steps_taken >= _ENOUGH_STEPS and seconds >= _ENOUGH_SECONDS
        is_enough |= allowance.is_brief and len(laps) >= _BRIEF_TURNS
        if _is_leaking(laps):
            is_cut = False
            break
        if allowance.steps:
            if opened.steps_taken >= allowance.steps and len(laps) >= LEAST_TURNS:
                break
        elif is_enough or seconds >= allowed:
            has_few_steps = opened.steps_taken < _LEAST_STEPS and not allowance.is_brief
            is_due = has_few_steps or _is_unsettled(opened, laps)
            if seconds >= _OVERRUN * allowance.seconds or not is_due:
                is_cut = not is_enough
                break
            allowed = min(1.25 * seconds, _OVERRUN * allowance.seconds)
        # By the last few laps, so that one slow step does not shorten the next turn.
        times = [median(each.turns[name].seconds for each in laps[-3:]) for name in lap.turns]
        steps = min(steps_for(times, turn_seconds), 8 * steps)
    cut_at = allowance.seconds if is_cut else None
    traces = _traces(opened, laps)
    # On a GPU, a single step's time is only that of its launch.
    slow = _slow_to_recover(laps) if opened.case.device == "cpu" else set()
    is_repeat = bool(allowance.steps)
    return [
        replace(t, cut_at=cut_at, is_repeat=is_repeat, recovers_slowly=t.build in slow)
        for t in traces
    ], laps


def _slow_to_recover(laps: Sequence[Lap]) -> set[str]:
    """The builds that speed up within most of their turns, by more than another build does.

    A server's last cache can hold hundreds of megabytes, and takes about ten steps to fill again.
    Short turns would hide what a build gains by fitting in it.
    """
    ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
    for lap in laps:
        for (name, ours), (other, theirs) in permutations(lap.turns.items(), 2):
            if ours.early_ratio and theirs.early_ratio:
                ratios[name, other].append(ours.early_ratio / theirs.early_ratio)
    return {
        name
        for (name, _), found in ratios.items()
        if len(found) >= LEAST_TURNS and median(found) > _SLOW_RECOVERY and quantiles(found)[0] > 1
    }


def _is_unsettled(opened: OpenCase, laps: Sequence[Lap]) -> bool:
    traces = _traces(opened, laps)
    found = (departures(t, [other for other in traces if other is not t]) for t in traces)
    return max(each.settled for each in found) > opened.steps_taken / 2


def _is_leaking(laps: Sequence[Lap]) -> bool:
    first, last = laps[0].turns, laps[-1].turns
    return any(last[name].peak_memory - first[name].peak_memory > _MOST_GROWTH for name in last)


def _traces(opened: OpenCase, laps: Sequence[Lap]) -> list[Trace]:
    return [
        Trace(
            build=build,
            case=opened.case.name,
            ends=tuple(lap.start + lap.steps - 1 for lap in laps),
            turns=rounded_times(laps, build),
            slow_steps=slow_steps(laps, build),
        )
        for build in sorted(laps[-1].turns if laps else (worker.name for worker in opened.workers))
    ]
