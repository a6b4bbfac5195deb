"""The untimed stages, which compare what the builds compute. Each adds to the round in hand."""

from collections.abc import Sequence

from torchmatrix.measure.checking import check_outputs
from torchmatrix.measure.controls import Rules
from torchmatrix.measure.draft import RoundDraft, TimedSweep
from torchmatrix.measure.followed import StageRecords
from torchmatrix.measure.following import Following
from torchmatrix.measure.pool import Pool
from torchmatrix.measure.suites import run_suite
from torchmatrix.measure.worker import Worker
from torchmatrix.model.case import Case
from torchmatrix.model.run import Agreement, Run


class ResultStages:
    def __init__(self, pool: Pool, run: Run) -> None:
        self._pool, self._baselines = pool, run.baselines
        self._rules = Rules(
            run.plan.accept, {build.name: build.fingerprint for build in run.builds}
        )
        self._compares_whole_runs = bool(run.plan.full_seconds)
        self.is_due = not run.rounds or run.lacks_output_check  # No first steps are compared yet.

    def run_test_suites(self, draft: RoundDraft) -> None:
        for case in (case for case in draft.cases if not case.workload.kind.is_timed):
            for group in draft.groups:
                self._pool.keep_only(group)
                workers = self._pool.ready_for(group, case)
                _add(run_suite(case, workers, self._baselines[case.device]), draft)

    def compare_first_steps(self, draft: RoundDraft) -> None:
        """Compare the tensors of the builds' first steps.

        This takes a launch of its own, because copying the tensors disturbs time and memory. The
        first step of a command is its whole process, so its results are compared here too.
        """
        if not self.is_due:
            return
        with draft.phase("outputs"):
            for sweep in draft.sweeps:
                self._pool.keep_only(sweep.group)
                for case in sweep.cases if len(sweep.group) > 1 else sweep.cases[:1]:
                    draft.agreements += self._check([case], sweep, draft)
                    if self._lacks_full_run(case, draft):
                        _add(self._following(case, sweep.group, draft).compare_new_runs(), draft)
                if len(sweep.cases) > 1:
                    draft.sweep_agreements += self._check(sweep.cases, sweep, draft)
        draft.history.add_first_steps(draft.agreements)
        self.is_due = False

    def compare_full_runs(self, draft: RoundDraft) -> None:
        """Compare what the full runs printed and wrote. Controls are run where that differs."""
        with draft.phase("outputs"):
            for full_run in draft.full_runs:
                following = self._following(full_run.case, full_run.group, draft)
                _add(following.compare_full_run(full_run), draft)

    def compare_shortened_runs(self, draft: RoundDraft) -> None:
        """Compare each script with shortened loaders too, where its full run leaves a doubt."""
        with draft.phase("outputs"):
            for full_run in draft.full_runs:
                following = self._following(full_run.case, full_run.group, draft)
                _add(following.compare_shortened_run(full_run, draft.agreements), draft)

    def _lacks_full_run(self, case: Case, draft: RoundDraft) -> bool:
        """Return whether a case that is timed as a whole process still needs its full run.

        A script that has turned out to have no step has already had one, and a command has not.
        """
        has_one = any(full_run.case.name == case.name for full_run in draft.full_runs)
        return case.workload.kind.is_whole_process and self._compares_whole_runs and not has_one

    def _following(self, case: Case, group: list[Worker], draft: RoundDraft) -> Following:
        self._pool.keep_only(group)
        workers, baseline = self._pool.ready_for(group, case), self._baselines[case.device]
        first_steps = draft.history.first_steps_of(case.name)
        return Following(case, workers, baseline, first_steps, self._rules)

    def _check(
        self, cases: Sequence[Case], sweep: TimedSweep, draft: RoundDraft
    ) -> list[Agreement]:
        """Compare these cells with the baseline's, on the first of the cases that it runs."""
        history, baseline = draft.history, self._baselines[cases[0].device]
        turn_group = self._pool.turn_group(cases, sweep.group)
        names = (name for name, (build, _) in turn_group.places.items() if build == baseline)
        fits = len(cases) == 1 or sweep.fits_in_memory
        agreements, failures = check_outputs(
            turn_group.case,
            turn_group.workers,
            next(names, baseline),
            self._rules.accepted,
            at_once=fits and cases[0].name not in history.one_at_a_time,
        )
        if history.grants_retry(turn_group.named(failures)):
            return self._check(cases, sweep, draft)
        history.add_outcomes(turn_group.named(failures))
        return turn_group.named(agreements)


def _add(records: StageRecords, draft: RoundDraft) -> None:
    draft.agreements += records.agreements
    draft.coverage += records.coverage
    draft.history.add_outcomes(records.outcomes)
