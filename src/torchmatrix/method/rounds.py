"""A run's loop: which rounds it takes within its budget."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torchmatrix.method.parameters import LEAST_ROUNDS
from torchmatrix.method.schedule import Schedule, long_steps_due, next_round, whole_seconds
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

    If it `may_stretch`, it goes on until every case has an interval, but not for whole runs.
    """
    had = len(run.rounds)
    while cases := wanted(run):
        times = Times(run)
        is_first, left = len(run.rounds) == had, seconds_left()
        taken = [case for case in cases if is_first or _is_worth_going_on(times, case, left)]
        if not taken:
            break
        schedule = next_round(times, taken)
        is_owed = is_first or (may_stretch and rounds_lacking(times, taken) > 0)
        is_owed |= schedule.has_full_run and (left > 0 or run.plan.question != "choice")
        if schedule.seconds > left and not is_owed:
            break
        run = replace(run, rounds=(*run.rounds, measure(times, schedule)))
    return replace(run, ended="budget" if cases else "settled")


def _is_worth_going_on(times: Times, name: str, seconds_left: float) -> bool:
    """Not with whole runs of which too few fit for an interval: they would starve other cases."""
    [case] = [case for case in times.run.cases if case.name == name]
    needed = whole_seconds(times, name) * max(rounds_lacking(times, [name]), 1)
    return needed <= max(seconds_left, 0) or bool(long_steps_due(times, case))


def rounds_lacking(times: Times, cases: Sequence[str]) -> int:
    """For an interval in each. Rounds that were too early or too short do not count."""
    counts = [max(map(len, map(times.seconds, times.cells(case))), default=0) for case in cases]
    return LEAST_ROUNDS - min(counts)
