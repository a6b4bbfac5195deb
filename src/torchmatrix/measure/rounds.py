"""Rounds: a fresh worker for each build, then every open case in turns."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from torchmatrix.analysis.course import Courses
from torchmatrix.measure.checking import check_outputs
from torchmatrix.measure.groups import MemoryBudget
from torchmatrix.measure.laps import GpuFullError
from torchmatrix.measure.long_run import Allowance, allowance_for
from torchmatrix.measure.profiles import profiles
from torchmatrix.measure.turns import Turns
from torchmatrix.measure.worker import Worker, WorkerSpec, ask_all, close_cases, outcome_of
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import Counters, Failure, ReadCounters, Turn
from torchmatrix.model.run import (
    Agreement,
    Outcome,
    Plan,
    Pressure,
    Profile,
    Round,
    Run,
    Sample,
    Trace,
)

_STEADY_TRIALS = 4  # of a cell, under the steady allocator
_EARLY_ROUNDS = 12  # get half of those, so that a short run spends its time on the verdict
_LATENCY_ROUNDS = 12  # enough for a percentile, and they are the bulk of a long run
_SMALL = 2e9  # bytes in which a built-in workload fits


class Rounds:
    def __init__(
        self, specs: Sequence[WorkerSpec], cases: Sequence[Case], run: Run, memory: MemoryBudget
    ) -> None:
        self._workers = [Worker(spec) for spec in specs]
        self._cases, self._plan, self._baselines = cases, run.plan, run.baselines
        self._memory = memory
        self._wait_for_calm = True  # not on a machine that is crowded all the time
        self._steps = {s.case: s.steps for finished in run.rounds for s in finished.samples}
        self._one_at_a_time = {s.case for r in run.rounds for s in r.samples if s.alone}  # cases
        self._outcomes = {(o.build, o.case): o for r in run.rounds for o in r.outcomes}
        self._traces = [trace for finished in run.rounds for trace in finished.traces]
        self._courses = Courses(self._traces)
        self._as_shipped = {build.name for build in run.builds if build.allocator == "as-shipped"}
        self._number = 0  # of the round that is being measured
        self._steady_trials = Counter(
            (s.build, s.case) for r in run.rounds for s in r.samples if s.steady_saving is not None
        )

    def measure(self, number: int, wanted: Collection[str], turn_count: int) -> Round:
        started, earlier_outcomes = time.monotonic(), len(self._outcomes)
        self._number, earlier_traces = number, len(self._traces)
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
        phases = sum((Counter(part.phases) for part in parts), Counter[str]())
        return Round(
            number=number,
            samples=tuple(sample for part in parts for sample in part.samples),
            outcomes=tuple(self._outcomes.values())[earlier_outcomes:],
            agreements=tuple(found for part in parts for found in part.agreements),
            imports={name: took for part in parts for name, took in part.imports.items()},
            pressure=_total([part.pressure for part in parts]),
            phases={phase: round(seconds, 3) for phase, seconds in phases.items()},
            traces=tuple(self._traces[earlier_traces:]),
            seconds=round(time.monotonic() - started, 3),
        )

    def _time_group(
        self, number: int, index: int, group: list[Worker], cases: Sequence[Case], turn_count: int
    ) -> Round:
        started, shuffler = time.monotonic(), random.Random(f"{self._plan.seed} {number} {index}")
        # Who starts first gets other pages of memory, and that must not always be the same build.
        order = shuffler.sample(group, len(group))
        imports = self._restart(order, cases, one_by_one=number in self._plan.import_rounds)
        phases = defaultdict(float, {"import": time.monotonic() - started})
        before = _read_counters(group)
        plan = replace(self._plan, turns=turn_count)
        samples: list[Sample] = []
        checked: list[Agreement] = []
        crowded = 0.0
        for case in cases:
            phases["long runs"] += self._repeat_apart(case, group, shuffler)
            for turns, taken in self._time_case(case, group, plan, shuffler):
                for sample in sorted(taken, key=lambda sample: sample.build):
                    self._memory.record_peaks(sample.peak_memory, turns.reserved_gpu_memory)
                    latencies = sample.latencies if number <= _LATENCY_ROUNDS else {}
                    self._steady_trials[sample.build, case.name] += sample.steady_saving is not None
                    alone = case.name in self._one_at_a_time
                    samples.append(replace(sample, group=index, latencies=latencies, alone=alone))
                crowded += turns.crowded_seconds
                for phase, seconds in turns.phases.items():
                    phases[phase] += seconds
            if number == 1:
                checking = time.monotonic()
                workers, baseline = self._workers_for(group, case), self._baselines[case.device]
                at_once = case.name not in self._one_at_a_time
                agreements, failures = check_outputs(case, workers, baseline, at_once=at_once)
                checked += agreements
                self._record(*failures)
                phases["outputs"] += time.monotonic() - checking
        pressure = replace(
            _pressure_between(before, _read_counters(group)), crowded=round(crowded, 3)
        )
        imports = dict(sorted(imports.items()))
        return Round(
            number=number,
            seconds=time.monotonic() - started,
            samples=tuple(samples),
            agreements=tuple(checked),
            imports=imports,
            pressure=pressure,
            phases=phases,
        )

    def _repeat_apart(self, case: Case, group: list[Worker], shuffler: random.Random) -> float:
        """A second long run for the builds that had slow steps, if only some had. Gives its time.

        It takes processes of its own, since those that are timed must all take the same steps.
        """
        started, workers = time.monotonic(), self._workers_for(group, case)
        allowance = self._long_run_allowance(case, workers)
        if not (allowance and allowance.only) or case.name in self._one_at_a_time:
            return 0.0
        suspects = [worker for worker in workers if worker.name in allowance.only]
        turns = Turns(case, suspects, self._plan, shuffler, 1)
        with suppress(GpuFullError):  # the timed turns meet it too, and deal with it
            turns.begin()
            traces = turns.long_run(allowance)
            if not turns.outcomes:  # else all repeat it together, which says whose fault it is
                self._traces += traces
                self._courses.add(traces)
        close_cases(suspects)
        return time.monotonic() - started

    def _time_case(
        self, case: Case, group: list[Worker], plan: Plan, shuffler: random.Random
    ) -> list[tuple[Turns, list[Sample]]]:
        """In turns, or where the builds do not fit on the GPU together, one after the other."""

        def take(workers: list[Worker]) -> tuple[Turns, list[Sample]]:
            return self._take_turns(case, workers, plan, shuffler)

        if case.name not in self._one_at_a_time:
            try:
                return [take(self._workers_for(group, case))]
            except GpuFullError:
                close_cases(group)
                self._one_at_a_time.add(case.name)
        workers = self._workers_for(group, case)
        return [take([worker]) for worker in shuffler.sample(workers, len(workers))]

    def _take_turns(
        self, case: Case, workers: list[Worker], plan: Plan, shuffler: random.Random
    ) -> tuple[Turns, list[Sample]]:
        turns = Turns(case, workers, plan, shuffler, self._steps.get(case.name, 1))
        traces: list[Trace] = []
        try:
            turns.begin()
            if allowance := self._long_run_allowance(case, workers):
                traces = turns.long_run(allowance)
                self._courses.add(traces)
            samples = turns.take(
                self._courses.pacing(case.name),
                wait_for_calm=self._wait_for_calm,
                try_steady=[w.name for w in workers if self._may_try_steady(w, case)],
            )
        except GpuFullError:
            self._record(*turns.outcomes)
            self._courses = Courses(self._traces)
            raise
        # A step whose data runs out, say, can still be timed in rounds that stop before that.
        ran_out = turns.common_errors if traces else {}
        self._record(*(outcome for outcome in turns.outcomes if outcome.build not in ran_out))
        self._traces += [replace(trace, failure=ran_out.get(trace.build)) for trace in traces]
        if ran_out:
            self._courses = Courses(self._traces)
            return self._take_turns(case, [w for w in workers if w.name in ran_out], plan, shuffler)
        self._steps[case.name], self._wait_for_calm = turns.steps, turns.found_calm
        return turns, samples

    def _long_run_allowance(self, case: Case, workers: Sequence[Worker]) -> Allowance | None:
        if case.workload.module == "command":  # each of its steps is a whole process
            return None
        cells = sum(each.device in w.spec.devices for each in self._cases for w in self._workers)
        seconds = self._plan.long_run_share * self._plan.budget / max(cells, 1)
        modes = {case.with_defaults(w.spec.options).options.get("mode", "eager") for w in workers}
        is_uniform = case.workload.is_built_in and modes == {"eager"}
        builds = [worker.name for worker in workers]
        return allowance_for(case.name, builds, self._courses, seconds, is_uniform=is_uniform)

    def _may_try_steady(self, worker: Worker, case: Case) -> bool:
        is_ours = worker.spec.frontend == "python" and case.workload.module != "command"
        most = _STEADY_TRIALS if self._number > _EARLY_ROUNDS else _STEADY_TRIALS // 2
        is_due = self._steady_trials[worker.name, case.name] < most
        # `explain` and `tune`, whose plans have no gate, make their own experiments.
        return is_ours and is_due and worker.name in self._as_shipped and bool(self._plan.gate)

    def _estimate_memory(self, cases: Sequence[Case]) -> None:
        """One call of each case in its baseline alone, unless there is surely room for all."""
        is_small = all(case.workload.is_built_in for case in cases)
        if len(self._workers) < 3 or (
            is_small and len(self._workers) * _SMALL < self._memory.memory
        ):
            return
        for case in cases:
            baseline = [w for w in self._workers if w.name == self._baselines[case.device]]
            for worker in self._workers_for(baseline, case):
                try:
                    worker.open(case, checking=False)()
                    turn = worker.ask(Turn(steps=1), worker.time_limit(case))
                    self._memory.record_peaks(turn.peak_memory, turn.reserved_gpu_memory)
                    reserved = turn.reserved_gpu_memory
                    if reserved and not self._memory.pair_fits_on_gpu(reserved):
                        self._one_at_a_time.add(case.name)
                    close_cases([worker])
                except Failure as failure:
                    self._record(outcome_of(failure, worker, case, "the first call"))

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
        batches = [[worker] for worker in workers] if name in self._one_at_a_time else [workers]
        return [
            each for batch in batches for each in profiles(case, batch, self._steps[name], turns)
        ]

    def drop(self, builds: Collection[str]) -> None:
        for worker in [worker for worker in self._workers if worker.name in builds]:
            self._workers.remove(worker)
            worker.close()

    def close(self) -> None:
        self._end_all_but(())

    def _runs(self, worker: Worker, case: Case) -> bool:
        ended = (worker.name, case.name) in self._outcomes
        return case.device in worker.spec.devices and not ended

    def _workers_for(self, group: Sequence[Worker], case: Case) -> list[Worker]:
        """The workers for a case. One that an earlier case took down starts anew."""
        lost = [worker for worker in group if self._runs(worker, case) and not worker.is_running]
        self._restart(lost, [case], one_by_one=False)
        return [worker for worker in group if self._runs(worker, case)]

    def _record(self, *outcomes: Outcome) -> None:
        self._outcomes.update({(outcome.build, outcome.case): outcome for outcome in outcomes})

    def _skip_without_gpu(self, cases: Sequence[Case]) -> None:
        for worker in self._workers:
            problem = worker.spec.gpu_problem
            for case in cases:
                if problem and case.device == "cuda" and self._runs(worker, case):
                    self._record(Outcome(worker.name, case.name, "skipped", problem))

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
                    self._record(*(outcome_of(failure, worker, case, "import") for case in lost))
        return imports if one_by_one else {}


def _read_counters(workers: list[Worker]) -> dict[Worker, Counters]:
    return ask_all(workers, lambda worker: worker.send(ReadCounters(), 10))


def _pressure_between(before: dict[Worker, Counters], after: dict[Worker, Counters]) -> Pressure:
    """The most that any one worker has met."""
    pairs = [(before[worker], after[worker]) for worker in after if worker in before]
    return Pressure(
        throttled=round(max([0, *(new.throttled - old.throttled for old, new in pairs)]), 3),
        stolen=round(max([0, *(new.stolen - old.stolen for old, new in pairs)]), 3),
        overheated=max([0, *(new.overheated - old.overheated for old, new in pairs)]),
    )


def _total(parts: Sequence[Pressure]) -> Pressure:
    return Pressure(
        throttled=sum(part.throttled for part in parts),
        stolen=sum(part.stolen for part in parts),
        overheated=sum(part.overheated for part in parts),
        crowded=sum(part.crowded for part in parts),
    )
