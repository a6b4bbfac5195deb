"""What a run is to find out, and so which cases need more rounds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchmatrix.analysis.comparer import Comparer
from torchmatrix.analysis.costs import costs
from torchmatrix.analysis.sweeps import Sweeps
from torchmatrix.method.parameters import MOST_ROUNDS, SUSPECT_ROUNDS
from torchmatrix.method.schedule import long_steps_due
from torchmatrix.method.stopping import Question, is_answered, is_look
from torchmatrix.method.times import Times
from torchmatrix.model.comparison import Comparison
from torchmatrix.model.run import CaseRecord, Gate, Run

# Each question comes with the cases that can answer it.
_Asked = Iterator[tuple[Sequence[str], Question]]


def open_cases(run: Run) -> list[str]:
    """Return the cases for the next round.

    They change only at a look (one of the set round counts at which the run may stop), and the
    cases of a sweep stay together.
    """
    if not run.rounds:
        return [case.name for case in run.cases]
    if run.plan.question == "results":
        return []
    if not is_look(run):
        failed = {
            (outcome.build, outcome.case)
            for finished in run.rounds
            for outcome in finished.outcomes
        }
        continuing = {
            sample.case
            for sample in run.rounds[-1].samples
            if (sample.build, sample.case) not in failed
        }
        times = Times(run)  # A resumed run may now afford what an earlier budget could not.
        continuing |= {case.name for case in run.cases if times.span(case.name)}
        return [case.name for case in run.cases if case.name in continuing]
    if len(run.rounds) >= MOST_ROUNDS:
        return []
    # Judge the run as it would be judged if it stopped here.
    comparer = Comparer(replace(run, ended="settled"))
    times = comparer.times
    wanted = {case.name for case in run.cases if long_steps_due(times, case)}
    for cases, question in _questions(comparer):
        if not is_answered(question, run):
            wanted.update(cases)
    alive = (case.name for case in run.cases if times.last_round(case.name))
    return [name for name in alive if not wanted.isdisjoint(times.peers[name])]


def _questions(comparer: Comparer) -> _Asked:
    run, margin = comparer.run, comparer.run.plan.margin
    # With a single case, its verdict is what the user reads as the answer.
    is_lone_choice = run.plan.question == "choice" and len(run.cases) == 1
    wants_verdicts = run.plan.question == "cells" or run.plan.precision or is_lone_choice
    for case in run.cases:
        for comparison in comparer.comparisons(case):
            yield from _of_the_gate(run, case, comparison)
            if wants_verdicts:
                yield [case.name], Question(comparison, tolerance=margin)
    if run.plan.gate and run.plan.gate.p99:
        yield from _of_the_p99(comparer, limit=1 / (1 + run.plan.gate.p99))
    if run.plan.question != "choice":
        return
    for device in run.baselines:
        standing = comparer.standing(device)
        for lead in comparer.choice_bounds(standing):
            yield standing.cases, Question(lead, tolerance=margin, is_choice=True)
        # No choice speaks for a case that some builds cannot run, nor for a build whose outputs
        # rule it out, which its user may yet accept.
        for case in (case for case in run.cases if case.device == device):
            for comparison in comparer.comparisons(case):
                is_ruled_out = {comparison.build, comparison.baseline} & set(standing.disqualified)
                if is_ruled_out or case.name not in standing.cases:
                    yield [case.name], Question(comparison, tolerance=margin)
    for sweep in Sweeps(comparer).judged:
        for lead in sweep.leads:
            yield [sweep.entries[0].case], Question(lead, tolerance=margin, is_choice=True)


def _of_the_p99(comparer: Comparer, limit: float) -> _Asked:
    run = comparer.run
    by_case = [
        (case, comparison) for case in run.cases for comparison in comparer.comparisons(case)
    ]
    compared = [
        comparison
        for case, comparison in by_case
        if comparison.baseline == run.baselines[case.device]
    ]
    tails = {
        (cost.build, cost.case): cost
        for cost in costs(comparer.times, compared)
        if cost.what == "p99"
    }
    commands = {case.name for case in run.cases if case.kind == "command"}
    for at_p99 in (comparison for comparison in compared if comparison.case not in commands):
        tail = tails.get((at_p99.build, at_p99.case))
        at_p99 = replace(at_p99, low=None, high=None)
        if tail and tail.low and tail.high:
            low, high = 1 / tail.high, 1 / tail.low
            at_p99 = replace(at_p99, speedup=1 / tail.ratio, low=low, high=high, rounds=tail.rounds)
        yield [at_p99.case], Question(at_p99, boundary=limit)


def _of_the_gate(run: Run, case: CaseRecord, comparison: Comparison) -> _Asked:
    """Yield the question of whether a case is slower than the gate's limit, if it needs asking.

    Without gate rules of its own, `bench` only gives a loss some rounds to trip the default gate.
    """
    limit = 1 / (1 + (run.plan.gate or Gate()).threshold_of(case.workload))
    is_suspect = (
        run.plan.confirms and comparison.speedup < limit and len(run.rounds) < SUSPECT_ROUNDS
    )
    if run.plan.gate or is_suspect:
        yield [case.name], Question(comparison, boundary=limit)
