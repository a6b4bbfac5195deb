"""What comes after a full run: its controls, and a shortened run where it did not end."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from torchmatrix.analysis.outputs.differences import Program
from torchmatrix.analysis.outputs.programs import judge_programs
from torchmatrix.measure.draft import FullRun
from torchmatrix.measure.followed import Seen
from torchmatrix.measure.messages import new_warnings
from torchmatrix.measure.worker import SETUP_LIMIT, Worker, close_cases, outcome_of
from torchmatrix.method.parameters import MOST_TURN_STEPS, OUTLIVING, TURN_GROWTH
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import Failure, Follow, ReadResults, Turn
from torchmatrix.model.run import Agreement, Coverage, Stage
from torchmatrix.system import console
from torchmatrix.system.secrets import scrubbed

_LEAST_SECONDS = 30.0  # for a shortened run or a control, after its first step
_SLOWER = 4  # than the baseline's run, that a control or another build may be
_TURN_SECONDS = 1.0


@dataclass(frozen=True)
class Following:
    full_run: FullRun
    workers: Sequence[Worker]  # These have not failed.
    baseline: str
    first_steps: Mapping[str, Agreement]  # This is by build.

    @property
    def case(self) -> Case:
        return self.full_run.case

    def compare_full_run(self) -> Seen:
        seen, followed = Seen(), self.full_run.by_build
        seen.coverage += [
            replace(program.coverage, build=build, case=self.case.name, allowed=self._allowed)
            for build, program in followed.items()
        ]
        names = [worker.name for worker in self.workers if worker.name in followed]
        if self.baseline in names:
            programs = {build: followed[build].program for build in names}
            seconds = followed[self.baseline].coverage.seconds
            seen.agreements += self._judged("full run", Follow(), programs, seconds)
        return seen

    def compare_shortened_run(self, so_far: Sequence[Agreement]) -> Seen:
        """There is none if the full run has ended, or has already shown a fault in every build."""
        seen, names = Seen(), [worker.name for worker in self.workers]
        base = self.full_run.by_build.get(self.baseline) if self.baseline in names else None
        held = [*self.first_steps.values(), *(a for a in so_far if a.case == self.case.name)]
        faulty = {agreement.build for agreement in held if agreement.disqualifies}
        others = [w for w in self.workers if w.name not in (self.baseline, *faulty)]
        is_unfinished = base and base.coverage.ending == "limit" and base.results.has_loader
        if others and is_unfinished and self.case.workload.kind.is_script:
            self._shortened_run(others, max(self._allowed, _LEAST_SECONDS), seen)
        return seen

    @property
    def _allowed(self) -> float:
        seconds = self.full_run.allowed_seconds
        return seconds if math.isfinite(seconds) else 0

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
        steps = OUTLIVING * base.results.steps + 1 if base.has_ended else base.results.steps

        unreachable: list[str] = []  # These are the errors of controls that lacked a network.

        @cache
        def control(how: Follow) -> Program | None:
            way = "nudged" if how.weight_nudge or how.output_nudge else "unchanged"
            way = "with another seed" if how.is_reseeded else way
            console.say(
                f"Running {self.baseline} again, {way}, to see how far it parts from itself."
            )
            request = replace(how, shortening=follow.shortening)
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
                reason=_with_stage(scrubbed(each.reason), stage),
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
            worker.restart([self.case])()
        worker.open(self.case, checking=False, is_altered=True, follow=follow)()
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


def _with_stage(reason: str, stage: Stage) -> str:
    """Name a shortened run, since its figures are not those that the user knows."""
    return f"{reason}, in the {stage}" if reason and stage == "shortened run" else reason
