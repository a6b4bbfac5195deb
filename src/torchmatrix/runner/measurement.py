"""A run while it is measured. Each round is stored before the next one starts."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from torchmatrix.analysis.verdicts import analyse
from torchmatrix.measure.draft import RoundDraft
from torchmatrix.measure.rounds import Rounds
from torchmatrix.method.rounds import Limits, Wanted, rounds_lacking, with_rounds
from torchmatrix.method.schedule import Schedule, full_runs, known_task
from torchmatrix.method.times import Times
from torchmatrix.model.comparison import decided
from torchmatrix.model.devices import is_on_gpu
from torchmatrix.model.run import Plan, Round, Run
from torchmatrix.report.figures import plural
from torchmatrix.report.progress import line_so_far, table_so_far
from torchmatrix.store.runs import save_round, save_run
from torchmatrix.system import console

# Every cell on a GPU is profiled, for its share of kernel time, so those get more time.
_GPU_FACTOR = 5
_LEAST_GPU_SECONDS = 60
PROFILE_SHARE = 0.05  # Profiling gets this share of the budget, on top of the budget.
PROFILE_TURNS = 8
SAMPLED_SECONDS = 1.5  # Each side of a gap is sampled for this long.


class Measurement:
    def __init__(self, run: Run, rounds: Rounds, folder: Path) -> None:
        self.run = run
        self.folder = folder
        self.rounds = rounds
        self._started = time.monotonic()
        save_run(folder, run)

    @property
    def seconds(self) -> float:
        """Return the seconds since the measurement began, which was after any wait for the host."""
        return time.monotonic() - self._started

    def change_plan(self, plan: Plan) -> None:
        self._update(replace(self.run, plan=plan))

    def announce(self, limits: Limits) -> None:
        cases, budget = plural(len(self.run.cases), "case"), console.clock(limits.seconds)
        if all(case.kind == "tests" for case in self.run.cases):
            return  # A test suite is not timed, and has a time limit in place of the budget.
        if self.run.plan.question == "results":
            console.say(f"Running {cases} for up to about {budget}, without timing.")
        elif limits.rounds:
            console.say(f"Timing {cases} for up to {plural(limits.rounds, 'round')}.")
        elif limits.may_stretch:
            console.say(f"Timing {cases} for up to about {budget}.")
        else:
            console.say(f"Timing {cases} for {budget}, or one round if that takes longer.")

    @contextmanager
    def within(self, limits: Limits) -> Iterator[None]:
        """Start the budget's clock, and show the progress of the rounds until the block ends."""
        self._limits, self._earlier_rounds = limits, len(self.run.rounds)
        self._deadline = time.monotonic() + limits.seconds
        with console.live_table() as self._show:
            yield

    def full_run_due(self) -> Schedule | None:
        """Return the schedule of the first round, or of one that must go further than it did."""
        schedule = full_runs(Times(self.run), of_all_cases=self.rounds.comparing.is_due)
        if schedule and schedule.has_full_run:
            console.say("Now the full run of each build, in turns.")
        return schedule

    def store(self, draft: RoundDraft) -> Round:
        latest = draft.finished()
        cases = tuple(
            replace(case, kind="command", steps=None) if case.name in self.rounds.stepless else case
            for case in self.run.cases
        )
        if cases != self.run.cases:
            self._update(replace(self.run, cases=cases))
        save_round(self.folder, latest)
        self.run = replace(self.run, rounds=(*self.run.rounds, latest))
        if self.run.plan.question != "results":
            self._show_progress(len(draft.cases))
        return latest

    def _show_progress(self, open_cases: int) -> None:
        left, times = self._seconds_left(), Times(self.run)
        heading = f"Round {len(self.run.rounds)}: {open_cases} of {len(self.run.cases)} cases"
        if not self._limits.rounds:
            heading += f", {console.clock(abs(left))} {'left' if left > 0 else 'over'}"
        self._show(f"{heading}.", line_so_far(times), lambda: table_so_far(times))

    def add_rounds(self, wanted: Wanted) -> None:
        def measure(schedule: Schedule) -> Round:
            if len(self.run.rounds) == self._earlier_rounds + 1 and not self._limits.rounds:
                self._warn_if_short_of_time(schedule)
            return self.store(self.rounds.take_turns(schedule))

        seconds_left, earlier = self._seconds_left, self._earlier_rounds
        self._update(with_rounds(self.run, measure, seconds_left, wanted, self._limits, earlier))

    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _warn_if_short_of_time(self, schedule: Schedule) -> None:
        needed = rounds_lacking(Times(self.run), list(schedule.tasks)) * schedule.seconds
        if needed > max(self._seconds_left(), 0):
            outlook = "which this budget lacks"
            if self._limits.may_stretch:
                outlook = "so this will take longer"
            console.say(f"A verdict needs about {console.clock(needed)} more, {outlook}.")

    def drop(self, builds: Collection[str]) -> None:
        self.rounds.drop(builds)

    def profile(self, seconds: float, turns: int) -> None:
        """Profile the cases that have a decided gap, the largest first.

        Then profile the cases that run on a GPU or have several ranks.
        """
        started, analysis, times = time.monotonic(), analyse(self.run), Times(self.run)
        cases = {case.name: case for case in self.run.cases}
        builds_by_case: dict[str, set[str]] = {}  # by case
        # Cases that are timed by whole runs are left out, since a profile covers only their first
        # steps.
        whole_run_cases = {whole.case for whole in analysis.wholes}
        for gap in (
            gap for gap in decided(analysis.comparisons) if gap.case not in whole_run_cases
        ):
            builds_by_case.setdefault(gap.case, set()).update((gap.build, gap.baseline))
        for cell in analysis.cells:
            if cell.timing and (is_on_gpu(cases[cell.case]) or cell.timing.ranks > 1):
                builds_by_case.setdefault(cell.case, set()).add(cell.build)
        for number, (case, names) in enumerate(builds_by_case.items()):
            allowed = seconds
            if is_on_gpu(cases[case]):
                allowed = max(_GPU_FACTOR * seconds, _LEAST_GPU_SECONDS)
            if number > 0 and time.monotonic() - started > allowed:
                continue
            task = known_task(times, cases[case])
            new_profiles = self.rounds.profile(
                case, names, task.turn_steps(task.step_seconds), turns
            )
            kept = [profile for profile in self.run.profiles if profile.case != case]
            self._update(replace(self.run, profiles=(*kept, *new_profiles)))

    def sample(self, seconds: float, *, always: bool = False) -> None:
        """Sample both sides of the largest gap for `seconds`, unless an operator explains the gap.

        With `always`, sample them even then.
        """
        analysis = analyse(self.run)
        for largest in decided(analysis.comparisons)[:1]:
            gaps = (gap for gap in analysis.gaps if gap.case == largest.case)
            if not always and any(gap.leading_operator for gap in gaps):
                return
            steps = {
                cell.build: math.ceil(seconds / cell.timing.seconds)
                for cell in analysis.cells
                if cell.timing and cell.case == largest.case
                if cell.build in (largest.build, largest.baseline)
            }
            self._update(
                replace(self.run, samplings=tuple(self.rounds.sample(largest.case, steps)))
            )

    def _update(self, run: Run) -> None:
        self.run = run
        save_run(self.folder, run)
