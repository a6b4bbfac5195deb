"""A run's comparisons under one error budget, and which cases need more rounds."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from torchmatrix.analysis.checks import checks, is_gate_undecided
from torchmatrix.analysis.compiling import compiled
from torchmatrix.analysis.costs import costs
from torchmatrix.analysis.differences import differences, hazards
from torchmatrix.analysis.gaps import gaps
from torchmatrix.analysis.intervals import Ratios, compare, estimate
from torchmatrix.analysis.samples import Samples
from torchmatrix.analysis.sweeps import Sweeps
from torchmatrix.model.comparison import Analysis, Comparison, Standing
from torchmatrix.model.run import CaseRecord, Run
from torchmatrix.model.sweeps import peers_of, sweeps_of

Pair = tuple[str, str]  # a build, and the one that it is compared with
_CLEAR_GAP = 1.5  # no slow mode that is rare enough to be missed would undo it


class _Comparer:
    def __init__(self, run: Run) -> None:
        self.run, self.samples = run, Samples(run)
        self.builds = {
            device: [b.name for b in run.builds if device in b.devices and not b.failure]
            for device in run.baselines
        }
        self._pairs = {device: self._pairs_on(device) for device in run.baselines}
        # Bonferroni: half of the error for the cells, and half for every pair of builds overall.
        cells = sum(len(self._pairs[case.device]) for case in run.cases)
        overall = sum(math.comb(len(names), 2) for names in self.builds.values())
        error = run.plan.error * (1 - run.plan.cost_share)
        sweep_error = 0.0
        if sweeps_of(run):
            sweep_error = error * (run.plan.sweep_share if cells else 1)
        self.sweeps = Sweeps(run, self.samples, self.builds, sweep_error)
        error -= sweep_error
        self._cell_alpha = error / 2 / max(cells, 1)
        self._overall_alpha = error / 2 / max(overall, 1)
        if run.plan.pools_lone_case and len(run.cases) == 1:
            self._cell_alpha = self._overall_alpha = error / max(overall, 1)

    def _pairs_on(self, device: str) -> list[Pair]:
        names, baseline = self.builds[device], self.run.baselines[device]
        twins = [(b.name, b.twin) for b in self.run.builds if b.name in names and b.twin in names]
        pairs = [(name, baseline) for name in names if name != baseline]
        return list(dict.fromkeys([*pairs, *((name, twin) for name, twin in twins if twin)]))

    def comparisons(self, case: CaseRecord) -> list[Comparison]:
        return [
            self._with_stalls(self._compare(build, other, case.name, ratios))
            for build, other in self._pairs[case.device]
            if (ratios := self.samples.ratios(build, other, case.name))
        ]

    def _compare(self, build: str, other: str, case: str, ratios: Ratios) -> Comparison:
        return compare(build, other, case, estimate([ratios]), self._cell_alpha, self.run)

    def _with_stalls(self, found: Comparison) -> Comparison:
        if self.run.plan.method == "total time":
            return found
        key = found.build, found.baseline, found.case
        stalls = self._compare(*key, self.samples.stalls(*key))
        is_large = abs(math.log(stalls.speedup)) > math.log1p(self.run.plan.margin)
        if is_large and stalls.verdict in ("faster", "slower"):
            return replace(found, with_stalls=found.speedup * stalls.speedup)
        return found

    def rounds(self, case: CaseRecord) -> int:
        return max((self.samples.count(b, case.name) for b in self.builds[case.device]), default=0)

    def standing(self, device: str) -> Standing:
        count, baseline = self.samples.count, self.run.baselines[device]
        cases = [case.name for case in self.run.cases if case.device == device]
        timed = [b for b in self.builds[device] if any(count(b, case) for case in cases)]
        shared = [case for case in cases if timed and all(count(b, case) for b in timed)]
        live = [case for case in cases if any(count(b, case) for b in timed)]
        out = tuple(build for build in timed if any(self._is_bad(build, case) for case in live))
        if baseline not in timed or not shared:
            return Standing(device, baseline, (), (), out, (), None, None)

        def overall(build: str, other: str) -> Comparison:
            found = estimate([self.samples.ratios(build, other, case) for case in shared])
            return compare(build, other, device, found, self._overall_alpha, self.run)

        against = tuple(overall(build, baseline) for build in timed if build != baseline)
        speedups = {baseline: 1.0, **{found.build: found.speedup for found in against}}
        ranking = sorted((b for b in timed if b not in out), key=lambda build: -speedups[build])
        leads = [overall(ranking[0], other) for other in ranking[1:]]
        # The runner-up, or a noisier build further down that has not been beaten either.
        not_beaten = [found for found in leads if found.verdict != "faster"]
        lead = next(iter(not_beaten or leads), None)
        winner = ranking[0] if lead and lead.verdict == "faster" else None
        losses = dict.fromkeys([*ranking[:1], *(found.baseline for found in not_beaten)], 0.0)
        for build, other in itertools.combinations(losses, 2):
            found = overall(build, other)
            if found.low and found.high:
                losses[build] = max(losses[build], 1 / found.low - 1)
                losses[other] = max(losses[other], found.high - 1)
        return Standing(
            device=device,
            baseline=baseline,
            cases=tuple(shared),
            ranking=tuple(ranking),
            disqualified=out,
            overall=against,
            lead=lead,
            winner=winner,
            leads=tuple(leads),
            most_lost=losses,
        )

    def _is_bad(self, build: str, case: str) -> bool:
        agreement = self.samples.agreements.get((build, case))
        outcome = self.samples.outcomes.get((build, case))
        return bool(
            (agreement and agreement.disqualifies) or (outcome and outcome.kind != "skipped")
        )


def analyse(run: Run) -> Analysis:
    comparer = _Comparer(run)
    twins = {build.name: build.twin for build in run.builds}
    found = [(case, each) for case in run.cases for each in comparer.comparisons(case)]
    imports = defaultdict(list)
    for finished in run.rounds:
        for build, seconds in finished.imports.items():
            imports[build].append(seconds)
    compared = tuple(c for case, c in found if c.baseline == run.baselines[case.device])
    records = {build.name: build for build in run.builds}
    baselines = {c.build: c.baseline for c in reversed(compared)}
    places = [(build, case) for case in run.cases for build in comparer.builds[case.device]]
    cells = tuple(comparer.samples.cell(build, case.name) for build, case in places)
    other_costs = costs(run, comparer.samples, compared)
    return Analysis(
        cells=cells,
        comparisons=compared,
        frontends=tuple(c for _, c in found if c.baseline == twins[c.build]),
        standings=tuple(comparer.standing(device) for device in run.baselines),
        imports={build: statistics.median(times) for build, times in imports.items()},
        differences={
            name: differences(record, records[baselines[name]])
            for name, record in records.items()
            if name in baselines
        },
        hazards={b.name: tuple(hazards(b, run.host, run.profiles)) for b in run.builds},
        gaps=tuple(gaps(run, compared)),
        checks=tuple(checks(run, cells, compared, other_costs)),
        costs=other_costs,
        sweeps=tuple(comparer.sweeps.judged),
        compiled=tuple(compiled(comparer.samples, comparer.sweeps, compared)),
        series=tuple(
            comparer.samples.series(cell.build, cell.case) for cell in cells if cell.timing
        ),
    )


def rounds_to_a_verdict(run: Run, cases: Collection[str]) -> int:
    """The most that one of these cases lacks. Rounds that were too early do not count."""
    comparer = _Comparer(run)
    counts = [comparer.rounds(case) for case in run.cases if case.name in cases]
    return run.plan.least_rounds - min(counts, default=run.plan.least_rounds)


def is_clear(found: Comparison) -> bool:
    """Whether the whole interval is far from 1."""
    if found.low is None or found.high is None:
        return False
    return found.low > _CLEAR_GAP or found.high < 1 / _CLEAR_GAP


def open_cases(run: Run) -> list[str]:
    """The cases for the next round. Those of a sweep go on, or stop, together."""
    if not run.rounds:
        return [case.name for case in run.cases]
    comparer, peers = _Comparer(run), peers_of(run)
    alive = [case for case in run.cases if 0 < comparer.rounds(case) < run.plan.looks[-1]]
    wanted = {peer for case in _wanting_rounds(comparer, alive) for peer in peers[case.name]}
    return [case.name for case in alive if case.name in wanted]


def _wanting_rounds(comparer: _Comparer, alive: list[CaseRecord]) -> list[CaseRecord]:
    run = comparer.run
    if unsettled := [case for case in alive if not _may_stop(comparer, case)]:
        return unsettled
    # Every cell is decided, but the two fastest builds or settings may not have been told apart.
    standings = [comparer.standing(device) for device in run.baselines]
    undecided = {c for s in standings if s.lead and s.lead.verdict == "unsure" for c in s.cases}
    for sweep in comparer.sweeps.judged:
        if any(lead.verdict == "unsure" for lead in sweep.leads):
            undecided.add(sweep.entries[0].case)
    if contested := [case for case in alive if case.name in undecided]:
        return contested
    # A slow mode that has struck no process yet is in no interval, and could turn a close verdict.
    return [
        case
        for case in alive
        if comparer.rounds(case) < run.plan.confirming_rounds
        and any(
            1 / _CLEAR_GAP < found.speedup < _CLEAR_GAP
            for found in (*comparer.comparisons(case), *comparer.sweeps.comparisons(case))
        )
    ]


def _may_stop(comparer: _Comparer, case: CaseRecord) -> bool:
    """Only at one of the plan's interim analyses."""
    plan, count = comparer.run.plan, comparer.rounds(case)
    is_early = count in plan.early_looks
    if not (is_early or count in plan.looks):
        return False
    of_builds = comparer.comparisons(case)
    if plan.gate and any(is_gate_undecided(each, case.workload, plan.gate) for each in of_builds):
        return False
    found = [*of_builds, *comparer.sweeps.comparisons(case)]
    if is_early and not (found and all(map(is_clear, found))):
        return False
    return all(_is_settled(each, plan.precision) for each in found)


def _is_settled(found: Comparison, precision: float) -> bool:
    if found.verdict == "unsure" or found.low is None or found.high is None:
        return False
    return found.high <= found.low * (1 + precision) ** 2
