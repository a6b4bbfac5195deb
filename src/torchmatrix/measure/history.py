"""What a run's rounds so far mean for the next: who has failed, and who is due for what."""

from collections.abc import Collection, Iterable

from torchmatrix.model.run import Agreement, Outcome, Run, Sample
from torchmatrix.model.sweeps import Place, peers_of

_CACHED_ROUND = 2


class History:
    def __init__(self, run: Run) -> None:
        self.outcomes = {
            (outcome.build, outcome.case): outcome
            for past_round in run.rounds
            for outcome in past_round.outcomes
        }
        self.retried = [outcome for finished in run.rounds for outcome in finished.retried]
        self.peers = peers_of(run)
        self._first_steps: dict[Place, Agreement] = {}
        self.one_at_a_time: set[str] = set()  # cases whose builds do not fit on the GPU together
        self._compiled_cold: set[Place] = set()
        self._autotuned: set[Place] = set()
        for finished in run.rounds:
            self.add_samples(finished.samples)
            self.add_first_steps(finished.agreements)

    def add_first_steps(self, agreements: Iterable[Agreement]) -> None:
        self._first_steps |= {
            (agreement.build, agreement.case): agreement
            for agreement in agreements
            if agreement.stage == "first steps"
        }

    def first_steps_of(self, case: str) -> dict[str, Agreement]:
        """Return, by build, how a case's first steps have compared."""
        return {
            build: agreement
            for (build, name), agreement in self._first_steps.items()
            if name == case
        }

    def add_samples(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            place = sample.build, sample.case
            if sample.alone:
                self.one_at_a_time.add(sample.case)
            if sample.compiling and sample.compiling.is_cold:
                self._compiled_cold.add(place)
                # Not every release counts the trials of a GPU's kernels.
                if sample.compiling.is_autotuned or sample.peak_gpu_memory:
                    self._autotuned.add(place)

    def add_outcomes(self, outcomes: Iterable[Outcome]) -> None:
        self.outcomes.update({(outcome.build, outcome.case): outcome for outcome in outcomes})

    def grants_retry(self, outcomes: Collection[Outcome]) -> bool:
        """Return whether to try again, because something outside may have killed a cell's process.

        Each cell gets one retry, which is recorded here.
        """
        earlier = {(outcome.build, outcome.case) for outcome in self.retried}
        killed = [
            outcome
            for outcome in outcomes
            if outcome.was_killed and (outcome.build, outcome.case) not in earlier
        ]
        self.retried += killed
        return bool(killed)

    def is_due_cold_compile(self, place: Place, round_number: int) -> bool:
        """Return whether a cell should compile with an empty cache in this round.

        Autotuning involves luck that the interval must cover, so an autotuned cell compiles anew in
        all rounds but one. Without autotuning, cached code is the same, so once is enough.
        """
        if place in self._autotuned:
            return round_number != _CACHED_ROUND
        return place not in self._compiled_cold
