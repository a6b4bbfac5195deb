import heapq
import operator
import random
import statistics
from dataclasses import replace

import pytest

from torchmatrix.analysis.course import Courses, Pacing
from torchmatrix.measure.crowding import Crowding
from torchmatrix.measure.long_run import Allowance
from torchmatrix.measure.turns import Turns
from torchmatrix.model.case import Case, Workload
from torchmatrix.model.protocol import CountNeighbours, Neighbours, Opened, Timed, Turn
from torchmatrix.model.run import Plan


class Scripted:
    """A worker whose steps take a set time, so that the schedule can be read off."""

    is_running = True

    def __init__(self, name, seconds, journal):
        self.name, self.seconds, self.journal = name, seconds, journal
        self.shareable = {}

    def time_limit(self, case):
        return 1

    def open(self, case, checking, cold):
        self.journal.append((self.name, "open", 0))
        return lambda: Opened({})

    def ask(self, request, limit):
        if isinstance(request, Turn):
            self.journal.append((self.name, request.steps, request.warm))
        return Timed(self.seconds, 0, 0, {}, peak_memory=1, peak_gpu_memory=None)


class Preempted(Scripted):
    """It waits for a core, and takes twice as long, in the turns with these numbers."""

    def __init__(self, name, numbers, others):
        super().__init__(name, 0.001, [])
        self.numbers, self.others = numbers, others

    def ask(self, request, limit):
        if isinstance(request, CountNeighbours):
            return Neighbours(self.others)
        reply = super().ask(request, limit)
        is_hit = sum(warm > 0 for *_, warm in self.journal) in self.numbers
        return replace(reply, seconds=0.002, waited=0.03) if is_hit else reply


def turns_of(workers, seed=0):
    case = Case(Workload("w", "matmul"), {}, {"device": "cpu"})
    turns = Turns(case, workers, Plan(1, 0, turns=10), random.Random(seed), 1)
    turns.begin()
    return turns


def schedule(**seconds):
    journal = []
    workers = [Scripted(name, each, journal) for name, each in seconds.items()]
    samples = turns_of(workers).take(Pacing(), Crowding())
    return samples, journal[-len(samples[0].turns) * len(workers) :]


def test_short_steps_get_ten_rewarmed_turns_of_equal_counts_in_balanced_orders():
    samples, turns = schedule(a=0.001, b=0.004, c=0.002)
    assert [len(sample.turns) for sample in samples] == [10] * 3
    assert {(steps, warm) for _, steps, warm in turns} == {(15, 1)}
    orders = ["".join(name for name, *_ in turns[i : i + 3]) for i in range(0, 30, 3)]
    assert all(
        first == second[::-1] for first, second in zip(orders[::2], orders[1::2], strict=True)
    )
    assert len(set(orders[::2])) > 1


def test_no_build_is_always_set_up_first():
    firsts = set()
    for seed in range(8):
        journal = []
        turns_of([Scripted(name, 0.001, journal) for name in "ab"], seed).take(Pacing(), Crowding())
        firsts.add(journal[0][:2])
    assert firsts == {("a", "open"), ("b", "open")}


def test_long_steps_get_fewer_turns_and_no_rewarming():
    samples, turns = schedule(a=0.4, b=0.5)
    assert len(samples[0].turns) == 2
    assert {(steps, warm) for _, steps, warm in turns} == {(1, 0)}


@pytest.mark.parametrize(
    ("a", "b", "others", "slow"),
    [
        pytest.param(range(4, 10), range(4, 10), 1, [0, 0], id="a neighbour's are taken again"),
        pytest.param(range(4, 10), (), 1, [6, 0], id="one build's own count"),
        pytest.param(range(4, 10), range(4, 10), 0, [6, 6], id="so do both's, with no neighbour"),
    ],
)
def test_preempted_turns(a, b, others, slow):
    samples = turns_of([Preempted("a", a, others), Preempted("b", b, others)]).take(
        Pacing(), Crowding()
    )
    turns = [sample.turns for sample in sorted(samples, key=lambda sample: sample.build)]
    assert [(len(each), each.count(0.002)) for each in turns] == [(10, n) for n in slow]


def test_a_machine_that_is_always_crowded_still_gives_samples():
    turns, crowding = turns_of([Preempted(name, range(1, 99), 1) for name in "ab"]), Crowding()
    crowding.found_calm = False
    assert [sample.turns for sample in turns.take(Pacing(), crowding)] == [(0.002,) * 10] * 2
    assert not crowding.found_calm


def slow_timed_turns(a, b, neighbour):
    """`neighbour` has the numbers of the turns after which another program is running."""

    class Beside(Preempted):
        def ask(self, request, limit):
            self.others = int(sum(warm > 0 for *_, warm in self.journal) in neighbour)
            return super().ask(request, limit)

    samples = turns_of([Beside("a", a, 0), Beside("b", b, 0)]).take(Pacing(), Crowding())
    return {sample.build: sample.turns.count(0.002) for sample in samples}


def test_the_edges_of_a_neighbours_bursts_are_taken_again_though_they_hit_one_build():
    found = slow_timed_turns(a=(1, 2, 3, 9, 10), b=(1, 2, 8, 9, 10), neighbour=(1, 2, 8, 9, 10))
    assert found == {"a": 0, "b": 0}


def test_a_builds_own_waits_count_beside_programs_that_never_crowd_it():
    assert slow_timed_turns(a=(3, 7), b=(), neighbour=(3, 4)) == {"a": 2, "b": 0}


class InABurst(Scripted):
    """From step 300 to 700 some steps wait 4 ms for a core. Every 100th does `extra` work."""

    script_endings = 0

    def __init__(self, name, seed, others, extra):
        super().__init__(name, 0.002, [])
        self.rng, self.others, self.extra, self.taken = random.Random(seed), others, extra, 0

    def ask(self, request, limit):
        if isinstance(request, CountNeighbours):
            return Neighbours(self.others)
        numbers = range(self.taken + 1, self.taken + request.steps + 1)
        self.taken += request.steps
        waits = [0.004 * (300 < n < 700 and self.rng.random() < 0.5) for n in numbers]
        works = [self.seconds + self.extra * (n % 100 == 0) for n in numbers]
        times = list(map(operator.add, works, waits))
        timed = Timed(sum(times) / len(times), 0, sum(waits), {}, 1, None)
        slowest = dict(heapq.nlargest(4, enumerate(times), key=lambda pair: pair[1]))
        return replace(timed, median_step=statistics.median_low(times), slowest=slowest)


def period_found(others, extra):
    courses = Courses()
    for number in range(2):
        workers = [InABurst(name, f"{name}{number}", others, extra) for name in "ab"]
        courses.add(turns_of(workers).long_run(Allowance(9, 1000 if number else None), Crowding()))
    return courses.pacing("w[device=cpu]").period


def test_steps_that_a_neighbour_slowed_in_both_long_runs_are_no_periodic_work():
    assert period_found(others=1, extra=0) is None


def test_periodic_work_is_found_through_a_neighbours_burst():
    assert period_found(others=1, extra=0.1) == 100
