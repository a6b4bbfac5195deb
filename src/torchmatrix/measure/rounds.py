"""Rounds: a fresh worker for each build, then every open case or sweep in turns."""

import itertools
import random
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from torchmatrix.measure.checking import check_outputs
from torchmatrix.measure.followed import Followed, Seen
from torchmatrix.measure.following import Following, follow_for
from torchmatrix.measure.groups import MemoryBudget
from torchmatrix.measure.history import History
from torchmatrix.measure.lineup import Lineup, lineup_of
from torchmatrix.measure.open_case import GpuFullError
from torchmatrix.measure.pressure import pressure_between, read_counters, total_pressure
from torchmatrix.measure.profiles import profiles
from torchmatrix.measure.suites import run_suite
from torchmatrix.measure.turns import Turns
from torchmatrix.measure.worker import Worker, WorkerSpec, close_cases, outcome_of
from torchmatrix.method.schedule import Schedule
from torchmatrix.method.task import Task
from torchmatrix.model.case import Case
from torchmatrix.model.devices import is_on_gpu
from torchmatrix.model.protocol import Failure, Turn
from torchmatrix.model.run import Agreement, Coverage, Outcome, Profile, Round, Run, Sample
from torchmatrix.model.sweeps import Place

_SMALL = 2e9  # bytes in which a built-in workload fits
_Taken = tuple[Turns, list[Sample]]


class Rounds:
    def __init__(
        self, specs: Sequence[WorkerSpec], cases: Sequence[Case], run: Run, memory: MemoryBudget
    ) -> None:
        self._workers = [Worker(spec) for spec in specs]
        self._cases, self._seed, self._baselines = cases, run.plan.seed, run.baselines
        self._is_unchecked = not run.rounds or run.lacks_output_check
        self._memory = memory
        self._history = History(run)
        self._number = 0  # of the round that is being measured
        self._forks = itertools.count()
        self._followed: dict[Place, Followed] = {}  # the full runs of the sweep in hand
        self._split: set[str] = set()  # cases that do not fit on the GPU with their sweep

    def measure(self, schedule: Schedule) -> Round:
        started, history, self._number = time.monotonic(), self._history, schedule.number
        outcomes, retried = len(history.outcomes), len(history.retried)
        cases = [case for case in self._cases if case.name in schedule.tasks]
        self._skip_without_gpu(cases)
        if not self._memory.need:
            self._estimate_memory([case for case in cases if _has_trial_launch(case)])
        needed = [w for w in self._workers if any(self._runs(w, case) for case in cases)]
        baselines = [worker for worker in needed if worker.name in self._baselines.values()]
        groups = self._memory.groups(needed, baselines)
        parts = []
        for index, group in enumerate(groups):
            self._end_all_but(group)
            parts.append(self._time_group(_shared(schedule, len(groups)), index, group, cases))
        self._is_unchecked = False
        phases = sum((Counter(part.phases) for part in parts), Counter[str]())
        return Round(
            number=schedule.number,
            samples=tuple(sample for part in parts for sample in part.samples),
            outcomes=tuple(history.outcomes.values())[outcomes:],
            agreements=tuple(found for part in parts for found in part.agreements),
            sweep_agreements=tuple(found for part in parts for found in part.sweep_agreements),
            imports={name: took for part in parts for name, took in part.imports.items()},
            pressure=total_pressure([part.pressure for part in parts]),
            phases={phase: round(seconds, 3) for phase, seconds in phases.items()},
            coverage=tuple(each for part in parts for each in part.coverage),
            retried=tuple(history.retried[retried:]),
            seconds=round(time.monotonic() - started, 3),
        )

    def _sweeps(self, cases: Sequence[Case]) -> list[list[Case]]:
        """A case that is in no sweep is one on its own."""
        by_name = {case.name: case for case in cases}
        sweeps = dict.fromkeys(self._history.peers.get(name, (name,)) for name in by_name)
        return [[by_name[name] for name in sweep if name in by_name] for sweep in sweeps]

    def _time_group(
        self, schedule: Schedule, index: int, group: list[Worker], cases: Sequence[Case]
    ) -> Round:
        started, shuffler = time.monotonic(), random.Random(f"{self._seed} {self._number} {index}")
        # Who starts first gets other pages of memory, and that must not always be the same build.
        order = shuffler.sample(group, len(group))
        imports = self._restart(order, cases, one_by_one=schedule.times_imports)
        phases = defaultdict(float, {"import": time.monotonic() - started})
        before = read_counters(group)
        samples: list[Sample] = []
        of_builds: list[Agreement] = []
        of_settings: list[Agreement] = []
        coverage: list[Coverage] = []
        crowded = 0.0
        for case in (case for case in cases if case.workload.module == "tests"):
            found = run_suite(case, self._workers_for(group, case), self._baselines[case.device])
            self._add(found, of_builds, coverage)
        for sweep in self._sweeps([case for case in cases if case.workload.module != "tests"]):
            task = schedule.tasks[sweep[0].name]
            self._followed.clear()
            for fork in range(task.forks):
                parts = self._time_sweep(sweep, group, task, shuffler, may_be_cold=not fork)
                for turns, taken in parts:
                    samples += self._as_stored(turns, taken, index, min(len(sweep), len(parts)) > 1)
                    crowded += turns.crowded_seconds
                    phases["setup"] += turns.setup_seconds
            if self._is_unchecked:
                checking = time.monotonic()
                for case in sweep if len(group) > 1 else sweep[:1]:
                    of_builds += self._check([case], group, at_once=True)
                if len(sweep) > 1:
                    of_settings += self._check(sweep, group, at_once=len(parts) == 1)
                phases["outputs"] += time.monotonic() - checking
                self._history.first_steps |= {(a.build, a.case): a for a in of_builds}
            for case in sweep if task.run_on and self._followed else ():
                checking = time.monotonic()
                self._add(self._after_full_run(case, group, task), of_builds, coverage)
                phases["outputs"] += time.monotonic() - checking
        self._history.add_samples(samples)
        pressure = replace(
            pressure_between(before, read_counters(group)), crowded=round(crowded, 3)
        )
        return Round(
            number=self._number,
            seconds=time.monotonic() - started,
            samples=tuple(samples),
            agreements=tuple(of_builds),
            sweep_agreements=tuple(of_settings),
            imports=dict(sorted(imports.items())),
            pressure=pressure,
            phases=phases,
            coverage=tuple(coverage),
        )

    def _after_full_run(self, case: Case, group: list[Worker], task: Task) -> Seen:
        followed = {build: x for (build, name), x in self._followed.items() if name == case.name}
        checks = {b: a for (b, name), a in self._history.first_steps.items() if name == case.name}
        workers, baseline = self._workers_for(group, case), self._baselines[case.device]
        return Following(case, workers, baseline, task, checks).after_full_run(followed)

    def _add(self, seen: Seen, agreements: list[Agreement], coverage: list[Coverage]) -> None:
        agreements += seen.agreements
        coverage += seen.coverage
        self._history.add_outcomes(seen.outcomes)

    def _as_stored(
        self, turns: Turns, taken: list[Sample], group: int, apart: bool
    ) -> list[Sample]:
        fork, alone = next(self._forks), self._history.one_at_a_time
        for sample in taken:
            self._memory.record_peaks(sample.peak_memory, turns.reserved_gpu_memory)
        return [
            replace(sample, fork=fork, group=group, alone=sample.case in alone, apart=apart)
            for sample in sorted(taken, key=lambda sample: (sample.case, sample.build))
        ]

    def _lineup(self, cases: Sequence[Case], group: Sequence[Worker]) -> Lineup:
        cells = [(worker, case) for case in cases for worker in self._workers_for(group, case)]
        return lineup_of(cells, cases[0])

    def _check(self, cases: Sequence[Case], group: list[Worker], at_once: bool) -> list[Agreement]:
        """Against the baseline, on the first of these cases that it runs."""
        lineup, baseline = self._lineup(cases, group), self._baselines[cases[0].device]
        names = (name for name, (build, _) in lineup.places.items() if build == baseline)
        at_once = at_once and cases[0].name not in self._history.one_at_a_time
        agreements, failures = check_outputs(
            lineup.case, lineup.workers, next(names, baseline), at_once=at_once
        )
        if self._history.grants_retry(lineup.named(failures)):
            return self._check(cases, group, at_once)
        self._history.add_outcomes(lineup.named(failures))
        return lineup.named(agreements)

    def _time_sweep(
        self,
        sweep: list[Case],
        group: list[Worker],
        task: Task,
        shuffler: random.Random,
        *,
        may_be_cold: bool,
    ) -> list[_Taken]:
        """All its cases in the same turns, or in parts where they do not fit in memory."""

        def take(cases: list[Case], workers: list[Worker]) -> _Taken:
            return self._take_turns(self._lineup(cases, workers), task, shuffler, may_be_cold) or (
                take(cases, workers)  # all builds again, so that their turns stay paired
            )

        def take_case(case: Case) -> list[_Taken]:
            """Where the builds do not fit on the GPU together, one after the other."""
            if case.name not in self._history.one_at_a_time:
                with suppress(GpuFullError):
                    return [take([case], group)]
                self._history.one_at_a_time.add(case.name)
            workers = self._workers_for(group, case)
            return [take([case], [worker]) for worker in shuffler.sample(workers, len(workers))]

        builds = sum(sweep[0].device in worker.spec.devices for worker in group)
        shuffled = shuffler.sample(sweep, len(sweep)) if len(sweep) > 1 else sweep
        taken = []
        for batch in self._memory.batches(shuffled, builds):
            names = {case.name for case in batch}
            if len(batch) > 1 and not names & (self._split | self._history.one_at_a_time):
                with suppress(GpuFullError):
                    taken.append(take(batch, group))
                    continue
                self._split |= names
            for case in batch:
                taken += take_case(case)
        return taken

    def _take_turns(
        self, lineup: Lineup, task: Task, shuffler: random.Random, may_be_cold: bool
    ) -> _Taken | None:
        """None if a process was killed from outside, and gets another try."""
        history, turns = self._history, Turns(lineup.case, lineup.workers, shuffler)
        places = lineup.places.items() if may_be_cold else ()
        try:
            cold = [n for n, at in places if history.is_due_cold_compile(at, self._number)]
            turns.begin(cold, follow_for(task))
            samples = turns.take(task)
        except GpuFullError:
            history.add_outcomes(lineup.named(turns.outcomes))
            close_cases(lineup.workers)
            raise
        outcomes = lineup.named(turns.outcomes)
        if history.grants_retry(outcomes):
            return None
        history.add_outcomes(outcomes)
        self._followed |= {lineup.places[name]: each for name, each in turns.followed.items()}
        return turns, lineup.named(samples)

    def _estimate_memory(self, cases: Sequence[Case]) -> None:
        """One call of each sweep in its baseline alone, unless there is surely room for all."""
        sweeps = self._sweeps(cases)
        at_once = len(self._workers) * max(map(len, sweeps), default=1)
        is_small = all(case.workload.is_built_in for case in cases)
        is_pair = at_once < 3 and len(sweeps) == len(cases)  # which cannot be split
        if is_pair or (is_small and at_once * _SMALL < self._memory.memory):
            return
        for case, *_ in sweeps:
            baseline = [w for w in self._workers if w.name == self._baselines[case.device]]
            for worker in self._workers_for(baseline, case):
                try:
                    worker.open(case, checking=False)()
                    turn = worker.ask(Turn(steps=1), worker.time_limit(case))
                    self._memory.record_peaks(turn.peak_memory, turn.reserved_gpu_memory)
                    reserved = turn.reserved_gpu_memory
                    if reserved and not self._memory.pair_fits_on_gpu(reserved):
                        self._history.one_at_a_time.add(case.name)
                    close_cases([worker])
                except Failure as failure:
                    outcomes = [outcome_of(failure, worker, case, "the first call")]
                    if not self._history.grants_retry(outcomes):
                        self._history.add_outcomes(outcomes)

    def _end_all_but(self, group: Collection[Worker]) -> None:
        for worker in self._workers:
            if worker not in group:
                worker.close()

    def profile(self, name: str, builds: Collection[str], steps: int, turns: int) -> list[Profile]:
        [case] = [case for case in self._cases if case.name == name]
        if case.workload.module in ("command", "tests"):
            return []
        wanted = [worker for worker in self._workers if worker.name in builds]
        baseline = [worker for worker in wanted if worker.name == self._baselines[case.device]]
        # One group only: a profile is set against the baseline's from the same turns.
        group, *others = self._memory.groups(wanted, baseline)
        if others or not all(worker.is_running for worker in group):
            self._end_all_but(group)
        workers = self._workers_for(group, case)
        is_alone = name in self._history.one_at_a_time
        batches = [[worker] for worker in workers] if is_alone else [workers]
        return [each for batch in batches for each in profiles(case, batch, steps, turns)]

    def drop(self, builds: Collection[str]) -> None:
        for worker in [worker for worker in self._workers if worker.name in builds]:
            self._workers.remove(worker)
            worker.close()

    def close(self) -> None:
        self._end_all_but(())

    def _runs(self, worker: Worker, case: Case) -> bool:
        ended = (worker.name, case.name) in self._history.outcomes
        return case.device in worker.spec.devices and not ended

    def _workers_for(self, group: Sequence[Worker], case: Case) -> list[Worker]:
        """The workers for a case. One that an earlier case took down starts anew."""
        lost = [worker for worker in group if self._runs(worker, case) and not worker.is_running]
        self._restart(lost, [case], one_by_one=False)
        return [worker for worker in group if self._runs(worker, case)]

    def _skip_without_gpu(self, cases: Sequence[Case]) -> None:
        for worker in self._workers:
            problem = worker.spec.gpu_problem
            for case in cases:
                if problem and is_on_gpu(case) and self._runs(worker, case):
                    self._history.add_outcomes(
                        [Outcome(worker.name, case.name, "skipped", problem)]
                    )

    def _restart(
        self, workers: Sequence[Worker], cases: Sequence[Case], *, one_by_one: bool
    ) -> dict[str, float]:
        """Gives the import times, which mean something only if the workers start one by one."""
        imports = {}
        batches = [[worker] for worker in workers] if one_by_one else [list(workers)]
        for batch in batches:
            pending = {worker: worker.restart(timed=one_by_one) for worker in batch}
            for worker, wait in pending.items():
                try:
                    imports[worker.name] = round(wait().seconds, 4)
                except Failure as failure:
                    lost = [case for case in cases if self._runs(worker, case)]
                    outcomes = [outcome_of(failure, worker, case, "import") for case in lost]
                    if self._history.grants_retry(outcomes):
                        self._restart([worker], cases, one_by_one=False)
                    else:
                        self._history.add_outcomes(outcomes)
        return imports if one_by_one else {}


def _has_trial_launch(case: Case) -> bool:
    """Return whether a launch may come before the first round, to see what memory it needs."""
    return case.workload.module != "tests" and not case.workload.starts_with_full_run


def _shared(schedule: Schedule, groups: int) -> Schedule:
    """With each group's part of the time for a full run."""
    tasks = dict(schedule.tasks)
    for name, task in tasks.items():
        if task.run_on:
            run_on = replace(task.run_on, seconds=task.run_on.seconds / groups)
            tasks[name] = replace(task, run_on=run_on)
    return replace(schedule, tasks=tasks)
