"""Measures the two sides of an upgrade, until the gate's checks are decided."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchmatrix.analysis.questions import open_cases
from torchmatrix.builder.prepared import Prepared, ready_among
from torchmatrix.method.rounds import Limits
from torchmatrix.method.times import Times
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.results import INNER_TENSOR, OLD_FILE
from torchmatrix.model.run import Agreement, Arguments, Gate, Run, Upgrade
from torchmatrix.runner.runner import Runner, budget_for
from torchmatrix.runner.stages import run_stages


def measure_upgrade(
    runner: Runner,
    matrix: Matrix,
    prepared: Sequence[Prepared],
    asked: Upgrade,
    arguments: Arguments,
    folder: Path,
    budget: float | None,
    *,
    rounds: int | None = None,
    is_timed: bool = True,
    resume: bool = False,
) -> Run:
    ready, cases = ready_among(prepared), runner.cases_for(matrix, prepared)
    seconds = budget or budget_for(ready, cases)
    plan = runner.new_plan(seconds, matrix.gate or Gate())
    plan = replace(plan, question="gate", checks_old_files=True)
    if not is_timed:  # No rounds follow, so the full run has all of the budget.
        plan = replace(plan, question="results", full_seconds=seconds)
    run = runner.new_run(prepared, cases, plan, is_upgrade=True)
    run = replace(run, arguments=arguments, upgrade=asked)
    begin = runner.resume if resume else runner.start
    with begin(run, ready, cases, folder) as measurement:
        limits = Limits(seconds, may_stretch=not budget, rounds=rounds)
        measurement.announce(limits)
        run_stages(measurement, limits, _open_pairs, explains=True)
    return measurement.run


def _open_pairs(run: Run) -> list[str]:
    """Return the cases of an upgrade that need more rounds.

    There is no use in timing what is wrong, or one side of a case that the other side cannot run.
    """
    if not run.rounds:
        return open_cases(run)
    times, old = Times(run), run.builds[0].name
    failed = {case for _, case in times.outcomes}
    is_wrong = any(map(_has_wrong_product, times.agreements.values()))
    if is_wrong or any((old, case) not in times.outcomes for case in failed):
        return []
    side_counts = Counter(sample.case for sample in run.rounds[0].samples)
    failed |= {
        coverage.case
        for finished in run.rounds
        for coverage in finished.coverage
        if coverage.stage == "full run" and coverage.reason
    }
    return [case for case in open_cases(run) if side_counts[case] > 1 and case not in failed]


def _has_wrong_product(agreement: Agreement) -> bool:
    """Return whether the results are wrong in a way that makes timing useless.

    A user may well accept a changed inner tensor or old file, and then needs the speed too.
    """
    sources = {result.source for result in agreement.in_state("changed")}
    is_acceptable = bool(sources) and sources <= {INNER_TENSOR, OLD_FILE}
    return agreement.disqualifies and (not is_acceptable or agreement.kind == "nan")
