"""A run while it is measured. Each round is stored before the next one starts."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from torchmatrix.analysis.verdicts import analyse, open_cases, rounds_to_a_verdict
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
_SLACK = 1.5  # the second round may repeat the long runs, and times the imports one by one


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
        limit = f"{console.clock(budget)}, or one round if that takes longer"
        if may_stretch:
            limit = f"about {console.clock(budget)}"
        console.say(f"Timing {plural(len(self.run.cases), 'case')} for {limit}.")
        self.add_rounds(seconds, wanted, may_stretch=may_stretch)
        self.profile(seconds * _PROFILE_SHARE, _PROFILE_TURNS)

    def add_round(self, cases: Collection[str], turns: int) -> None:
        latest = self._rounds.measure(self.run.next_round, cases, turns)
        save_round(self.folder, latest, self.run)
        self.run = replace(self.run, rounds=(*self.run.rounds, latest))

    def add_rounds(
        self,
        seconds: float,
        wanted: Callable[[Run], Sequence[str]] = open_cases,
        least: int = 1,
        *,
        may_stretch: bool = False,
    ) -> None:
        """Until no case is `wanted`, or there are `least` new ones and the next would not fit.

        If it `may_stretch`, it goes on until every case has an interval.
        """
        deadline, turns, done = time.monotonic() + seconds, first_turns(self.run, seconds), 0
        while cases := wanted(self.run):
            if done:
                left = deadline - time.monotonic()
                turns, expected = pace(self.run, done, turns, left)
                if done == 1 or left < expected:
                    missing = rounds_to_a_verdict(self.run, cases)
                    if done == 1 and missing > 0 and left < missing * expected and least == 1:
                        console.say(_too_short(missing * expected, left, seconds, may_stretch))
                    is_owed = done < least or (may_stretch and missing > 0)
                    if left < expected and not is_owed:
                        break
            self.add_round(cases, turns)
            done += 1
            left = deadline - time.monotonic()
            when = f"{console.clock(left)} left" if left > 0 else f"{console.clock(-left)} over"
            count = f"{len(cases)} of {len(self.run.cases)} cases"
            console.say(f"Round {len(self.run.rounds)}: {count}, {when}")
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


def _too_short(needed: float, left: float, seconds: float, may_stretch: bool) -> str:
    if may_stretch:
        return f"A verdict needs about {console.clock(needed)} more, so this will take longer."
    budget = 10 * math.ceil((seconds - left + _SLACK * needed) / 10)
    return (
        f"This budget is unlikely to give a verdict. --budget {budget} would; "
        "so would --resume after this run."
    )
