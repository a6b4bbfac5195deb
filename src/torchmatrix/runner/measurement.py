"""A run while it is measured. Each round is stored before the next one starts."""

import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from torchmatrix.analysis.questions import open_cases
from torchmatrix.analysis.verdicts import analyse
from torchmatrix.measure.rounds import Rounds
from torchmatrix.method.rounds import Wanted, rounds_lacking, with_rounds
from torchmatrix.method.schedule import Schedule, known_task
from torchmatrix.method.times import Times
from torchmatrix.model.comparison import decided
from torchmatrix.model.devices import is_on_gpu
from torchmatrix.model.run import Plan, Round, Run
from torchmatrix.report.figures import plural
from torchmatrix.report.progress import line_so_far, table_so_far
from torchmatrix.report.recommendation import answer
from torchmatrix.store.runs import save_round, save_run
from torchmatrix.system import console

# Every cell on a GPU is profiled, for its share of kernel time, so those get more time.
_GPU_FACTOR = 5
_LEAST_GPU_SECONDS = 60
PROFILE_SHARE = 0.05  # of the budget, on top of it
PROFILE_TURNS = 8


class Measurement:
    def __init__(self, run: Run, rounds: Rounds, folder: Path) -> None:
        self.run = run
        self.folder = folder
        self._rounds = rounds
        self._started = time.monotonic()
        save_run(folder, run)

    @property
    def seconds(self) -> float:
        """Since it began, which was after any wait for the host."""
        return time.monotonic() - self._started

    def change_plan(self, plan: Plan) -> None:
        self._update(replace(self.run, plan=plan))

    def complete(
        self, budget: float, *, may_stretch: bool, spent: float = 0, wanted: Wanted = open_cases
    ) -> None:
        """Rounds for as long as they are needed and fit, and then the profiles of the gaps."""
        # Start-up counts against the budget, but a long one was building, which does not.
        seconds = budget - min(spent, budget / 10)
        limit = f"{console.clock(budget)}, or one round if that takes longer"
        if may_stretch:
            limit = f"up to about {console.clock(budget)}"
        console.say(f"Timing {plural(len(self.run.cases), 'case')} for {limit}.")
        self.add_rounds(seconds, wanted, may_stretch=may_stretch)
        analysis = analyse(self.run)
        if self.run.plan.question == "choice" and decided(analysis.comparisons):
            console.say(f"{answer(self.run, analysis)} Now looking for the cause of the gap.")
        self.profile(seconds * PROFILE_SHARE, PROFILE_TURNS)

    def add_round(self, schedule: Schedule) -> Round:
        latest = self._rounds.measure(schedule)
        save_round(self.folder, latest)
        self.run = replace(self.run, rounds=(*self.run.rounds, latest))
        return latest

    def add_rounds(
        self, seconds: float, wanted: Wanted = open_cases, *, may_stretch: bool = True
    ) -> None:
        deadline, had = time.monotonic() + seconds, len(self.run.rounds)

        def left() -> float:
            return deadline - time.monotonic()

        def measure(times: Times, schedule: Schedule) -> Round:
            needed = rounds_lacking(times, list(schedule.tasks)) * schedule.seconds
            is_second = len(self.run.rounds) == had + 1 and not schedule.has_full_run
            if is_second and needed > max(left(), 0):
                more = "so this will take longer" if may_stretch else "which this budget lacks"
                console.say(f"A verdict needs about {console.clock(needed)} more, {more}.")
            if schedule.has_full_run:
                console.say("Now the full run of each build, in turns.")
            latest = self.add_round(schedule)
            when = f"{console.clock(abs(left()))} {'left' if left() > 0 else 'over'}"
            count = f"{len(schedule.tasks)} of {len(self.run.cases)} cases"
            times = Times(self.run)
            heading = f"Round {len(self.run.rounds)}: {count}, {when}."
            show(heading, line_so_far(times), lambda: table_so_far(times))
            return latest

        with console.live_table() as show:
            self._update(with_rounds(self.run, measure, left, wanted, may_stretch=may_stretch))

    def drop(self, builds: Collection[str]) -> None:
        self._rounds.drop(builds)

    def profile(self, seconds: float, turns: int) -> None:
        """The cases with a decided gap, largest first, and then those on a GPU or with ranks."""
        started, analysis, times = time.monotonic(), analyse(self.run), Times(self.run)
        cases = {case.name: case for case in self.run.cases}
        builds: dict[str, set[str]] = {}  # by case
        wholes = {whole.case for whole in analysis.wholes}  # a profile has only their first steps
        for gap in (gap for gap in decided(analysis.comparisons) if gap.case not in wholes):
            builds.setdefault(gap.case, set()).update((gap.build, gap.baseline))
        for cell in analysis.cells:
            if cell.timing and (is_on_gpu(cases[cell.case]) or cell.timing.ranks > 1):
                builds.setdefault(cell.case, set()).add(cell.build)
        for number, (case, names) in enumerate(builds.items()):
            allowed = seconds
            if is_on_gpu(cases[case]):
                allowed = max(_GPU_FACTOR * seconds, _LEAST_GPU_SECONDS)
            if number > 0 and time.monotonic() - started > allowed:
                continue
            task = known_task(times, cases[case])
            taken = self._rounds.profile(case, names, task.turn_steps(task.step_seconds), turns)
            kept = [profile for profile in self.run.profiles if profile.case != case]
            self._update(replace(self.run, profiles=(*kept, *taken)))

    def _update(self, run: Run) -> None:
        self.run = run
        save_run(self.folder, run)
