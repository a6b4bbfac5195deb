"""What long runs show of a step: when it settles, and whether some steps do extra work.

A machine's speed drifts and it stalls, so one process proves little. What the workload itself does
comes at the same step numbers in a second one.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

from torchmatrix.analysis.settling import Departures, departures, final_time, settled_in_all
from torchmatrix.model.comparison import Course
from torchmatrix.model.run import Trace
from torchmatrix.model.sweeps import Peers

_NOTABLE_WORK = 0.02  # of all the time
_NOTABLE_START, _PLAIN_START = math.log(1.3), math.log(2)  # in two processes, and in one
_NOTABLE_SLOWING, _PLAIN_SLOWING = 1.2, 1.6


@dataclass(frozen=True)
class Pacing:
    """What a case's rounds must do to see the steady state of every build."""

    settled: int = 0  # steps to run before any is timed
    period: int | None = None  # the timed steps should be a multiple of this
    seen: int | None = None  # the steps that every long run has lasted
    long_rewarming: bool = False  # before each turn


class Courses:
    def __init__(self, traces: Iterable[Trace] = (), peers: Peers | None = None) -> None:
        self._peers = peers or {}
        self._traces: dict[str, dict[str, list[Trace]]] = defaultdict(dict)  # by case and build
        self._courses: dict[tuple[str, str], Course] = {}
        self.add(traces)

    def add(self, traces: Iterable[Trace]) -> None:
        self._courses.clear()
        for trace in traces:
            # A longer run replaces the earlier ones.
            earlier = self.traces(trace.build, trace.case) if trace.is_repeat else []
            self._traces[trace.case][trace.build] = [*earlier, trace]

    def traces(self, build: str, case: str) -> list[Trace]:
        return self._traces[case].get(build, [])

    def course(self, build: str, case: str) -> Course:
        if (build, case) not in self._courses:
            traces = self.traces(build, case)
            self._courses[build, case] = _course(traces, list(map(self._departures, traces)))
        return self._courses[build, case]

    def pacing(self, case: str) -> Pacing:
        """The same for all the cases of a sweep."""
        cases = self._peers.get(case, [case])
        cells = [(build, each) for each in cases for build in self._traces[each]]
        courses = [self.course(*cell) for cell in cells]
        if any(course.failure for course in courses):  # rounds must stay short
            return Pacing(seen=0)
        periods = [course.period for course in courses if course.period]
        period = None
        if periods:
            common = math.lcm(*periods)
            period = common if common <= 4 * max(periods) else max(periods)
        seen = min((self.traces(*cell)[0].steps for cell in cells), default=None)
        return Pacing(
            settled=max((course.settled for course in courses), default=0),
            period=period,
            seen=seen,
            long_rewarming=any(t.recovers_slowly for cell in cells for t in self.traces(*cell)),
        )

    def steps_to_confirm(self, build: str, case: str) -> int:
        """For a second long run, if the first showed what may have been the machine's doing."""
        traces = self.traces(build, case)
        if len(traces) != 1 or traces[0].failure:
            return 0
        [trace] = traces
        settled = self._departures(trace).settled
        later = {step: extra for step, extra in _large_slow_steps(trace).items() if step > settled}
        if _is_notable(trace, later) or _slowing(trace) > _NOTABLE_SLOWING:
            return trace.steps
        return min(3 * settled, trace.steps)

    def changes_speed(self, build: str, case: str) -> bool:
        """Unlike single slow steps, that shows only beside the other builds."""
        traces = self.traces(build, case)
        return any(
            self._departures(trace).settled or _slowing(trace) > _NOTABLE_SLOWING
            for trace in traces
        )

    def _departures(self, trace: Trace) -> Departures:
        """Against the other cells of the same long run, which shared its noise."""
        index = self.traces(trace.build, trace.case).index(trace)
        peers = [
            traces[index]
            for case in self._peers.get(trace.case, [trace.case])
            for traces in self._traces[case].values()
            if index < len(traces) and traces[index] is not trace
            if traces[index].ends == trace.ends
        ]
        return departures(trace, peers)


def _course(traces: Sequence[Trace], departed: Sequence[Departures]) -> Course:
    if not traces:
        return Course()
    latest = traces[-1]
    if latest.failure:
        return Course(failure=latest.failure)
    settled = settled_in_all(departed)
    course = _with_extra_work(Course(settled=settled), traces)
    is_confirmed = len(traces) > 1
    if (slowing := min(map(_slowing, traces))) > (
        _NOTABLE_SLOWING if is_confirmed else _PLAIN_SLOWING
    ):
        return replace(course, slowing=slowing)
    starts = [_start(trace, settled) for trace in traces]
    logs = [math.log(factor) for _, factor in starts]
    least = _NOTABLE_START if is_confirmed else _PLAIN_START
    if min(logs) > least or max(logs) < -least:
        return replace(course, early_steps=starts[-1][0], early_factor=starts[-1][1])
    return course


def _slowing(trace: Trace) -> float:
    """The last fifth ÷ the first, if each fifth is slower than the one before."""
    size = len(trace.turns) // 5
    if size < 2:
        return 1
    levels = [median(trace.turns[index * size : (index + 1) * size]) for index in range(5)]
    is_rising = all(later > 1.04 * earlier for earlier, later in pairwise(levels))
    return levels[-1] / levels[0] if is_rising else 1


def _start(trace: Trace, settled: int) -> tuple[int, float]:
    """How many steps ran at another speed, and their time ÷ the final one."""
    early = [turn for turn, end in zip(trace.turns, trace.ends, strict=True) if end <= settled]
    if not early:
        return 0, 1
    final, level = final_time(trace), median(early[: max(len(early) // 2, 1)])
    if level == final:
        return 0, 1
    # The change falls inside some turn, but the time lost says how many steps it took.
    lost = sum((turn - final) * count for turn, count in zip(early, trace.counts, strict=False))
    return min(max(1 + round(lost / (level - final)), 1), settled), level / final


def _large_slow_steps(trace: Trace) -> dict[int, float]:
    if not trace.turns:
        return {}
    usual = median(trace.turns)
    return {step: extra for step, extra in trace.slow_steps.items() if extra > usual}


def _is_notable(trace: Trace, slow_steps: dict[int, float]) -> bool:
    seconds = sum(turn * count for turn, count in zip(trace.turns, trace.counts, strict=True))
    return sum(slow_steps.values()) > _NOTABLE_WORK * seconds


def _with_extra_work(course: Course, traces: Sequence[Trace]) -> Course:
    latest, is_confirmed = traces[-1], len(traces) > 1
    slow = {
        step: min(trace.slow_steps[step] for trace in traces)
        for step in _large_slow_steps(latest)
        if step > course.settled and all(step in trace.slow_steps for trace in traces)
    }
    if not _is_notable(latest, slow):
        return course
    # Smaller ones that come more often are in every round anyway.
    largest = max(slow.values()) if is_confirmed else 0
    steps = sorted(step for step, extra in slow.items() if extra > largest / 4)
    gaps = Counter(later - earlier for earlier, later in pairwise(steps))
    for gap, count in gaps.most_common(1):
        if count >= 2 and gap * count >= (latest.steps - course.settled) / 2:
            return replace(course, period=gap)
    if not is_confirmed:
        return course
    if steps[-1] < 0.45 * latest.steps:  # it did not come back: late compiling, say
        return replace(course, settled=steps[-1])
    if len(steps) == 1:
        return replace(course, period=steps[0])
    if max(gaps) <= 1.2 * min(gaps):
        return replace(course, period=round((steps[-1] - steps[0]) / (len(steps) - 1)))
    return replace(course, period=latest.steps - course.settled)  # irregular, so all of it counts
