"""The untimed stages, which compare what the builds compute. Each adds to the round in hand."""

from collections.abc import Iterator, Sequence

from torchmatrix.measure.checking import check_outputs
from torchmatrix.measure.draft import Draft, TimedSweep
from torchmatrix.measure.followed import Seen
from torchmatrix.measure.following import Following
from torchmatrix.measure.pool import Pool
from torchmatrix.measure.suites import run_suite
from torchmatrix.model.case import Case
from torchmatrix.model.run import Agreement, Run


class Comparing:
    def __init__(self, pool: Pool, run: Run) -> None:
        self._pool, self._baselines = pool, run.baselines
        self.is_due = not run.rounds or run.lacks_output_check  # No first steps are compared yet.

    def run_test_suites(self, draft: Draft) -> None:
        for case in (case for case in draft.cases if not case.workload.kind.is_timed):
            for group in draft.groups:
                self._pool.keep_only(group)
                workers = self._pool.ready_for(group, case)
                _add(run_suite(case, workers, self._baselines[case.device]), draft)

    def compare_first_steps(self, draft: Draft) -> None:
        """Compare their tensors, in a launch of its own: copying them disturbs time and memory."""
        if not self.is_due:
            return
        with draft.phase("outputs"):
            for sweep in draft.sweeps:
                self._pool.keep_only(sweep.group)
                for case in sweep.cases if len(sweep.group) > 1 else sweep.cases[:1]:
                    draft.agreements += self._check([case], sweep, draft)
                if len(sweep.cases) > 1:
                    draft.sweep_agreements += self._check(sweep.cases, sweep, draft)
        draft.history.add_first_steps(draft.agreements)
        self.is_due = False

    def compare_full_runs(self, draft: Draft) -> None:
        """Compare what they printed and wrote. Controls are run where that differs."""
        with draft.phase("outputs"):
            for following in self._followings(draft):
                _add(following.compare_full_run(), draft)

    def compare_shortened_runs(self, draft: Draft) -> None:
        """Reach the end of each script that its full run has not, and compare that too."""
        with draft.phase("outputs"):
            for following in self._followings(draft):
                _add(following.compare_shortened_run(draft.agreements), draft)

    def _followings(self, draft: Draft) -> Iterator[Following]:
        for full_run in draft.full_runs:
            case = full_run.case
            self._pool.keep_only(full_run.group)
            workers = self._pool.ready_for(full_run.group, case)
            first_steps = draft.history.first_steps_of(case.name)
            yield Following(full_run, workers, self._baselines[case.device], first_steps)

    def _check(self, cases: Sequence[Case], sweep: TimedSweep, draft: Draft) -> list[Agreement]:
        """Compare these cells with the baseline's, on the first of the cases that it runs."""
        history, baseline = draft.history, self._baselines[cases[0].device]
        lineup = self._pool.lineup(cases, sweep.group)
        names = (name for name, (build, _) in lineup.places.items() if build == baseline)
        fits = len(cases) == 1 or sweep.fits_in_memory
        agreements, failures = check_outputs(
            lineup.case,
            lineup.workers,
            next(names, baseline),
            at_once=fits and cases[0].name not in history.one_at_a_time,
        )
        if history.grants_retry(lineup.named(failures)):
            return self._check(cases, sweep, draft)
        history.add_outcomes(lineup.named(failures))
        return lineup.named(agreements)


def _add(seen: Seen, draft: Draft) -> None:
    draft.agreements += seen.agreements
    draft.coverage += seen.coverage
    draft.history.add_outcomes(seen.outcomes)
