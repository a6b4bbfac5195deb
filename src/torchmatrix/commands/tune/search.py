"""Candidates race against the best settings so far, and each race's winner joins those."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchmatrix.builder.builder import Builder
from torchmatrix.builder.prepared import FailedBuild, ReadyBuild
from torchmatrix.commands.tune.candidates import LEAST_GAIN, Candidate, Trial, leaders, trials
from torchmatrix.method.parameters import LEAST_ROUNDS
from torchmatrix.method.rounds import Limits
from torchmatrix.method.schedule import plain_round
from torchmatrix.method.times import Times
from torchmatrix.model.case import Case
from torchmatrix.model.errors import BuildError
from torchmatrix.model.preloads import preloads_of
from torchmatrix.model.run import Round, Run
from torchmatrix.model.variation import Variation
from torchmatrix.runner.runner import Runner
from torchmatrix.runner.stages import run_stages
from torchmatrix.system import console

_RACE_ROUNDS = 4
_LEAST_RACE = 2  # A race needs room for this many rounds. Its first one also checks the outputs.
_GUESS = 3.0  # seconds for a cell in a round, until one has been timed
_BEST = "the best so far"


@dataclass
class SettingsSearch:
    builder: Builder
    runner: Runner
    cases: Sequence[Case]
    folder: Path
    deadline: float  # The confirmation must end by then too.
    best: ReadyBuild
    chosen: list[Candidate] = field(default_factory=list)
    trials: dict[str, Trial] = field(default_factory=dict)  # the latest of each candidate
    races: int = 0
    round_seconds: float = 0.0  # This is what the latest round took for each build.
    _compile_times: dict[str, float] = field(default_factory=dict)  # by candidate
    # Each new build needs this long once, if the best so far compiles.
    compile_seconds: float = 0.0

    def improve(self, candidates: Sequence[Candidate]) -> None:
        """Take the winner of a race, and race the other gainers again on top of it."""
        while candidates:
            # One place goes to the best build so far, which runs too.
            fitting = max(self._builds_that_fit(_LEAST_RACE) - 1, 0)
            for candidate in candidates[fitting:]:
                untried = Trial(candidate, problem="not tried: the budget ran out")
                self.trials.setdefault(candidate.name, untried)
            candidates = candidates[:fitting]
            entrants = self._entrants(candidates)
            if not entrants:
                return
            results = self._race(
                [entrant for entrant in candidates if entrant.name in entrants], entrants
            )
            self.trials |= {trial.candidate.name: trial for trial in results}
            gainers = _gainers(results)
            if not gainers:
                return
            winner = gainers[0]
            self.chosen = [*(kept for kept in self.chosen if kept.group != winner.group), winner]
            self.best = entrants[winner.name]
            self.compile_seconds = self._compile_times.get(winner.name, 0)
            candidates = [gainer for gainer in gainers if gainer.group != winner.group]

    def confirmation_seconds(self) -> float:
        """Return the seconds to keep for the confirmation.

        They cover the fewest rounds that give a verdict, and one more for checks and long
        processes.
        """
        rounds = LEAST_ROUNDS + 1
        return 2 * self.round_seconds * rounds + self.compile_seconds

    def _builds_that_fit(self, rounds: int) -> int:
        """Return how many builds fit in that many rounds, with time left to confirm the result."""
        left = self.deadline - time.monotonic() - self.confirmation_seconds()
        if not self.round_seconds:
            # Nothing has been timed yet, so guess, and leave room for the first race.
            return max(int(left / rounds / _GUESS / len(self.cases)), 2) if left > 0 else 0
        # A single round is never a race's first, so it has nothing to compile.
        once = self.compile_seconds if rounds > 1 else 0
        return int(left / (rounds * self.round_seconds + once))

    def _entrants(self, candidates: Sequence[Candidate]) -> dict[str, ReadyBuild]:
        """Return the best build with each candidate on top.

        A candidate that cannot be prepared is left out.
        """
        by_name = {candidate.name: candidate for candidate in candidates}
        entrants = {
            name: self.best.varied(name, candidate.variation) for name, candidate in by_name.items()
        }
        # A preload is checked to have loaded, and torch.compile gets its compiler.
        to_prepare = [
            ready.build
            for name, ready in entrants.items()
            if by_name[name].group == "mode"
            or preloads_of(ready.build) != preloads_of(self.best.build)
        ]
        for prepared in self.builder.prepare(to_prepare):
            name = prepared.build.name
            if isinstance(prepared, FailedBuild):
                self.trials[name] = Trial(
                    by_name[name], problem=str(prepared.error).splitlines()[0]
                )
                del entrants[name]
            else:
                entrants[name] = prepared
        return entrants

    def _race(
        self, candidates: Sequence[Candidate], entrants: dict[str, ReadyBuild]
    ) -> list[Trial]:
        self.races += 1
        builds = [self.best.varied(_BEST, Variation()), *entrants.values()]
        run = self.runner.new_run(builds, self.cases, self.runner.quick_plan(0))
        running = list(entrants)
        with self.runner.start(run, builds, self.cases, self.folder / f"race-{self.races}") as race:
            for number in range(1, _RACE_ROUNDS + 1):
                console.say(f"Race {self.races}, round {number}: {'; '.join(running)}")
                schedule = plain_round(Times(race.run))
                run_stages(race, Limits(0, rounds=1), first_round=schedule)
                self.round_seconds = _usual_seconds(race.run.rounds[-1]) / (len(running) + 1)
                results = trials(race.run, candidates)
                running = [trial.candidate.name for trial in leaders(results, number)]
                race.drop(entrants.keys() - running)
                if not running or self._builds_that_fit(1) <= len(running):
                    break
        _require_best_to_run(race.run)
        self._compile_times = {
            name: sum(_cold_compiles(race.run.rounds[0], name)) for name in entrants
        }
        return results


def _usual_seconds(finished: Round) -> float:
    return finished.seconds - finished.phases.get("outputs", 0) - sum(_cold_compiles(finished))


def _cold_compiles(finished: Round, build: str | None = None) -> list[float]:
    samples = [sample for sample in finished.samples if build in (None, sample.build)]
    return [sample.first_call for sample in samples if sample.compiling and not sample.is_cached]


def _gainers(results: Sequence[Trial]) -> list[Candidate]:
    """Return the candidates that stayed in a race to its end and gained, the fastest first."""
    rounds = max(trial.rounds for trial in results)
    finishers = [trial for trial in results if trial.rounds == rounds]
    return [trial.candidate for trial in finishers if (trial.speedup or 0) >= LEAST_GAIN]


def _require_best_to_run(run: Run) -> None:
    """Raise a BuildError if the best build has failed a case or has skipped all of them."""
    outcomes = [
        entry for finished in run.rounds for entry in finished.outcomes if entry.build == _BEST
    ]
    for outcome in outcomes:
        if outcome.kind != "skipped" or len(outcomes) == len(run.cases):
            raise BuildError(f"{outcome.case} failed: {outcome.reason}\n{outcome.detail}".strip())
