"""Rounds: a fresh worker for each build, then every open case or sweep in turns."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from torchmatrix.measure.checking import check_outputs
from torchmatrix.measure.crowding import Crowding
from torchmatrix.measure.groups import MemoryBudget
from torchmatrix.measure.history import History
from torchmatrix.measure.laps import GpuFullError
from torchmatrix.measure.lineup import Lineup, lineup_of
from torchmatrix.measure.long_run import Allowance, allowance_for
from torchmatrix.measure.pressure import pressure_between, read_counters, total_pressure
from torchmatrix.measure.profiles import profiles
from torchmatrix.measure.turns import Turns
from torchmatrix.measure.worker import Worker, WorkerSpec, close_cases, outcome_of
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import Failure, Turn
from torchmatrix.model.run import (
    Agreement,
    Outcome,
    Plan,
    Profile,
    Round,
    Run,
    Sample,
    Trace,
)

_LATENCY_ROUNDS = 12  # enough for a percentile, and they are the bulk of a long run
_SMALL = 2e9  # bytes in which a built-in workload fits
_Taken = tuple[Turns, list[Sample]]


class Rounds:
    def __init__(
        self, specs: Sequence[WorkerSpec], cases: Sequence[Case], run: Run, memory: MemoryBudget
    ) -> None:
        self._workers = [Worker(spec) for spec in specs]
        self._cases, self._plan, self._baselines = cases, run.plan, run.baselines
        self._is_unchecked = not run.rounds or run.lacks_output_check
        self._memory = memory
        self._history = History(run)
        self._crowding = Crowding()
        self._not_steady = {build.name for build in run.builds if build.may_gain_by_steady}
        self._number = 0  # of the round that is being measured
        self._split: set[str] = set()  # cases that do not fit on the GPU with their sweep

    def measure(self, number: int, wanted: Collection[str], turn_count: int) -> Round:
        started, history, self._number = time.monotonic(), self._history, number
        outcomes, traces, retried = map(len, (history.outcomes, history.traces, history.retried))
        cases = [case for case in self._cases if case.name in wanted]
        self._skip_without_gpu(cases)
        if not self._memory.need:
            self._estimate_memory(cases)
        needed = [w for w in self._workers if any(self._runs(w, case) for case in cases)]
        baselines = [worker for worker in needed if worker.name in self._baselines.values()]
        groups = self._memory.groups(needed, baselines)
        parts = []
        for index, group in enumerate(groups):
            self._end_all_but(group)
            parts.append(self._time_group(number, index, group, cases, turn_count))
        self._is_unchecked = False
        phases = sum((Counter(part.phases) for part in parts), Counter[str]())
        return Round(
            number=number,
            samples=tuple(sample for part in parts for sample in part.samples),
            outcomes=tuple(history.outcomes.values())[outcomes:],
            agreements=tuple(found for part in parts for found in part.agreements),
            sweep_agreements=tuple(found for part in parts for found in part.sweep_agreements),
            imports={name: took for part in parts for name, took in part.imports.items()},
            pressure=total_pressure([part.pressure for part in parts]),
            phases={phase: round(seconds, 3) for phase, seconds in phases.items()},
            traces=tuple(history.traces[traces:]),
            retried=tuple(history.retried[retried:]),
            seconds=round(time.monotonic() - started, 3),
        )

    def _sweeps(self, cases: Sequence[Case]) -> list[list[Case]]:
        """A case that is in no sweep is one on its own."""
        by_name = {case.name: case for case in cases}
        sweeps = dict.fromkeys(self._history.peers.get(name, (name,)) for name in by_name)
        return [[by_name[name] for name in sweep if name in by_name] for sweep in sweeps]

    def _time_group(
        self, number: int, index: int, group: list[Worker], cases: Sequence[Case], turn_count: int
    ) -> Round:
        started, shuffler = time.monotonic(), random.Random(f"{self._plan.seed} {number} {index}")
        # Who starts first gets other pages of memory, and that must not always be the same build.
        order = shuffler.sample(group, len(group))
        imports = self._restart(order, cases, one_by_one=number in self._plan.import_rounds)
        phases = defaultdict(float, {"import": time.monotonic() - started})
        before = read_counters(group)
        plan = replace(self._plan, turns=turn_count)
        samples: list[Sample] = []
        of_builds: list[Agreement] = []
        of_settings: list[Agreement] = []
        crowded = 0.0
        for sweep in self._sweeps(cases):
            if len(sweep) == 1:
                phases["long runs"] += self._repeat_apart(sweep[0], group, shuffler)
            parts = self._time_sweep(sweep, group, plan, shuffler)
            for turns, taken in parts:
                for sample in sorted(taken, key=lambda sample: (sample.case, sample.build)):
                    self._memory.record_peaks(sample.peak_memory, turns.reserved_gpu_memory)
                    samples.append(
                        self._as_stored(sample, index, len(sweep) > 1 and len(parts) > 1)
                    )
                crowded += turns.crowded_seconds
                for phase, seconds in turns.phases.items():
                    phases[phase] += seconds
            if self._is_unchecked:
                checking = time.monotonic()
                for case in sweep if len(group) > 1 else sweep[:1]:
                    of_builds += self._check([case], group, at_once=True)
                if len(sweep) > 1:
                    of_settings += self._check(sweep, group, at_once=len(parts) == 1)
                phases["outputs"] += time.monotonic() - checking
        self._history.add_samples(samples)
        pressure = replace(
            pressure_between(before, read_counters(group)), crowded=round(crowded, 3)
        )
        return Round(
            number=number,
            seconds=time.monotonic() - started,
            samples=tuple(samples),
            agreements=tuple(of_builds),
            sweep_agreements=tuple(of_settings),
            imports=dict(sorted(imports.items())),
            pressure=pressure,
            phases=phases,
        )

    def _as_stored(self, sample: Sample, group: int, apart: bool) -> Sample:
        return replace(
            sample,
            group=group,
            latencies=sample.latencies if self._number <= _LATENCY_ROUNDS else {},
            alone=sample.case in self._history.one_at_a_time,
            apart=apart,
        )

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

    def _repeat_apart(self, case: Case, group: list[Worker], shuffler: random.Random) -> float:
        """A second long run for the builds that had slow steps, if only some had. Gives its time.

        It takes processes of its own, since those that are timed must all take the same steps.
        """
        started, lineup = time.monotonic(), self._lineup([case], group)
        allowance = self._long_run_allowance(lineup)
        if not (allowance and allowance.only) or case.name in self._history.one_at_a_time:
            return 0.0
        suspects = [worker for worker in lineup.workers if worker.name in allowance.only]
        turns = Turns(case, suspects, self._plan, shuffler, 1)
        with suppress(GpuFullError):  # the timed turns meet it too, and deal with it
            turns.begin()
            traces = turns.long_run(allowance, self._crowding)
            if not turns.outcomes:  # else all repeat it together, which says whose fault it is
                self._history.add_traces(traces)
        close_cases(suspects)
        return time.monotonic() - started

    def _time_sweep(
        self, sweep: list[Case], group: list[Worker], plan: Plan, shuffler: random.Random
    ) -> list[_Taken]:
        """All its cases in the same turns, or in parts where they do not fit in memory."""
        builds = sum(sweep[0].device in worker.spec.devices for worker in group)
        shuffled = shuffler.sample(sweep, len(sweep)) if len(sweep) > 1 else sweep
        taken = []
        for batch in self._memory.batches(shuffled, builds):
            names = {case.name for case in batch}
            if len(batch) > 1 and not names & (self._split | self._history.one_at_a_time):
                with suppress(GpuFullError):
                    taken.append(self._take_turns(batch, group, plan, shuffler))
                    continue
                self._split |= names
            for case in batch:
                taken += self._time_case(case, group, plan, shuffler)
        return taken

    def _time_case(
        self, case: Case, group: list[Worker], plan: Plan, shuffler: random.Random
    ) -> list[_Taken]:
        """In turns, or where the builds do not fit on the GPU together, one after the other."""
        if case.name not in self._history.one_at_a_time:
            with suppress(GpuFullError):
                return [self._take_turns([case], group, plan, shuffler)]
            self._history.one_at_a_time.add(case.name)
        workers = self._workers_for(group, case)
        order = shuffler.sample(workers, len(workers))
        return [self._take_turns([case], [worker], plan, shuffler) for worker in order]

    def _take_turns(
        self, cases: list[Case], group: list[Worker], plan: Plan, shuffler: random.Random
    ) -> _Taken:
        history, lineup = self._history, self._lineup(cases, group)
        places = lineup.places.items()
        steps = history.steps.get(cases[0].name, 1)
        turns = Turns(lineup.case, lineup.workers, plan, shuffler, steps)
        traces: list[Trace] = []
        try:
            turns.begin([n for n, at in places if history.is_due_cold_compile(at, self._number)])
            if allowance := self._long_run_allowance(lineup):
                traces = lineup.named(turns.long_run(allowance, self._crowding))
                history.courses.add(traces)
            samples = turns.take(
                history.courses.pacing(cases[0].name),
                self._crowding,
                try_steady=[w.name for w in lineup.workers if self._may_try_steady(w, lineup)],
            )
        except GpuFullError:
            history.add_outcomes(lineup.named(turns.outcomes))
            history.forget_unstored_traces()
            close_cases(lineup.workers)
            raise
        outcomes = lineup.named(turns.outcomes)
        if history.grants_retry(outcomes):  # all builds again, so that their turns stay paired
            history.forget_unstored_traces()
            return self._take_turns(cases, group, plan, shuffler)
        # A step whose data runs out, say, can still be timed in rounds that stop before that.
        errors = turns.common_errors if traces else {}
        ran_out = {lineup.places[name]: reason for name, reason in errors.items()}
        history.add_outcomes(o for o in outcomes if (o.build, o.case) not in ran_out)
        if traces:
            history.add_traces([replace(t, failure=ran_out.get((t.build, t.case))) for t in traces])
        if ran_out:
            return self._take_turns(cases, group, plan, shuffler)
        history.steps |= dict.fromkeys((case.name for case in cases), turns.steps)
        return turns, lineup.named(samples)

    def _long_run_allowance(self, lineup: Lineup) -> Allowance | None:
        case = lineup.case
        if case.workload.module == "command":  # each of its steps is a whole process
            return None
        cells = sum(each.device in w.spec.devices for each in self._cases for w in self._workers)
        seconds = self._plan.long_run_share * self._plan.budget / max(cells, 1)
        compiles = any(case.with_defaults(w.spec.options).compiles for w in lineup.workers)
        is_uniform = case.workload.is_built_in and not compiles
        return allowance_for(lineup.places, self._history.courses, seconds, is_uniform=is_uniform)

    def _may_try_steady(self, worker: Worker, lineup: Lineup) -> bool:
        place = lineup.places[worker.name]
        is_ours = worker.spec.frontend == "python" and lineup.case.workload.module != "command"
        is_due = self._history.is_due_steady_trial(place, self._number)
        # `explain` and `tune`, whose plans have no gate, make their own experiments.
        return is_ours and is_due and place[0] in self._not_steady and bool(self._plan.gate)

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

    def profile(self, name: str, builds: Collection[str], turns: int) -> list[Profile]:
        [case] = [case for case in self._cases if case.name == name]
        if case.workload.module == "command":
            return []
        wanted = [worker for worker in self._workers if worker.name in builds]
        baseline = [worker for worker in wanted if worker.name == self._baselines[case.device]]
        # One group only: a profile is set against the baseline's from the same turns.
        group, *others = self._memory.groups(wanted, baseline)
        if others or not all(worker.is_running for worker in group):
            self._end_all_but(group)
        workers = self._workers_for(group, case)
        is_alone, steps = name in self._history.one_at_a_time, self._history.steps[name]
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
                if problem and case.device == "cuda" and self._runs(worker, case):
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
