"""A run while it is measured. Each round is stored before the next one starts."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from torchmatrix.analysis.verdicts import analyse, open_cases
from torchmatrix.measure.pace import first_turns, pace
from torchmatrix.measure.rounds import Rounds
from torchmatrix.model.comparison import decided
from torchmatrix.model.run import Plan, Run
from torchmatrix.report.figures import plural
from torchmatrix.store.runs import save_round, save_run
from torchmatrix.system import console

# Every cell on a GPU is profiled, for its share of kernel time, so those get more time.
_GPU_FACTOR = 5
_LEAST_GPU_SECONDS = 60
_PROFILE_SHARE = 0.05  # of the budget, on top of it
_PROFILE_TURNS = 8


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
        self,
        budget: float,
        *,
        may_stretch: bool,
        spent: float = 0,
        wanted: Callable[[Run], Sequence[str]] = open_cases,
    ) -> None:
        """Rounds for as long as they are needed and fit, and then the profiles of the gaps."""
        # Start-up counts against the budget, but a long one was building, which does not.
        seconds = budget - min(spent, budget / 10)
        limit = f"{'about' if may_stretch else 'at most'} {console.clock(budget)}"
        console.say(f"Timing {plural(len(self.run.cases), 'case')} for {limit}.")
        self.add_rounds(seconds, wanted, spare=budget if may_stretch else 0)
        self.profile(seconds * _PROFILE_SHARE, _PROFILE_TURNS)

    def add_round(self, cases: Collection[str], turns: int) -> None:
        latest = self._rounds.measure(len(self.run.rounds) + 1, cases, turns)
        save_round(self.folder, latest, self.run)
        self.run = replace(self.run, rounds=(*self.run.rounds, latest))

    def add_rounds(
        self,
        seconds: float,
        wanted: Callable[[Run], Sequence[str]] = open_cases,
        least: int = 1,
        spare: float = 0,
    ) -> None:
        """Until no case is `wanted`, or there are `least` new ones and the next would not fit.

        The `spare` seconds are used only if a run would otherwise end before its first verdict.
        """
        deadline, turns, done = time.monotonic() + seconds, first_turns(self.run, seconds), 0
        while cases := wanted(self.run):
            if done:
                left = deadline - time.monotonic()
                turns, expected = pace(self.run, done, turns, left)
                if left < expected and done >= least:
                    missing = self.run.plan.least_rounds - len(self.run.rounds)
                    if missing <= 0 or left + spare < missing * expected:
                        break
                    console.say("Going beyond the budget, to reach the rounds for a verdict.")
            self.add_round(cases, turns)
            done += 1
            console.say(
                f"Round {len(self.run.rounds)}: {len(cases)} of {len(self.run.cases)} cases, "
                f"at most {console.clock(deadline - time.monotonic())} left"
            )
        self._update(replace(self.run, ended="budget" if cases else "settled"))

    def drop(self, builds: Collection[str]) -> None:
        self._rounds.drop(builds)

    def profile(self, seconds: float, turns: int) -> None:
        """The cases with a decided gap, largest first, and then the other cases on a GPU."""
        started, analysis = time.monotonic(), analyse(self.run)
        on_gpu = {case.name for case in self.run.cases if case.device == "cuda"}
        builds: dict[str, set[str]] = {}  # by case
        for gap in decided(analysis.comparisons):
            builds.setdefault(gap.case, set()).update((gap.build, gap.baseline))
        for cell in analysis.cells:
            if cell.timing and cell.case in on_gpu:
                builds.setdefault(cell.case, set()).add(cell.build)
        for number, (case, names) in enumerate(builds.items()):
            allowed = max(_GPU_FACTOR * seconds, _LEAST_GPU_SECONDS) if case in on_gpu else seconds
            if number > 0 and time.monotonic() - started > allowed:
                continue
            kept = [profile for profile in self.run.profiles if profile.case != case]
            taken = self._rounds.profile(case, names, turns)
            self._update(replace(self.run, profiles=(*kept, *taken)))

    def _update(self, run: Run) -> None:
        self.run = run
        save_run(self.folder, run)
