"""The timed stages. In a round, every build launches each open case anew, and they take turns."""

import itertools
import random
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from torchmatrix.measure.comparing import ResultStages
from torchmatrix.measure.draft import FullRun, RoundDraft, TimedSweep
from torchmatrix.measure.groups import MemoryBudget
from torchmatrix.measure.history import History
from torchmatrix.measure.neighbours import NeighbourCounter
from torchmatrix.measure.open_case import GpuFullError
from torchmatrix.measure.pool import Pool
from torchmatrix.measure.pressure import pressure_between, read_counters
from torchmatrix.measure.profiles import profiles, samplings
from torchmatrix.measure.turn_groups import TurnGroup
from torchmatrix.measure.turns import Turns
from torchmatrix.measure.worker import Worker, WorkerSpec, close_cases, outcome_of
from torchmatrix.method.parameters import PATIENCE_SHARE
from torchmatrix.method.schedule import Schedule
from torchmatrix.method.task import Task
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import Failure, Turn
from torchmatrix.model.run import Profile, Run, Sample, Sampling

_SMALL = 2e9  # A built-in workload fits in this many bytes.


@dataclass(frozen=True)
class _Taken:
    """This holds the launches of some cells, once they have taken their turns together."""

    turn_group: TurnGroup
    turns: Turns
    samples: list[Sample]


class Rounds:
    def __init__(
        self, specs: Sequence[WorkerSpec], cases: Sequence[Case], run: Run, memory: MemoryBudget
    ) -> None:
        self._history = History(run)
        self._pool = Pool(specs, self._history)
        self.comparing = ResultStages(self._pool, run)
        self._cases = {case.name: case for case in cases}
        self._seed, self._baselines, self._memory = run.plan.seed, run.baselines, memory
        self._neighbours = NeighbourCounter(PATIENCE_SHARE * run.plan.budget)
        self._number = 0  # This is the number of the round that is being measured.
        self._forks = itertools.count()
        self._split: set[str] = set()  # These cases do not fit on the GPU with their sweep.
        self.stepless: set[str] = set()  # These scripts have no step, and so are timed whole.
        self._time_whole([case.name for case in run.cases if case.is_stepless])

    def take_turns(self, schedule: Schedule) -> RoundDraft:
        """Time each case of the schedule. Builds that do not fit in memory go group by group."""
        self._number, pool = schedule.number, self._pool
        cases = [case for name, case in self._cases.items() if name in schedule.tasks]
        draft = RoundDraft(schedule.number, self._history, cases)
        pool.skip_without_gpu(cases)
        if not self._memory.need:
            self._estimate_memory([case for case in cases if _has_trial_launch(case)])
        needed = [
            worker for worker in pool.workers if any(pool.runs(worker, case) for case in cases)
        ]
        baselines = [worker for worker in needed if worker.name in self._baselines.values()]
        draft.groups = self._memory.groups(needed, baselines)
        for index in range(len(draft.groups)):
            self._time_group(schedule.shared_among(len(draft.groups)), index, draft)
        pool.skip_without_cpu(cases, timed={sample.case for sample in draft.samples})
        return draft

    def profile(self, name: str, builds: Collection[str], steps: int, turns: int) -> list[Profile]:
        case = self._cases[name]
        if not case.workload.kind.has_steps:
            return []
        wanted = [worker for worker in self._pool.workers if worker.name in builds]
        baseline = [worker for worker in wanted if worker.name == self._baselines[case.device]]
        # Only one group is profiled, since a profile is set against the baseline's from its turns.
        group, *others = self._memory.groups(wanted, baseline)
        if others or not all(worker.is_running for worker in group):
            self._pool.keep_only(group)
        workers = self._pool.ready_for(group, case)
        is_alone = name in self._history.one_at_a_time
        batches = [[worker] for worker in workers] if is_alone else [workers]
        return [profile for batch in batches for profile in profiles(case, batch, steps, turns)]

    def sample(self, name: str, steps: Mapping[str, int]) -> list[Sampling]:
        """Sample a case's Python stacks in each build, for that build's number of `steps`.

        The builds go one after the other, so they always fit in memory.
        """
        case = self._cases[name]
        if case.workload.kind.is_whole_process:
            return []
        wanted = [worker for worker in self._pool.workers if worker.name in steps]
        return samplings(case, self._pool.ready_for(wanted, case), steps)

    def drop(self, builds: Collection[str]) -> None:
        self._pool.drop(builds)

    def close(self) -> None:
        self._pool.keep_only(())

    def _sweeps(self, cases: Sequence[Case]) -> list[list[Case]]:
        """Group the cases that take turns together.

        A case that is in no sweep forms its own group.
        """
        names = [case.name for case in cases if case.workload.kind.is_timed]
        sweeps = dict.fromkeys(self._history.peers.get(name, (name,)) for name in names)
        return [[self._cases[name] for name in sweep if name in names] for sweep in sweeps]

    def _time_group(self, schedule: Schedule, index: int, draft: RoundDraft) -> None:
        group, shuffler = draft.groups[index], random.Random(f"{self._seed} {self._number} {index}")
        # The first build to start gets different pages of memory, so vary which one that is.
        order = shuffler.sample(group, len(group))
        with draft.phase("import"):
            draft.imports |= self._pool.begin_round(
                order, draft.cases, times_imports=schedule.times_imports
            )
        before, crowded = read_counters(group), 0.0
        for sweep in self._sweeps(draft.cases):
            task = schedule.tasks[sweep[0].name]
            parts = self._time_sweep(sweep, group, task, shuffler, may_be_cold=True)
            draft.full_runs += _full_runs(sweep, group, task, parts)
            if any(part.turns.is_stepless for part in parts):
                sweep = self._time_whole([case.name for case in sweep])
                task = Task(task.turn_seconds, is_whole_process=True, is_timed=task.is_timed)
                parts += self._time_sweep(sweep, group, task, shuffler, may_be_cold=True)
            is_apart = min(len(sweep), sum(bool(part.samples) for part in parts)) > 1
            draft.sweeps.append(TimedSweep(sweep, group, fits_in_memory=not is_apart))
            for _ in range(task.forks - 1):
                parts += self._time_sweep(sweep, group, task, shuffler, may_be_cold=False)
            for part in parts:
                self._record(part, draft, group=index, is_apart=is_apart)
                crowded += part.turns.crowded_seconds
        pressure = pressure_between(before, read_counters(group))
        draft.pressures.append(replace(pressure, crowded=round(crowded, 3)))

    def _time_whole(self, names: Sequence[str]) -> list[Case]:
        """Time these scripts as whole processes from now on, and return their new cases."""
        self.stepless.update(names)
        self._cases |= {name: self._cases[name].as_whole_process() for name in names}
        return [self._cases[name] for name in names]

    def _record(self, part: _Taken, draft: RoundDraft, *, group: int, is_apart: bool) -> None:
        fork, alone = next(self._forks), self._history.one_at_a_time
        samples = [
            replace(sample, fork=fork, group=group, alone=sample.case in alone, apart=is_apart)
            for sample in sorted(part.samples, key=lambda sample: (sample.case, sample.build))
        ]
        for sample in samples:
            self._memory.record_peaks(sample.peak_memory, part.turns.reserved_gpu_memory)
        self._history.add_samples(samples)
        draft.samples += samples
        draft.phases["setup"] += part.turns.setup_seconds
        for name, seconds in part.turns.import_seconds.items():
            draft.imports.setdefault(part.turn_group.places[name][0], round(seconds, 4))

    def _time_sweep(
        self,
        sweep: list[Case],
        group: list[Worker],
        task: Task,
        shuffler: random.Random,
        *,
        may_be_cold: bool,
    ) -> list[_Taken]:
        """Time a sweep's cases in the same turns, or in parts if they do not all fit in memory."""

        def take(cases: list[Case], workers: list[Worker]) -> _Taken:
            taken = None
            while not taken:  # All builds start again, so that their turns stay paired.
                taken = self._launch(
                    self._pool.turn_group(cases, workers), task, shuffler, may_be_cold
                )
            return taken

        def take_case(case: Case) -> list[_Taken]:
            """Time the builds one after the other where they do not fit on the GPU together."""
            if case.name not in self._history.one_at_a_time:
                with suppress(GpuFullError):
                    return [take([case], group)]
                self._history.one_at_a_time.add(case.name)
            workers = self._pool.ready_for(group, case)
            return [take([case], [worker]) for worker in shuffler.sample(workers, len(workers))]

        builds = sum(sweep[0].device in worker.spec.devices for worker in group)
        shuffled = shuffler.sample(sweep, len(sweep)) if len(sweep) > 1 else sweep
        parts = []
        for batch in self._memory.batches(shuffled, builds):
            names = {case.name for case in batch}
            if len(batch) > 1 and not names & (self._split | self._history.one_at_a_time):
                with suppress(GpuFullError):
                    parts.append(take(batch, group))
                    continue
                self._split |= names
            for case in batch:
                parts += take_case(case)
        return parts

    def _launch(
        self, turn_group: TurnGroup, task: Task, shuffler: random.Random, may_be_cold: bool
    ) -> _Taken | None:
        """Launch the cells and time them.

        Return None if the launches are useless and need a retry.
        """
        history = self._history
        turns = Turns(turn_group.case, turn_group.workers, shuffler, self._neighbours)
        places = turn_group.places.items() if may_be_cold else ()
        cold = [name for name, place in places if history.is_due_cold_compile(place, self._number)]
        try:
            turns.begin(task, cold)
            if turns.has_unlike_steps:  # The next launches are told which one to take.
                close_cases(turn_group.workers)
                return None
            samples = turns.take(task)
        except GpuFullError:
            history.add_outcomes(turn_group.named(turns.outcomes))
            close_cases(turn_group.workers)
            raise
        outcomes = turn_group.named(turns.outcomes)
        if history.grants_retry(outcomes):
            return None
        history.add_outcomes(outcomes)
        return _Taken(turn_group, turns, turn_group.named(samples))

    def _estimate_memory(self, cases: Sequence[Case]) -> None:
        """Call each sweep once in its baseline alone, unless there is surely room for all."""
        sweeps, workers = self._sweeps(cases), self._pool.workers
        at_once = len(workers) * max(map(len, sweeps), default=1)
        is_small = all(case.workload.is_built_in for case in cases)
        is_pair = at_once < 3 and len(sweeps) == len(cases)  # A pair cannot be split.
        if is_pair or (is_small and at_once * _SMALL < self._memory.memory):
            return
        for case, *_ in sweeps:
            baseline = [worker for worker in workers if worker.name == self._baselines[case.device]]
            for worker in self._pool.ready_for(baseline, case):
                self._try_alone(worker, case)

    def _try_alone(self, worker: Worker, case: Case) -> None:
        try:
            worker.open(case, checking=False)()
            turn = worker.send(Turn(steps=1), worker.time_limit(case))()
        except Failure as failure:
            outcomes = [outcome_of(failure, worker, case, "the first call")]
            if failure.ended_after is None and not self._history.grants_retry(outcomes):
                self._history.add_outcomes(outcomes)
            return
        worker.learn(case, turn)
        reserved = turn.reserved_gpu_memory
        self._memory.record_peaks(turn.peak_memory, reserved)
        if reserved and not self._memory.pair_fits_on_gpu(reserved):
            self._history.one_at_a_time.add(case.name)
        close_cases([worker])


def _has_trial_launch(case: Case) -> bool:
    """Return whether a launch may come before the first round, to see what memory it needs."""
    workload = case.workload
    return workload.kind.is_timed and not (workload.kind.is_script and workload.network == "once")


def _full_runs(
    sweep: Sequence[Case], group: list[Worker], task: Task, parts: Sequence[_Taken]
) -> list[FullRun]:
    followed = {
        part.turn_group.places[name]: program
        for part in parts
        for name, program in part.turns.followed.items()
    }
    if not (followed and task.run_on):
        return []
    return [
        FullRun(
            case,
            group,
            {build: program for (build, name), program in followed.items() if name == case.name},
            task.run_on.seconds,
        )
        for case in sweep
    ]
