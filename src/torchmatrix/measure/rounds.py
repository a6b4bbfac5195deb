"""Rounds: a fresh worker for each build, then every open case in turns."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import astuple, replace
from typing import Any

from torchmatrix.measure.checking import check
from torchmatrix.measure.groups import Room
from torchmatrix.measure.profiles import profiles
from torchmatrix.measure.turns import Turns, outcome_of, send_open
from torchmatrix.measure.worker import Contender, Failure, Worker, at_once
from torchmatrix.model.case import Case
from torchmatrix.model.run import Agreement, Outcome, Pressure, Profile, Round, Run, Sample

# Workers import torch at once to save time, but one by one in these rounds, to time the import.
_IMPORT_ROUNDS = (2, 14, 28)
_LATENCY_ROUNDS = 12  # enough for a percentile, and they are the bulk of a long run
_SMALL = 2e9  # bytes in which a built-in workload fits


class Rounds:
    def __init__(
        self, contenders: Sequence[Contender], cases: Sequence[Case], run: Run, room: Room
    ) -> None:
        self._workers = [Worker(contender) for contender in contenders]
        self._cases, self._plan, self._baselines = cases, run.plan, run.baselines
        self._room = room
        self._is_patient = True  # not on a machine that is crowded all the time
        self._steps = {s.case: s.steps for finished in run.rounds for s in finished.samples}
        self._outcomes = {(o.build, o.case): o for r in run.rounds for o in r.outcomes}

    def measure(self, number: int, wanted: Collection[str], turn_count: int) -> Round:
        started, known = time.monotonic(), len(self._outcomes)
        cases = [case for case in self._cases if case.name in wanted]
        self._skip_without_gpu(cases)
        if not self._room.need:
            self._size_up(cases)
        needed = [w for w in self._workers if any(self._takes(w, case) for case in cases)]
        groups = self._room.groups(
            needed, [w for w in needed if w.name in self._baselines.values()]
        )
        parts = []
        for index, group in enumerate(groups):
            self._end_all_but(group)
            parts.append(self._time_group(number, index, group, cases, turn_count))
        phases = sum((Counter(part.phases) for part in parts), Counter[str]())
        return Round(
            number=number,
            samples=tuple(sample for part in parts for sample in part.samples),
            outcomes=tuple(self._outcomes.values())[known:],
            agreements=tuple(found for part in parts for found in part.agreements),
            imports={name: took for part in parts for name, took in part.imports.items()},
            pressure=Pressure(*map(sum, zip(*(astuple(p.pressure) for p in parts), strict=True))),
            phases={phase: round(seconds, 3) for phase, seconds in phases.items()},
            seconds=round(time.monotonic() - started, 3),
        )

    def _time_group(
        self, number: int, index: int, group: list[Worker], cases: Sequence[Case], turn_count: int
    ) -> Round:
        started, shuffler = time.monotonic(), random.Random(f"{self._plan.seed} {number} {index}")
        # Who starts first gets other pages of memory, and that must not always be the same build.
        order = shuffler.sample(group, len(group))
        imports = self._begin(order, cases, one_by_one=number in _IMPORT_ROUNDS)
        phases = defaultdict(float, {"import": time.monotonic() - started})
        before = _pressure(group)
        plan = replace(self._plan, turns=turn_count)
        samples: list[Sample] = []
        checked: list[Agreement] = []
        crowded = 0.0
        for case in cases:
            turns = Turns(
                case, self._able(group, case), plan, shuffler, self._steps.get(case.name, 1)
            )
            for sample in sorted(turns.take(is_patient=self._is_patient), key=lambda s: s.build):
                self._room.note(sample.peak_memory, sample.peak_gpu_memory)
                latencies = sample.latencies if number <= _LATENCY_ROUNDS else {}
                samples.append(replace(sample, group=index, latencies=latencies))
            self._steps[case.name], self._is_patient = turns.steps, turns.found_calm
            crowded += turns.crowded_seconds
            self._record(*turns.outcomes)
            for phase, seconds in turns.phases.items():
                phases[phase] += seconds
            if number == 1:
                checking = time.monotonic()
                checked += check(case, self._able(group, case), self._baselines[case.device])
                phases["outputs"] += time.monotonic() - checking
        pressure = replace(_growth(before, _pressure(group)), crowded=round(crowded, 3))
        imports = dict(sorted(imports.items()))
        return Round(number, 0, tuple(samples), (), tuple(checked), imports, pressure, phases)

    def _size_up(self, cases: Sequence[Case]) -> None:
        """One call of each case in its baseline alone, unless there is surely room for all."""
        is_small = all(case.workload.is_built_in for case in cases)
        if len(self._workers) < 3 or (is_small and len(self._workers) * _SMALL < self._room.memory):
            return
        for case in cases:
            baseline = [w for w in self._workers if w.name == self._baselines[case.device]]
            for worker in self._able(baseline, case):
                try:
                    send_open(worker, case, checking=False)
                    worker.reply()
                    limit = case.with_defaults(worker.contender.options).time_limit
                    turn = worker.ask("turn", limit, steps=1, warm=0, each=0)
                    self._room.note(turn["peak_memory"], turn["peak_gpu_memory"])
                    worker.ask("close", case.time_limit)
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
        group, *others = self._room.groups(wanted, baseline)
        if others or not all(worker.is_running for worker in group):
            self._end_all_but(group)
        return profiles(case, self._able(group, case), self._steps[name], turns)

    def drop(self, builds: Collection[str]) -> None:
        for worker in [worker for worker in self._workers if worker.name in builds]:
            self._workers.remove(worker)
            worker.close()

    def close(self) -> None:
        self._end_all_but(())

    def _takes(self, worker: Worker, case: Case) -> bool:
        ended = (worker.name, case.name) in self._outcomes
        return case.device in worker.contender.devices and not ended

    def _able(self, group: Sequence[Worker], case: Case) -> list[Worker]:
        """The workers for a case. One that an earlier case took down starts anew."""
        lost = [worker for worker in group if self._takes(worker, case) and not worker.is_running]
        self._begin(lost, [case], one_by_one=False)
        return [worker for worker in group if self._takes(worker, case)]

    def _record(self, *outcomes: Outcome) -> None:
        self._outcomes.update({(outcome.build, outcome.case): outcome for outcome in outcomes})

    def _skip_without_gpu(self, cases: Sequence[Case]) -> None:
        for worker in self._workers:
            problem = worker.contender.gpu_problem
            for case in cases:
                if problem and case.device == "cuda" and self._takes(worker, case):
                    self._record(Outcome(worker.name, case.name, "skipped", problem))

    def _begin(
        self, workers: Sequence[Worker], cases: Sequence[Case], *, one_by_one: bool
    ) -> dict[str, float]:
        imports = {}
        for group in [[worker] for worker in workers] if one_by_one else [list(workers)]:
            for worker in group:
                worker.begin(timed=one_by_one)
            for worker in group:
                try:
                    imports[worker.name] = round(worker.reply()["seconds"], 4)
                except Failure as failure:
                    lost = [case for case in cases if self._takes(worker, case)]
                    self._record(*(outcome_of(failure, worker, case, "import") for case in lost))
        return imports if one_by_one else {}


def _pressure(workers: list[Worker]) -> dict[Worker, dict[str, Any]]:
    return at_once(workers, lambda worker: worker.send("pressure", 10))


def _growth(before: dict[Worker, dict[str, Any]], after: dict[Worker, dict[str, Any]]) -> Pressure:
    def most(key: str) -> float:
        return max([0, *(round(after[w][key] - before[w][key], 3) for w in after if w in before)])

    return Pressure(most("throttled"), most("stolen"), int(most("overheated")))
