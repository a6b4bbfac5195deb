"""A run's comparisons of builds, all under one error budget."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from torchmatrix.method.estimate import compare, estimate
from torchmatrix.method.stopping import choice_error, error_budget, spent
from torchmatrix.method.times import Times
from torchmatrix.model.comparison import Comparison, Standing
from torchmatrix.model.run import Agreement, CaseRecord, Outcome, Run
from torchmatrix.model.sweeps import Place, sweeps_of


class Comparer:
    def __init__(self, run: Run) -> None:
        self.run, self.times = run, Times(run)
        self.builds = {
            device: [
                build.name for build in run.builds if device in build.devices and not build.failure
            ]
            for device in run.baselines
        }
        self._pairs = {device: self._pairs_on(device) for device in run.baselines}
        self.errors = error_budget(
            run,
            cells=sum(len(self._pairs[case.device]) for case in run.cases),
            pairs=sum(math.comb(len(names), 2) for names in self.builds.values()),
            settings=sum(
                math.comb(len(cases) * len(self.builds[cases[0].device]), 2)
                for cases in sweeps_of(run)
            ),
        )

    def compare(
        self, names: tuple[str, str, str], pairs: Sequence[tuple[Place, Place]], error: float
    ) -> Comparison | None:
        """Compare two sides by the geometric mean over pairs of cells.

        `names` holds the names of the two sides and of the comparison's subject.
        """
        ratios = [self.times.ratios(*pair) for pair in pairs]
        if not all(ratios):
            return None
        last = max(self.times.last_round(place[1]) for place, _ in pairs)
        alpha = spent(self.run, error, last)
        comparison = compare(*names, estimate(*ratios), alpha, self.run.plan.margin)
        if all(self.times.has_clean_turns(place[1]) for place, _ in pairs):
            return comparison
        return replace(comparison, low=None, high=None, verdict="unsure", more_rounds=None)

    def comparisons(self, case: CaseRecord) -> list[Comparison]:
        name, error = case.name, self.errors.cell
        return [
            comparison
            for build, baseline in self._pairs[case.device]
            if (
                comparison := self.compare(
                    (build, baseline, name), [((build, name), (baseline, name))], error
                )
            )
        ]

    def standing(self, device: str) -> Standing:
        baseline = self.run.baselines[device]
        cases = [case.name for case in self.run.cases if case.device == device]
        cells = set(filter(self.times.seconds, itertools.product(self.builds[device], cases)))
        timed = [
            build for build in self.builds[device] if any((build, case) in cells for case in cases)
        ]
        shared_cases = [
            case for case in cases if timed and all((build, case) in cells for build in timed)
        ]
        live_cases = {case for _, case in cells}
        live_cases |= {
            record.name
            for record in self.run.cases
            if record.kind == "tests" and record.name in cases
        }
        disqualified = tuple(
            build for build in timed if any(self._is_bad((build, case)) for case in live_cases)
        )
        if baseline not in timed or not shared_cases:
            return Standing(device, baseline, (), (), disqualified, (), None, None)

        def overall(pairs: Sequence[tuple[str, str]]) -> list[Comparison]:
            return self._overall(device, shared_cases, pairs, self.errors.overall)

        against = overall([(build, baseline) for build in timed if build != baseline])
        speedups = {
            baseline: 1.0,
            **{comparison.build: comparison.speedup for comparison in against},
        }
        ranking = sorted(
            (build for build in speedups if build not in disqualified),
            key=lambda build: -speedups[build],
        )
        leads = overall([(ranking[0], rival) for rival in ranking[1:]])
        # The lead to report is over the fastest build that has not been beaten, which may be a
        # noisy one far down the ranking. If all have been beaten, it is over the runner-up.
        not_beaten = [comparison for comparison in leads if comparison.verdict != "faster"]
        lead = next(iter(not_beaten or leads), None)
        losses = dict.fromkeys(
            [*ranking[:1], *(comparison.baseline for comparison in not_beaten)], 0.0
        )
        contenders = list(itertools.combinations(losses, 2))
        for comparison in self._overall(
            device, shared_cases, contenders, choice_error(self.run, len(timed))
        ):
            if comparison.low and comparison.high:
                losses[comparison.build] = max(losses[comparison.build], 1 / comparison.low - 1)
                losses[comparison.baseline] = max(losses[comparison.baseline], comparison.high - 1)
        return Standing(
            device=device,
            baseline=baseline,
            cases=tuple(shared_cases),
            ranking=tuple(ranking),
            disqualified=disqualified,
            overall=tuple(against),
            lead=lead,
            winner=ranking[0] if lead and lead.verdict == "faster" else None,
            leads=tuple(leads),
            most_lost=losses,
        )

    def choice_bounds(self, standing: Standing) -> list[Comparison]:
        """Compare the leader with each other build, using the error that the choice may spend."""
        pairs = [(lead.build, lead.baseline) for lead in standing.leads]
        error = choice_error(self.run, len(standing.ranking) + len(standing.disqualified))
        return self._overall(standing.device, standing.cases, pairs, error)

    def _overall(
        self, device: str, cases: Sequence[str], pairs: Sequence[tuple[str, str]], error: float
    ) -> list[Comparison]:
        """Compare each pair of builds over all these cases."""
        compared = (
            self.compare(
                (build, rival, device), [((build, case), (rival, case)) for case in cases], error
            )
            for build, rival in pairs
        )
        return list(filter(None, compared))

    def _pairs_on(self, device: str) -> list[tuple[str, str]]:
        names, baseline = self.builds[device], self.run.baselines[device]
        twins = [
            (build.name, build.twin)
            for build in self.run.builds
            if build.name in names and build.twin in names
        ]
        pairs = [(name, baseline) for name in names if name != baseline]
        return list(dict.fromkeys([*pairs, *((name, twin) for name, twin in twins if twin)]))

    def _is_bad(self, place: Place) -> bool:
        return is_faulty(self.times.outcomes.get(place), self.times.agreements.get(place))


def is_faulty(outcome: Outcome | None, agreement: Agreement | None) -> bool:
    """Return whether a cell has failed or has wrong outputs. Either rules its build out."""
    has_failed = outcome and outcome.kind != "skipped" and outcome.blames_isolation != "surely"
    return bool(has_failed or (agreement and agreement.disqualifies))
