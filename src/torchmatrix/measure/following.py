"""What comes after a full run: its controls, and a shortened run where it did not end."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from torchmatrix.analysis.outputs.differences import Program
from torchmatrix.analysis.outputs.programs import judge_programs
from torchmatrix.measure.followed import Followed, Seen
from torchmatrix.measure.messages import new_warnings
from torchmatrix.measure.worker import SETUP_LIMIT, Worker, close_cases, outcome_of
from torchmatrix.method.parameters import MOST_TURN_STEPS, OUTLIVING, READING_SECONDS, TURN_GROWTH
from torchmatrix.method.task import Task
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import Failure, Follow, ReadResults, Turn
from torchmatrix.model.run import Agreement, Coverage, Stage
from torchmatrix.system import console
from torchmatrix.system.secrets import scrubbed

_LEAST_SECONDS = 30.0  # for a shortened run or a control, after its first step
_SLOWER = 4  # than the baseline's run, that a control or another build may be
_TURN_SECONDS = 1.0


def follow_for(task: Task) -> Follow | None:
    """The same in every build, so that all read the same steps."""
    if not (task.run_on and task.run_on.is_full):
        return None
    return Follow(
        every=math.ceil(READING_SECONDS / min(task.step_seconds, default=READING_SECONDS))
    )


@dataclass(frozen=True)
class Following:
    case: Case
    workers: Sequence[Worker]  # that have not failed
    baseline: str
    task: Task
    first_steps: Mapping[str, Agreement]  # by build

    def after_full_run(self, followed: Mapping[str, Followed]) -> Seen:
        follow, limits = follow_for(self.task), self.task.run_on
        assert follow and limits
        allowed = limits.seconds if math.isfinite(limits.seconds) else 0
        seen = Seen()
        seen.coverage += [
            replace(each.coverage, build=build, case=self.case.name, allowed=allowed)
            for build, each in followed.items()
        ]
        running = {worker.name for worker in self.workers}
        sound = {build: each for build, each in followed.items() if build in running}
        if not (base := sound.get(self.baseline)):
            return seen
        programs = {build: each.program for build, each in sound.items()}
        seen.agreements += self._judged("full run", follow, programs, base.coverage.seconds)
        faulty = {x.build for x in (*seen.agreements, *self.first_steps.values()) if x.disqualifies}
        others = [w for w in self.workers if w.name not in (self.baseline, *faulty)]
        is_script = self.case.workload.module == "loop"
        if others and is_script and base.coverage.ending == "limit" and base.results.has_loader:
            self._shortened_run(others, max(allowed, _LEAST_SECONDS), seen)
        return seen

    def _shortened_run(self, others: Sequence[Worker], seconds: float, seen: Seen) -> None:
        """An error counts only if the baseline gets through."""
        console.say(f"{self.case.name} did not end in time, so it is run with shortened loaders.")
        stage: Stage = "shortened run"
        failed = Coverage(self.baseline, self.case.name, stage, 0, "error")
        for follow in (Follow(shortening="few epochs"), Follow(shortening="all epochs")):
            started = time.monotonic()
            try:
                programs = {self.baseline: self._alone(self._baseline, follow, math.inf, seconds)}
                break
            except Failure as failure:
                failed = replace(failed, reason=failure.reason)
                close_cases([self._baseline])
        else:
            seen.coverage += [replace(failed, build=w.name) for w in (self._baseline, *others)]
            return
        took = time.monotonic() - started
        for worker in others if programs[self.baseline].has_ended else ():
            try:
                programs[worker.name] = self._alone(worker, follow, math.inf, _SLOWER * seconds)
            except Failure as failure:
                outcome = outcome_of(failure, worker, self.case, "a step")
                reason = f"{outcome.reason.rstrip('.')}, in the shortened run"
                kind = "error" if outcome.kind == "skipped" else outcome.kind
                seen.outcomes.append(replace(outcome, kind=kind, reason=reason))
        seen.coverage += [
            Coverage(
                build, self.case.name, stage, x.results.steps, "end" if x.has_ended else "limit"
            )
            for build, x in programs.items()
        ]
        if len(programs) > 1:
            seen.agreements += self._judged(stage, follow, programs, took)

    def _judged(
        self, stage: Stage, follow: Follow, programs: Mapping[str, Program], seconds: float
    ) -> list[Agreement]:
        base = programs[self.baseline]
        steps = base.results.steps * (OUTLIVING if base.has_ended else 1) + base.has_ended

        unreachable: list[str] = []  # These are the errors of controls that lacked a network.

        @cache
        def control(how: Follow) -> Program | None:
            way = "nudged" if how.weight_nudge or how.output_nudge else "unchanged"
            way = "with another seed" if how.is_reseeded else way
            console.say(
                f"Running {self.baseline} again, {way}, to see how far it parts from itself."
            )
            request = replace(how, every=follow.every, shortening=follow.shortening)
            try:
                limit = _SLOWER * seconds + _LEAST_SECONDS
                return self._alone(self._baseline, request, steps, limit)
            except Failure as failure:
                if failure.blames_isolation:
                    unreachable.append(failure.reason)
            close_cases([self._baseline])
            return None

        found = judge_programs(
            self.case.name, programs, self.baseline, self.first_steps, control, scrubbed
        )
        if unreachable:  # The judge has said that the baseline fails when it is run again.
            found = [
                replace(each, reason=f"{each.reason}: {unreachable[0]}") if each.is_unseen else each
                for each in found
            ]
        return [
            replace(
                each,
                stage=stage,
                steps=each.steps if stage == "full run" else 0,
                reason=scrubbed(each.reason) + f", in the {stage}" * _names_stage(each, stage),
                notes=tuple(map(scrubbed, each.notes)),
                new_warnings=new_warnings(
                    programs[each.build].results.warnings, base.results.warnings
                ),
            )
            for each in found
        ]

    @property
    def _baseline(self) -> Worker:
        return next(worker for worker in self.workers if worker.name == self.baseline)

    def _alone(self, worker: Worker, follow: Follow, steps: float, seconds: float) -> Program:
        """Untimed, to its end or to either limit. Its model is of no use, so nothing is kept."""
        if not worker.is_running:
            worker.restart()()
        worker.open(self.case, checking=False, is_altered=True)()
        worker.ask(follow, SETUP_LIMIT)
        has_ended, taken, count, deadline = False, 0, 1, math.inf
        try:
            while taken < steps and (started := time.monotonic()) < deadline:
                worker.send(Turn(count), 2 * worker.time_limit(self.case))()
                deadline, taken = min(deadline, time.monotonic() + seconds), taken + count
                fitting = count * min(_TURN_SECONDS / (time.monotonic() - started), TURN_GROWTH)
                count = max(int(min(fitting, steps - taken, MOST_TURN_STEPS)), 1)
        except Failure as failure:
            if failure.ended_after is None:
                raise
            has_ended = True
        results = worker.ask(ReadResults(), SETUP_LIMIT)
        close_cases([worker])
        return Program(results, has_ended)


def _names_stage(found: Agreement, stage: Stage) -> bool:
    """The figures of a shortened run are not those that the user knows."""
    return bool(found.reason) and stage == "shortened run"
