"""A run's loop: which rounds it takes within its budget."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torchmatrix.method.parameters import LEAST_ROUNDS
from torchmatrix.method.schedule import Schedule, next_round
from torchmatrix.method.times import Times
from torchmatrix.model.run import Round, Run

Wanted = Callable[[Run], Sequence[str]]  # the cases that need another round


def with_rounds(
    run: Run,
    measure: Callable[[Times, Schedule], Round],
    seconds_left: Callable[[], float],
    wanted: Wanted,
    *,
    may_stretch: bool,
) -> Run:
    """Until no case is wanted, or the next round would not fit. There is always a first one.

    If it `may_stretch`, it goes on until every case has an interval.
    """
    had = len(run.rounds)
    while cases := wanted(run):
        times = Times(run)
        schedule = next_round(times, cases)
        is_owed = len(run.rounds) == had or (may_stretch and rounds_lacking(times, cases) > 0)
        if schedule.seconds > seconds_left() and not is_owed:
            break
        run = replace(run, rounds=(*run.rounds, measure(times, schedule)))
    return replace(run, ended="budget" if cases else "settled")


def rounds_lacking(times: Times, cases: Sequence[str]) -> int:
    """For an interval in each. Rounds that were too early or too short do not count."""
    counts = [max(map(len, map(times.seconds, times.cells(case))), default=0) for case in cases]
    return LEAST_ROUNDS - min(counts)
