import random
from dataclasses import replace

import pytest

from support.runs import empty_run, sample
from torchmatrix.method.schedule import next_round
from torchmatrix.method.task import Task, next_laps
from torchmatrix.method.times import Times
from torchmatrix.method.turns import SteadyState
from torchmatrix.model.run import Round, TurnRecord


def chosen(*, turn=0.0, fork=0.0, luck=0.0, gap=1.0, imports=3, setup=0.05):
    """After eight rounds of two forks, with these SDs for a turn, a fork and an import."""
    rng, rounds = random.Random(0), []
    for number in range(1, 9):
        samples, level = [], 0.03 * gap * (1 + luck * (-1) ** number)
        for index in range(2):
            usual = level * (1 + fork * (-1) ** index)
            ours = [usual * rng.lognormvariate(0, turn) for _ in range(50)]
            more = {"fork": index, "overhead": setup}
            samples += [sample("a", "case", [0.03] * 50, **more), sample("b", "case", ours, **more)]
        rounds.append(Round(number, 9, tuple(samples), phases={"import": imports}))
    run = empty_run(["a", "b"])
    run = replace(run, rounds=tuple(rounds), cases=(replace(run.cases[0], kind="command"),))
    task = next_round(Times(run), ["case"]).tasks["case"]
    return task.forks, task.turns


def test_time_goes_to_the_level_that_has_the_noise():
    forks, turns = chosen(turn=0.3)
    assert forks * turns >= 48
    assert chosen(fork=0.1) == (8, 6)
    assert chosen(turn=0.02, luck=0.2) == (1, 6)


def test_a_slow_setup_is_not_repeated():
    assert chosen(fork=0.1, setup=2)[0] == 1


@pytest.mark.parametrize("noise", [{"turn": 0.01}, {"turn": 0.2, "gap": 3}], ids=["quiet", "plain"])
def test_what_a_few_turns_will_settle_gets_no_more(noise):
    assert chosen(**noise) == (1, 6)


def timed_laps(task, seconds, crowded=()):
    """The steps of each. Those with their number in `crowded` meet a neighbour."""
    laps, timed = [], []
    for planned in next_laps(replace(task, step_seconds=(seconds,)), laps, random.Random(0)):
        timed += [] if planned.is_warm_up else [planned.steps]
        first, wait = laps[-1][0].last + 1 if laps else 2, 9 * (len(timed) in crowded)
        time = (round(1e9 * seconds * planned.steps),)
        laps.append([TurnRecord(first, planned.steps, time, planned.is_warm_up, wait, 1)])
    return timed


@pytest.mark.parametrize(("seconds", "steps"), [(0.001, 360), (0.4, 2), (5, 1)])
def test_long_steps_get_fewer_turns(seconds, steps):
    assert sum(timed_laps(Task(0.03), seconds)) == steps


def test_turns_come_in_pairs_of_changing_length():
    laps = timed_laps(Task(0.03), 0.001)[:-2]
    assert laps[::2] == laps[1::2] and len(set(laps)) > 1


def test_crowded_turns_are_taken_again_but_not_for_ever():
    assert len(timed_laps(Task(0.03), 0.03, crowded=[3, 4])) == 14
    assert len(timed_laps(Task(0.03), 0.03, crowded=range(1, 99))) == 36


def test_a_crowded_period_is_taken_again_whole():
    task = Task(0.03, steady=SteadyState(cycle=20))
    assert sum(timed_laps(task, 0.03, crowded=[3])) == 40


def test_no_process_is_asked_for_more_steps_than_its_script_has():
    assert sum(timed_laps(Task(0.03, step_seconds=(0.001,), life=50), 0.001)) < 50


@pytest.mark.parametrize(("faults", "warm_up"), [(100, (1, 2)), (16_000, (7,)), (1500, (14,))])
def test_steps_with_many_page_faults_warm_up_until_their_pages_are_recycled(faults, warm_up):
    """Three builds take steps of 50 ms, as alexnet does."""
    laps = []
    for planned in next_laps(Task(0.03, step_seconds=(0.05,) * 3), laps, random.Random(0)):
        turn = TurnRecord(len(laps) + 2, 1, (50_000_000,), planned.is_warm_up, faults=faults)
        laps.append([turn] * 3)
    assert sum(lap[0].is_warm_up for lap in laps) in warm_up
