import random
from dataclasses import replace

import pytest

from torchmatrix.analysis.course import Pacing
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
    samples = turns_of(workers).take(Pacing())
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
        turns_of([Scripted(name, 0.001, journal) for name in "ab"], seed).take(Pacing())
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
    samples = turns_of([Preempted("a", a, others), Preempted("b", b, others)]).take(Pacing())
    turns = [sample.turns for sample in sorted(samples, key=lambda sample: sample.build)]
    assert [(len(each), each.count(0.002)) for each in turns] == [(10, n) for n in slow]


def test_a_machine_that_is_always_crowded_still_gives_samples():
    turns = turns_of([Preempted(name, range(1, 99), 1) for name in "ab"])
    assert [sample.turns for sample in turns.take(Pacing(), wait_for_calm=False)] == [
        (0.002,) * 10
    ] * 2
    assert not turns.found_calm
