"""From the run so far to the next round. It reads the noise and the clock, never who is faster."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from statistics import median

from torchmatrix.method import parameters as p
from torchmatrix.method.noise import noise_of
from torchmatrix.method.steady_state import course_in
from torchmatrix.method.task import RunOn, Task
from torchmatrix.method.times import Times
from torchmatrix.model.run import CaseRecord


@dataclass(frozen=True)
class Schedule:
    number: int  # This is the round's number.
    tasks: Mapping[str, Task]  # These are keyed by case. The cases of a sweep have the same task.
    times_imports: bool
    seconds: float  # This is its expected duration, without any long process or full run.

    @property
    def has_full_run(self) -> bool:
        return any(task.is_full_run for task in self.tasks.values())

    def shared_among(self, groups: int) -> "Schedule":
        """Return the schedule for one of several groups, which share a full run's time."""
        tasks = {
            name: replace(task, run_on=replace(task.run_on, seconds=task.run_on.seconds / groups))
            for name, task in self.tasks.items()
            if task.run_on
        }
        return replace(self, tasks={**self.tasks, **tasks})


def full_runs(times: Times, *, of_all_cases: bool) -> Schedule | None:
    """Return the round that shows each case's course, and follows the user's own programs.

    It is the first. A resumed run repeats it for the scripts whose end a larger budget may reach.
    """
    due = {case.name: full_run_due(times, case) for case in times.run.cases}
    tasks: dict[str, Task] = {}
    for case in times.run.cases:
        if times.peers[case.name][0] == case.name and (of_all_cases or due[case.name]):
            task = known_task(times, case)
            steps = long_steps_due(times, case)
            task = replace(task, long_steps=steps, run_on=due[case.name])
            tasks |= dict.fromkeys(times.peers[case.name], task)
    return Schedule(times.run.next_round, tasks, times_imports=False, seconds=0) if tasks else None


def next_round(times: Times, cases: Collection[str]) -> Schedule:
    run = times.run
    leaders = {times.peers[name][0] for name in cases}
    # A script imports torch itself in its first round, and its second reuses the check's import.
    imports = median([finished.phases.get("import", 0) for finished in run.rounds[-3:]] or [0])
    tasks: dict[str, Task] = {}
    seconds = imports
    for case in (case for case in run.cases if case.name in leaders):
        task = known_task(times, case)
        if task.step_seconds:
            task, cost = _best(task, times, case, imports / len(leaders), len(leaders))
            steps, run_on = long_steps_due(times, case), None
            if not steps and (span := times.span(case.name)):
                run_on, cost = RunOn(steps=span.last), whole_seconds(times, case.name)
            if steps or run_on:
                task = replace(task, forks=1, long_steps=steps, run_on=run_on)
            seconds += cost
        tasks |= {name: task for name in times.peers[case.name] if name in cases}
    return Schedule(run.next_round, tasks, run.next_round in p.IMPORT_ROUNDS, seconds)


def plain_round(times: Times) -> Schedule:
    """Schedule one short fork of every case, for a race that needs no interval."""
    tasks = {
        case.name: replace(known_task(times, case), watch_seconds=0) for case in times.run.cases
    }
    return Schedule(times.run.next_round, tasks, times_imports=False, seconds=0)


def known_task(times: Times, case: CaseRecord) -> Task:
    """Return the case's task, filled in with what its processes have shown so far."""
    cells = [times.samples(place) for place in times.cells(case.name)]
    longest = [max(reversed(samples), key=lambda sample: sample.last) for samples in cells]
    lives = [case.steps, *(sample.life for samples in cells for sample in samples)]
    run = times.run
    all_cells = sum(
        any_case.device in build.devices for any_case in run.cases for build in run.builds
    )
    is_compiled = any(samples[-1].compiling for samples in cells)
    return Task(
        watch_seconds=p.LONG_SHARE * run.plan.budget / all_cells,
        is_whole_process=case.kind == "command",
        is_timed=run.plan.question != "results",
        is_uniform=case.kind == "built-in" and not is_compiled,
        turn_seconds=p.TURN_SECONDS[case.device],
        step_seconds=tuple(sample.seconds / sample.steps for sample in longest),
        steady=times.steady_state(case.name),
        seen=min((sample.last for sample in longest), default=0),
        life=min(filter(None, lives), default=None),
        retakes=0 if times.is_too_busy(case.name) else p.RETAKES,
    )


def _best(
    task: Task, times: Times, case: CaseRecord, imports: float, shares: int
) -> tuple[Task, float]:
    """Return the task with the best counts of forks and turns, and the seconds that it takes.

    The best counts have the least variance × time, or are smaller if that is precise enough.
    """
    plan, noise = times.run.plan, noise_of(times, case.name)
    step = sum(task.step_seconds)
    set_up = sum(
        min(sample.overhead for sample in times.samples(place)) for place in times.cells(case.name)
    )
    latest = times.samples(times.cells(case.name)[0])[-1]
    warm_up = max(task.steady.warm_up, task.turn_steps(task.step_seconds))
    if not latest.is_full:  # In a full run, a script may have run far ahead of its usual warm-up.
        warm_up = max(warm_up, sum(turn.steps for turn in latest.turns if turn.is_warm_up))
    sd = max(p.ENOUGH_OF_MARGIN * plan.margin, p.ENOUGH_OF_GAP * noise.gap)
    enough = min(sd, plan.precision or 1) ** 2
    options: list[tuple[float, float, int, int]] = []
    allowed = plan.budget / p.PLANNED_ROUNDS / shares
    for turns in p.TURNS:
        steps = min(replace(task, turns=turns).timed_steps(task.step_seconds), task.life or 10**9)
        for forks in p.FORKS:
            seconds = forks * (set_up + (warm_up + steps) * step)
            # Even if the cheapest round is over its allowance, a slightly longer one is worth
            # having.
            allowed = max(allowed, 0 if options else p.DEARER * (imports + seconds))
            if imports + seconds <= allowed:
                worth = max(noise.of_round(forks, steps), enough) * (imports + seconds)
                options.append((worth, seconds, forks, turns))
    _, seconds, forks, turns = min(options)
    return replace(task, forks=forks, turns=turns), seconds


def full_run_due(times: Times, case: CaseRecord) -> RunOn | None:
    """Return the limits of a case's full run, if it has had none or could now reach its end."""
    run, cells = times.run, times.cells(case.name)
    if case.kind != "own" or not run.plan.full_seconds or (run.rounds and not cells):
        return None
    sharing = {times.peers[script.name][0] for script in run.cases if script.is_script}
    seconds = run.plan.full_seconds / len(sharing | {times.peers[case.name][0]})
    has_end = case.is_script
    if full := times.coverage[cells[0]].get("full run") if cells else None:
        stages = times.coverage[cells[0]].values()
        has_seen_all = full.ending == "error" or any(coverage.is_complete for coverage in stages)
        if has_seen_all or not has_end or seconds < p.PERIOD_SLACK * full.allowed:
            return None
    memory = p.FULLEST * (run.host.available or run.host.memory)
    if case.steps:  # The user has asked for these steps, however long they take.
        return RunOn(steps=case.steps, memory=memory, is_full=True)
    return RunOn(seconds, while_growing=not has_end, memory=memory, is_full=True)


def whole_seconds(times: Times, case: str) -> float:
    """Return the seconds that a round takes to time the case's whole span.

    Return 0 if timing its first steps is enough.
    """
    if not (span := times.span(case)):
        return 0
    return sum(
        span.steps * times.mean_seconds(place)
        + min(sample.overhead for sample in times.samples(place))
        for place in times.cells(case)
    )


def long_steps_due(times: Times, case: CaseRecord) -> int:
    """Return how far the next round must go: to see more of a case's course, or to confirm it."""
    cells = times.cells(case.name)
    if not cells:
        return 0
    task = known_task(times, case)
    longest = {place: times.longest_forks(place) for place in cells}
    seen = min(forks[0].steps if forks else 0 for forks in longest.values())
    # What changed late, or has not shown its period yet, needs a longer look.
    courses = map(times.course, cells)
    is_open = any(
        course.settled > seen / 2 or (course.cycle and not course.period) for course in courses
    )
    wanted = task.steps_to_watch(at_least=2 * seen if is_open else 0)
    if wanted and wanted >= p.LONGER * seen:
        return wanted
    unconfirmed = (
        course_in(place, *forks)
        for place, forks in longest.items()
        if 0 < len(forks) < p.CONFIRMATIONS
    )
    turn = task.turn_steps(task.step_seconds)
    is_suspect = any(course.cycle or course.settled > 1 + turn for course in unconfirmed)
    return seen + 1 if is_suspect and seen else 0
