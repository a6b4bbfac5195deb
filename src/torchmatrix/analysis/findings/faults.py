"""Findings of what is missing, has failed, or computes something else."""

import itertools
from collections.abc import Iterator

from torchmatrix.analysis.checks import is_lost, runs_on_the_other_device
from torchmatrix.model.comparison import Analysis
from torchmatrix.model.devices import is_on_gpu
from torchmatrix.model.finding import Finding, Kind, finding
from torchmatrix.model.run import Run

MOST_WARNINGS = 5
_OF_OUTPUTS = {
    "differs": Kind.OUTPUTS_DIFFER,
    "wrong": Kind.OUTPUTS_WRONG,
    "nan": Kind.OUTPUTS_NAN,
    "not comparable": Kind.NOT_COMPARABLE,
}


def shards(run: Run, _analysis: Analysis) -> Iterator[Finding]:
    if not (split := run.shards):
        return
    for kind, numbers in ((Kind.SHARD_MISSING, split.missing), (Kind.SHARD_DOUBLED, split.doubled)):
        yield from (finding(kind, shard=f"{number}/{split.count}") for number in numbers)
    if len(split.held) + len(split.missing) < split.count:
        held = [f"{number}/{split.count}" for number in split.held]
        yield finding(Kind.SHARDS_IN_PART, held=held, cases=len(run.cases), of=len(split.cases))


def failures(run: Run, analysis: Analysis) -> Iterator[Finding]:
    for build in run.builds:
        if build.failure:
            yield finding(Kind.NOT_BUILT, build.name, reason=build.failure.splitlines()[0])
    for outcome in (retried for finished in run.rounds for retried in finished.retried):
        yield finding(Kind.STARTED_AGAIN, outcome.build, outcome.case, reason=outcome.reason)
    timed = {
        cell.case: (cell.build, cell.timing.first_call)
        for cell in reversed(analysis.cells)
        if cell.timing
    }
    for outcome in (cell.outcome for cell in analysis.cells if cell.outcome):
        place, reason = (outcome.build, outcome.case), outcome.reason
        if outcome.kind == "timeout" and outcome.case in timed:
            other_build, seconds = timed[outcome.case]
            yield finding(
                Kind.TIMED_OUT_ALONE, *place, reason=reason, other=other_build, seconds=seconds
            )
        elif outcome.kind != "skipped":
            kind = Kind.TIMED_OUT if outcome.kind == "timeout" else Kind.FAILED
            yield finding(kind, *place, reason=reason)


def outputs(run: Run, analysis: Analysis) -> Iterator[Finding]:
    baselines = {case.name: run.baselines[case.device] for case in run.cases}
    for agreement in (cell.agreement for cell in analysis.cells if cell.agreement):
        texts = [(Kind.OUTPUT_NOTE, note) for note in agreement.notes]
        texts += [(Kind.NEW_WARNING, text) for text in agreement.new_warnings[:MOST_WARNINGS]]
        if agreement.disqualifies or (
            agreement.kind == "not comparable" and (agreement.figures or agreement.is_unseen)
        ):
            texts.insert(0, (_OF_OUTPUTS[agreement.kind], agreement.reason))
        for kind, text in texts:
            yield finding(
                kind, agreement.build, agreement.case, baseline=baselines[agreement.case], text=text
            )


def lost_cases(run: Run, analysis: Analysis) -> Iterator[Finding]:
    cells = {(cell.build, cell.case): cell for cell in analysis.cells}
    for build, case in itertools.product(run.builds, run.cases):
        name = run.baselines[case.device]
        cell, baseline = cells.get((build.name, case.name)), cells.get((name, case.name))
        if cell and cell.outcome and baseline and is_lost(cell, baseline, build, case):
            reason = cell.outcome.reason
            yield finding(Kind.LOST_CASE, build.name, case.name, baseline=name, reason=reason)
    for case in run.cases:
        outcomes = [cell.outcome for cell in analysis.cells if cell.case == case.name]
        skips = [outcome for outcome in outcomes if outcome and outcome.kind == "skipped"]
        if not skips or len(skips) < len(outcomes):
            continue
        is_expected = is_on_gpu(case) and not skips[0].is_wrong_device  # The host may lack a GPU.
        if not (is_expected or runs_on_the_other_device(case, run, analysis.cells)):
            yield finding(Kind.RUN_BY_NONE, case=case.name, reason=skips[0].reason)
