"""A run's record by cell: its steady state, and a step's time in each round."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean, median

import numpy as np

from torchmatrix.method.agreements import merged_agreements
from torchmatrix.method.estimate import Ratios, ratios_of_totals
from torchmatrix.method.parameters import CONFIRMATIONS, LONGER, MOST_CROWDED
from torchmatrix.method.steady_state import course_in, steady_state
from torchmatrix.method.turns import SteadyState, clock, crowded, stretches
from torchmatrix.method.whole import Span, seconds_over, span_of
from torchmatrix.model.comparison import Course
from torchmatrix.model.run import Coverage, Fork, Run, Sample, Stage
from torchmatrix.model.sweeps import Place, peers_of


@dataclass(frozen=True)
class Process:
    """A Process is one cell in one fork."""

    round: int
    fork: Fork
    sample: Sample


@dataclass(frozen=True)
class CountedSteps:
    """This is the part of a process that stands for the steady state."""

    steps: int
    seconds: float  # This is the time of a step, or the figure that a script prints.
    parts: tuple[float, ...]  # These are the same for each turn or cycle, divided by `seconds`.


class Times:
    def __init__(self, run: Run) -> None:
        self.run, self.peers = run, peers_of(run)
        self.outcomes = {
            (outcome.build, outcome.case): outcome
            for past_round in run.rounds
            for outcome in past_round.outcomes
        }
        self.agreements = merged_agreements(
            (agreement for past_round in run.rounds for agreement in past_round.agreements),
            run.plan.accept,
        )
        self.coverage: dict[Place, dict[Stage, Coverage]] = defaultdict(dict)
        for coverage in (record for finished in run.rounds for record in finished.coverage):
            self.coverage[coverage.build, coverage.case][coverage.stage] = coverage
        self._baselines = {case.name: run.baselines[case.device] for case in run.cases}
        self._processes: dict[str, dict[str, list[Process]]] = defaultdict(dict)  # by case, build
        for finished in run.rounds:
            for fork in finished.forks:
                for sample in fork.samples:
                    # A cell that failed in any round has no figures: the rest would flatter it.
                    if (sample.build, sample.case) not in self.outcomes:
                        own = self._processes[sample.case].setdefault(sample.build, [])
                        own.append(Process(finished.number, fork, sample))
        self._counted: dict[Place, list[tuple[Process, CountedSteps]]] = {}
        self._seconds: dict[Place, dict[int, float]] = {}
        self._spans: dict[str, Span | None] = {}
        # By case, this is the share of the timed steps that no other program disturbed.
        self._clean_shares: dict[str, float] = {}

    def cells(self, case: str) -> list[Place]:
        """Return the cells that take turns together: this case's, and the others' in its sweep."""
        return [(build, peer) for peer in self.peers[case] for build in self._processes[peer]]

    def baseline(self, case: str) -> Place:
        return self._baselines[case], case

    def processes(self, place: Place) -> Sequence[Process]:
        return self._processes[place[1]].get(place[0], ())

    def samples(self, place: Place) -> list[Sample]:
        return [process.sample for process in self.processes(place)]

    def long_forks(self, place: Place) -> list[Fork]:
        """Return the forks in which this cell had a long process, the longest first."""
        forks = [process.fork for process in self.processes(place) if process.sample.is_long]
        return sorted(forks, key=lambda fork: -fork.steps)

    def longest_forks(self, place: Place) -> list[Fork]:
        """Return the long forks that ran about as far as the longest."""
        forks = self.long_forks(place)[:CONFIRMATIONS]
        return [fork for fork in forks if LONGER * fork.steps > forks[0].steps]

    def course(self, place: Place) -> Course:
        """Return the cell's course, as far as two or more long processes agree on it."""
        forks = self.long_forks(place)[: max(len(self.longest_forks(place)), 2)]
        course = course_in(place, *forks) if forks else Course()
        # One process has enough turns to show the rewarming, but confirms nothing else.
        if len(forks) == 1:
            course = Course(rewarming=course.rewarming)
        failures = (sample.failure for sample in self.samples(place) if sample.failure)
        return replace(course, failure=next(failures, None))

    def steady_state(self, case: str) -> SteadyState:
        return steady_state(map(self.course, self.cells(case)))

    def span(self, case: str) -> Span | None:
        """Return the steps that a process must cover to count.

        Return None if the first steps are like the whole.
        """
        if case not in self._spans:
            self._spans |= dict.fromkeys(self.peers[case], self._span(case))
        return self._spans[case]

    def _span(self, case: str) -> Span | None:
        processes = [process for place in self.cells(case) for process in self.processes(place)]
        latest = max((process.round for process in processes if process.sample.is_full), default=0)
        steady = self.steady_state(case) if latest else SteadyState()

        def elsewhere(sample: Sample) -> float:
            place = sample.build, sample.case
            others = (
                process.fork for process in self.processes(place) if not process.sample.is_full
            )
            counted = (_counted(fork, steady, False) for fork in others)
            return fmean([by_place[place].seconds for by_place in counted if by_place] or [0])

        short = (process.sample.last for process in processes if not process.sample.is_long)
        reach = max(short, default=0)
        for fork in {
            process.fork: None
            for process in processes
            if process.sample.is_full and process.round == latest
        }:
            others = tuple(map(elsewhere, fork.samples))
            if span := span_of(fork, steady, others if all(others) else (), reach):
                return span
        return None

    def is_too_busy(self, case: str) -> bool:
        """Return whether other programs have spoiled most of a case's timed steps."""
        return self._clean_share(case) < 0.5

    def has_clean_turns(self, case: str) -> bool:
        """Return whether any of the case's timed turns were undisturbed by other programs.

        Without any, the crowded turns give an estimate, which must never become a verdict.
        """
        return self._clean_share(case) > 0

    def _clean_share(self, case: str) -> float:
        for place in self.cells(case):
            self.counted(place)
        return self._clean_shares.get(case, 1)

    def counted(self, place: Place) -> list[tuple[Process, CountedSteps]]:
        if place not in self._counted and self.processes(place):
            self._count(place[1])
        return self._counted.get(place, [])

    def _count(self, case: str) -> None:
        span = self.span(case)

        def by(
            steady: SteadyState, *, calm: bool
        ) -> dict[Place, list[tuple[Process, CountedSteps]]]:
            def count(fork: Fork) -> dict[Place, CountedSteps]:
                if span:
                    return _counted_whole(fork, span, steady, calm)
                return _counted(fork, steady, calm)

            return {
                place: [
                    (process, counted[place])
                    for process in self.processes(place)
                    if (counted := count(process.fork))
                ]
                for place in self.cells(case)
            }

        def steps(cells: Mapping[Place, Sequence[tuple[Process, CountedSteps]]]) -> int:
            return min(sum(counted.steps for _, counted in own) for own in cells.values())

        # Where no process has reached the steady state, what was timed is all that there is.
        for steady in (self.steady_state(case), SteadyState(), SteadyState(counts_warm_up=True)):
            clean, with_crowded = by(steady, calm=True), by(steady, calm=False)
            if steps(with_crowded):
                self._clean_shares |= dict.fromkeys(
                    self.peers[case], steps(clean) / steps(with_crowded)
                )
                break
        self._counted |= clean if steps(clean) else with_crowded

    def seconds(self, place: Place) -> dict[int, float]:
        """Return a step's time in each round, as the mean over the round's forks."""
        if place not in self._seconds:
            base = _means(self.counted(self.baseline(place[1])))
            of_round = {number: seconds for (number, _), seconds in base.items()}
            # Builds that were timed in separate groups are scaled by how the baseline fared there.
            self._seconds[place] = {
                number: seconds * of_round[number] / base[number, group] if base else seconds
                for (number, group), seconds in _means(self.counted(place)).items()
                if (number, group) in base or not base
            }
        return self._seconds[place]

    def mean_seconds(self, place: Place) -> float:
        seconds, weights = self.seconds(place), self._weights(place)
        return sum(seconds[number] * weights[number] for number in seconds) / sum(
            weights[number] for number in seconds
        )

    def ratios(self, place: Place, reference: Place) -> Ratios:
        """Return ratios by round, whose mean is the log of the speedup of `place` over `other`."""
        weights = self._weights(place)
        ours, theirs = (
            {
                number: seconds * weights[number]
                for number, seconds in self.seconds(side).items()
                if number in weights
            }
            for side in (place, reference)
        )
        return ratios_of_totals(ours, theirs)

    def _weights(self, place: Place) -> dict[int, float]:
        """Return the weight of each round.

        A round counts by its steps, but for no more than the median round, since it is only one
        import.
        """
        steps = Counter[int]()
        for process, counted in self.counted(place):
            steps[process.round] += counted.steps
        usual = median(steps.values()) if steps else 0
        return {number: min(count / usual, 1) for number, count in steps.items()}

    def last_round(self, case: str) -> int:
        return max((processes[-1].round for processes in self._processes[case].values()), default=0)


def _means(counted: Sequence[tuple[Process, CountedSteps]]) -> dict[tuple[int, int], float]:
    """Return the mean seconds of a step, by round and group."""
    seconds_by_group = defaultdict(list)
    for process, steps in counted:
        seconds_by_group[process.round, process.sample.group].append(steps.seconds)
    return {key: math.fsum(seconds) / len(seconds) for key, seconds in seconds_by_group.items()}


@lru_cache(maxsize=8192)
def _counted_whole(
    fork: Fork, span: Span, steady: SteadyState, calm: bool
) -> dict[Place, CountedSteps]:
    """Return each cell's time over the whole span.

    The result is empty if the fork has not covered the span, or too much of it was crowded.
    """
    laps = list(zip(*(sample.all_turns for sample in fork.samples), strict=False))
    spoiled = [lap for lap, is_crowded in zip(laps, crowded(laps), strict=True) if is_crowded]
    spoiled = [lap for lap in spoiled if calm and span.holds(lap[0])]
    cells = {}
    for index, sample in enumerate(fork.samples):
        if not (seconds := seconds_over(sample, span, steady.rewarming)):
            return {}
        lost = sum(lap[index].seconds for lap in spoiled)
        steps = span.steps - sum(lap[index].steps for lap in spoiled)
        if lost > MOST_CROWDED * seconds * span.steps or steps <= 0:
            return {}
        seconds = (seconds * span.steps - lost) / steps
        cells[sample.build, sample.case] = CountedSteps(steps, seconds, (1.0,))
    return cells


@lru_cache(maxsize=8192)  # A run is judged again after every round.
def _counted(fork: Fork, steady: SteadyState, calm: bool) -> dict[Place, CountedSteps]:
    """Return the counted part of each cell's process, or nothing if none of the steps count."""
    timed_stretches = stretches(fork.laps, steady)
    if not calm and not any(is_crowded for _, is_crowded in timed_stretches):
        return _counted(fork, steady, True)
    kept = np.array(
        [stretch for stretch, is_crowded in timed_stretches if not (calm and is_crowded)]
    )
    if not len(kept):
        return {}
    steps, cells = kept[:, 1] - kept[:, 0], {}
    for sample in fork.samples:
        spent = np.diff(clock(sample.turns, kept)).ravel()
        seconds = float(spent.sum() / steps.sum())
        parts = (spent / steps / seconds).tolist()
        timed = [turn for turn in sample.turns if steady.counts_warm_up or not turn.is_warm_up]
        if figures := [turn.figure for turn in timed if turn.figure]:
            seconds = fmean(figures)
            parts = [figure / seconds for figure in figures]
        cells[sample.build, sample.case] = CountedSteps(int(steps.sum()), seconds, tuple(parts))
    return cells
