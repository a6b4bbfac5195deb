"""Compares whole runs of a program: the full run, a shortened run, or a command's process."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from torchmatrix.analysis.outputs.programs import Program
from torchmatrix.measure.controls import Rules
from torchmatrix.measure.draft import FullRun
from torchmatrix.measure.followed import StageRecords, shared_digests
from torchmatrix.measure.launches import Launches
from torchmatrix.measure.old_files import OldFilesCheck
from torchmatrix.measure.whole_runs import LEAST_SECONDS, SLOWER, WholeRuns
from torchmatrix.measure.worker import Worker, close_cases, outcome_of
from torchmatrix.method.agreements import with_verdict
from torchmatrix.method.parameters import OUTLIVING
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import Alteration, Failure
from torchmatrix.model.results import Distance, Result
from torchmatrix.model.run import Agreement, Coverage, Stage
from torchmatrix.system import console
from torchmatrix.system.secrets import scrubbed


class Following:
    def __init__(
        self,
        case: Case,
        workers: Sequence[Worker],
        baseline: str,
        first_steps: Mapping[str, Agreement],
        rules: Rules,
    ) -> None:
        """Prepare to compare the `workers`, which have not failed.

        `first_steps` is keyed by build.
        """
        self._case, self._baseline, self._first_steps = case, baseline, first_steps
        self._rules, self._launches = rules, Launches(case, workers)
        self._builds = [worker.name for worker in workers]

    def compare_full_run(self, full_run: FullRun) -> StageRecords:
        records, followed = StageRecords(), full_run.by_build
        records.coverage += [
            replace(own_run.coverage, build=build, case=self._case.name, allowed=_allowed(full_run))
            for build, own_run in followed.items()
        ]
        programs = {build: followed[build].program for build in self._builds if build in followed}
        if self._baseline not in programs:
            return records
        base, seconds = programs[self._baseline], followed[self._baseline].coverage.seconds
        for followed_run in followed.values():
            self._launches.contents.update(followed_run.contents)
        self._launches.saved[self._baseline] = followed[self._baseline].saved
        problem = ""
        if base.results.has_real_writes and len(programs) > 1:
            # The builds have written over each other's files there, so each is run once more.
            try:
                limits = _steps_for(base), SLOWER * seconds + LEAST_SECONDS
                programs = {build: self._run(build, Alteration(), *limits) for build in programs}
            except Failure as failure:
                close_cases(self._launches.workers)
                problem = f"what it writes under --writable is not compared: {failure.reason}"
        agreements = self._judged("full run", Alteration(), programs, seconds)
        records.agreements += [
            self._with_unread(agreement, "file: under --writable", problem)
            if problem and agreement.kind == "agree"
            else agreement
            for agreement in agreements
        ]
        return records

    def compare_new_runs(self, seconds: float = math.inf) -> StageRecords:
        """Launch the program in each build only to get its results, and compare them.

        The baseline may run for `seconds`. A command needs these launches, since its timed ones are
        not observed.
        """
        others = [build for build in self._builds if build != self._baseline]
        if self._baseline not in self._builds or not others:
            return StageRecords()
        programs: dict[str, Program] = {}
        steps, started = self._case.workload.steps or math.inf, time.monotonic()
        for build in (self._baseline, *others):
            try:
                programs[build] = self._run(build, Alteration(), steps, seconds)
            except Failure as failure:
                close_cases([self._launches.worker(build)])
                problem = f"{build} fails when it is run for its results: {failure.reason}"
                unseen = Agreement("", self._case.name, "not comparable", stage="full run")
                agreements = (replace(unseen, build=name) for name in others)
                return StageRecords(
                    [
                        self._with_unread(agreement, "printed and written", problem)
                        for agreement in agreements
                    ]
                )
            steps, seconds = _steps_for(programs[self._baseline]), SLOWER * seconds
        return StageRecords(
            self._judged("full run", Alteration(), programs, time.monotonic() - started)
        )

    def compare_shortened_run(self, full_run: FullRun, so_far: Sequence[Agreement]) -> StageRecords:
        """Compare shortened runs if the full run did not end, or if rounding errors grew in it.

        In a few batches rounding has no time to grow, so even a small fault shows in the results.
        """
        records = StageRecords()
        base = full_run.by_build.get(self._baseline) if self._baseline in self._builds else None
        if not (base and base.results.has_loader and self._case.workload.kind.is_script):
            return records
        held = [
            *self._first_steps.values(),
            *(agreement for agreement in so_far if agreement.case == self._case.name),
        ]
        faulty = {agreement.build for agreement in held if agreement.disqualifies}
        others = [build for build in self._builds if build not in (self._baseline, *faulty)]
        reason = "did not end in time"
        if base.coverage.ending != "limit":
            loose = {
                agreement.build
                for agreement in held
                if agreement.stage == "full run" and _has_loose_results(agreement)
            }
            others, reason = [build for build in others if build in loose], "amplifies rounding"
        if others:
            console.say(f"{self._case.name} {reason}, so it is run with shortened loaders.")
            self._shortened_run(others, max(_allowed(full_run), LEAST_SECONDS), records)
        return records

    def _shortened_run(self, others: Sequence[str], seconds: float, records: StageRecords) -> None:
        """Run the builds with shortened loaders, and add what that shows to `records`.

        An error in another build counts only if the baseline gets through the shortened run.
        """
        stage: Stage = "shortened run"
        name, launches = self._case.name, self._launches
        failed = Coverage(self._baseline, name, stage, 0, "error")
        for shortening in ("few epochs", "all epochs"):
            started, alteration = time.monotonic(), Alteration(shortening, has_common_draws=True)
            try:
                programs = {
                    self._baseline: self._run(self._baseline, alteration, math.inf, seconds)
                }
                break
            except Failure as failure:
                failed = replace(failed, reason=failure.reason)
                close_cases([launches.worker(self._baseline)])
        else:
            records.coverage += [
                replace(failed, build=build) for build in (self._baseline, *others)
            ]
            return
        took = time.monotonic() - started
        for build in others if programs[self._baseline].has_ended else ():
            try:
                programs[build] = launches.run(build, alteration, math.inf, SLOWER * seconds)
            except Failure as failure:
                outcome = outcome_of(failure, launches.worker(build), self._case, "a step")
                reason = f"{outcome.reason.rstrip('.')}, in the shortened run"
                kind = "error" if outcome.kind == "skipped" else outcome.kind
                records.outcomes.append(replace(outcome, kind=kind, reason=reason))
        records.coverage += [
            Coverage(
                build, name, stage, program.results.steps, "end" if program.has_ended else "limit"
            )
            for build, program in programs.items()
        ]
        if len(programs) > 1:
            records.agreements += self._judged(stage, alteration, programs, took)

    def _run(self, build: str, alteration: Alteration, steps: float, seconds: float) -> Program:
        return self._launches.run(build, alteration, steps, seconds, is_reference=True)

    def _judged(
        self, stage: Stage, alteration: Alteration, programs: Mapping[str, Program], seconds: float
    ) -> list[Agreement]:
        self._launches.undisputed.update(
            shared_digests(launched.results for launched in programs.values())
        )
        limits = _steps_for(programs[self._baseline]), SLOWER * seconds + LEAST_SECONDS
        runs = WholeRuns(self._launches, stage, alteration, limits, self._rules)
        agreements = runs.agreements(programs, self._baseline, self._first_steps)
        if not self._launches.worker(self._baseline).spec.is_old_side:
            return agreements
        program, saved = programs[self._baseline], self._launches.saved.get(self._baseline)
        check = OldFilesCheck(runs, self._baseline, program, saved, self._first_steps)
        return list(map(check.added_to, agreements))

    def _with_unread(self, agreement: Agreement, name: str, problem: str) -> Agreement:
        unread = Result(name, name, "", Distance(), problem=scrubbed(problem))
        return with_verdict(
            replace(agreement, results=(*agreement.results, unread)), self._rules.accepted
        )


def _allowed(full_run: FullRun) -> float:
    return full_run.allowed_seconds if math.isfinite(full_run.allowed_seconds) else 0


def _steps_for(base: Program) -> float:
    """Return how many steps another launch may take, given the baseline's launch.

    With other random numbers, that launch may stop later than the baseline's did.
    """
    return OUTLIVING * base.results.steps + 1 if base.has_ended else base.results.steps


def _has_loose_results(agreement: Agreement) -> bool:
    """Return whether the noise of a control is all that vouches for one of its results."""
    return any(
        result.is_tensor
        and result.drew_alike
        and (not result.common or result.common.error > result.tolerance)
        for result in agreement.in_state("varies")
    )
