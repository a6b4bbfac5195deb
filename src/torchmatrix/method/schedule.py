"""From the run so far to the next round. It reads the noise and the clock, never who is faster."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from statistics import fmean

from torchmatrix.method import parameters as p
from torchmatrix.method.noise import noise_of
from torchmatrix.method.steady_state import course_in
from torchmatrix.method.task import RunOn, Task
from torchmatrix.method.times import Times
from torchmatrix.model.run import CaseRecord


@dataclass(frozen=True)
class Schedule:
    number: int  # of the round
    tasks: Mapping[str, Task]  # by case; those of a sweep have the same
    times_imports: bool
    seconds: float  # that it is expected to take, without any long process or full run

    @property
    def has_full_run(self) -> bool:
        return any(task.run_on and task.run_on.is_full for task in self.tasks.values())


def next_round(times: Times, cases: Collection[str]) -> Schedule:
    run = times.run
    leaders = {times.peers[name][0] for name in cases}
    imports = min((finished.phases.get("import", 0) for finished in run.rounds), default=0)
    tasks: dict[str, Task] = {}
    seconds = imports
    for case in (case for case in run.cases if case.name in leaders):
        task = known_task(times, case)
        if task.step_seconds:
            task, cost = _best(task, times, case, imports / len(leaders), len(leaders))
            steps, run_on = long_steps_due(times, case), full_run_due(times, case)
            if not (steps or run_on) and (span := times.span(case.name)):
                run_on, cost = RunOn(steps=span.last), whole_seconds(times, case.name)
            if steps or run_on:
                task = replace(task, forks=1, long_steps=steps, run_on=run_on)
            seconds += cost
        else:
            task = replace(task, run_on=full_run_due(times, case))
        tasks |= {name: task for name in times.peers[case.name] if name in cases}
    # A clear choice is made in the first few rounds, and needs no figure for the import.
    is_hurried = run.plan.question == "choice" and run.next_round <= p.LEAST_ROUNDS
    times_imports = run.next_round in p.IMPORT_ROUNDS and not is_hurried
    return Schedule(run.next_round, tasks, times_imports, seconds)


def plain_round(times: Times) -> Schedule:
    """One short fork of every case, for a race that needs no interval."""
    tasks = {case.name: known_task(times, case) for case in times.run.cases}
    return Schedule(times.run.next_round, tasks, times_imports=False, seconds=0)


def known_task(times: Times, case: CaseRecord) -> Task:
    """With what the case's processes have shown so far."""
    cells = [times.samples(place) for place in times.cells(case.name)]
    longest = [max(reversed(samples), key=lambda sample: sample.last) for samples in cells]
    lives = [case.steps, *(sample.life for samples in cells for sample in samples)]
    return Task(
        turn_seconds=p.TURN_SECONDS[case.device],
        step_seconds=tuple(sample.seconds / sample.steps for sample in longest),
        steady=times.steady_state(case.name),
        seen=min((sample.last for sample in longest), default=0),
        life=min(filter(None, lives), default=None),
        retakes=0 if times.is_always_crowded(case.name) else p.RETAKES,
    )


def _best(
    task: Task, times: Times, case: CaseRecord, imports: float, shares: int
) -> tuple[Task, float]:
    """The forks and turns with the least variance × time, or fewer if enough; and their time."""
    plan, noise = times.run.plan, noise_of(times, case.name)
    step = sum(task.step_seconds)
    set_up = sum(min(s.overhead for s in times.samples(at)) for at in times.cells(case.name))
    warm_up = max(task.steady.warm_up, task.turn_steps(task.step_seconds))
    sd = max(p.ENOUGH_OF_MARGIN * plan.margin, p.ENOUGH_OF_GAP * noise.gap)
    enough = min(sd, plan.precision or 1) ** 2
    options: list[tuple[float, float, int, int]] = []
    for turns in p.TURNS:
        steps = min(replace(task, turns=turns).timed_steps(task.step_seconds), task.life or 10**9)
        for forks in p.FORKS:
            seconds = forks * (set_up + (warm_up + steps) * step)
            if not options or imports + seconds <= plan.budget / p.PLANNED_ROUNDS / shares:
                worth = max(noise.of_round(forks, steps), enough) * (imports + seconds)
                options.append((worth, seconds, forks, turns))
    _, seconds, forks, turns = min(options)
    return replace(task, forks=forks, turns=turns), seconds


def full_run_due(times: Times, case: CaseRecord) -> RunOn | None:
    """Once, and again if a larger budget may reach an end that has not been seen."""
    run, cells = times.run, times.cells(case.name)
    is_first = case.starts_with_full_run and not run.rounds
    if case.kind != "own" or not ((cells or is_first) and run.plan.full_seconds):
        return None
    scripts = {each.name for each in run.cases if each.starts_with_full_run}
    scripts |= {
        sample.case for first in run.rounds[:1] for sample in first.samples if sample.work.step
    }
    seconds = run.plan.full_seconds / len({times.peers[name][0] for name in (*scripts, case.name)})
    has_end = is_first or bool(times.samples(cells[0])[0].work.step)
    if full := times.coverage[cells[0]].get("full run") if cells else None:
        stages = times.coverage[cells[0]].values()
        has_seen_all = full.ending == "error" or any(each.is_complete for each in stages)
        if has_seen_all or not has_end or seconds < p.PERIOD_SLACK * full.allowed:
            return None
    memory = p.FULLEST * (run.host.available or run.host.memory)
    if case.steps:  # the user has asked for them, however long they take
        return RunOn(steps=case.steps, memory=memory, is_full=True)
    return RunOn(seconds, while_growing=not has_end, memory=memory, is_full=True)


def whole_seconds(times: Times, case: str) -> float:
    """Of a round that times the case's whole span. 0 if its first steps will do."""
    if not (span := times.span(case)):
        return 0
    return sum(
        span.steps * times.mean_seconds(place) + min(s.overhead for s in times.samples(place))
        for place in times.cells(case)
    )


def long_steps_due(times: Times, case: CaseRecord) -> int:
    """The steps of a long process, if the case needs one: to see further, or to confirm."""
    run, cells = times.run, times.cells(case.name)
    if case.kind == "command" or not cells:  # each of a command's steps is a new process
        return 0
    task = known_task(times, case)
    turn = task.turn_steps(task.step_seconds)
    witnesses = {place: times.witnesses(place) for place in cells}
    first = min(forks[0].steps if forks else 0 for forks in witnesses.values())

    is_uniform = case.kind == "built-in" and not any(
        times.samples(at)[-1].compiling for at in cells
    )
    step = fmean(task.step_seconds)
    turns = p.BUILT_IN_TURNS if is_uniform else p.LONG_TURNS
    wanted = turns * max(min(turn, task.turn_seconds / step), 1)
    wanted = wanted if is_uniform else max(wanted, p.LONG_STEPS)
    # What changed late, or has not shown its period yet, needs a longer look.
    if any(c.settled > first / 2 or (c.cycle and not c.period) for c in map(times.course, cells)):
        wanted = max(wanted, 2 * first)
    all_cells = sum(each.device in build.devices for each in run.cases for build in run.builds)
    affordable = p.LONG_SHARE * run.plan.budget / all_cells / step
    wanted = int(min(wanted, affordable, task.life or math.inf))
    if wanted >= max(p.LONGER * first, p.LEAST_TURNS_SEEN * turn):
        return wanted
    unconfirmed = (
        course_in(place, *forks)
        for place, forks in witnesses.items()
        if 0 < len(forks) < p.WITNESSES
    )
    is_suspect = any(course.cycle or course.settled > 1 + turn for course in unconfirmed)
    return first + 1 if is_suspect and first else 0
