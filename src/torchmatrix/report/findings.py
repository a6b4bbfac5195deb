"""What went wrong or surprised, which a reader must know beside the answer."""

import itertools
import math
from collections.abc import Iterator

from torchmatrix.analysis.checks import is_lost
from torchmatrix.analysis.verdicts import is_clear
from torchmatrix.model.comparison import Analysis
from torchmatrix.model.run import Run
from torchmatrix.report.figures import duration, factor, plural
from torchmatrix.report.gpu import gpu_findings
from torchmatrix.report.outputs import output_findings
from torchmatrix.report.scripts import file_findings, script_findings
from torchmatrix.report.steady_state import allocator_findings, course_findings, memory_findings

_SLOW_FIRST_CALL = 3  # times the other build's
_HELD_BACK = 0.05  # of a run's time


def findings(run: Run, analysis: Analysis) -> list[str]:
    """Worst first."""
    kinds = (
        *(_shards, _failures, output_findings, _lost_cases, gpu_findings, memory_findings),
        *(course_findings, _cold_starts, allocator_findings, script_findings, _machine, _notes),
        file_findings,
    )
    return [finding for kind in kinds for finding in kind(run, analysis)]


def _shards(run: Run, _analysis: Analysis) -> Iterator[str]:
    shards = run.shards
    if shards is None:
        return
    yield from (
        f"Shard {n}/{shards.count} is missing, and so are its cases." for n in shards.missing
    )
    yield from (
        f"Shard {n}/{shards.count} was given twice, and counts once." for n in shards.doubled
    )
    if len(shards.held) + len(shards.missing) < shards.count:
        held = ", ".join(f"{index}/{shards.count}" for index in shards.held)
        yield f"This holds only shard {held}: {len(run.cases)} of {len(shards.cases)} cases."


def _failures(run: Run, analysis: Analysis) -> Iterator[str]:
    for build in run.builds:
        if build.failure:
            yield f"{build.name} could not be built: {build.failure.splitlines()[0]}"
    for outcome in (each for finished in run.rounds for each in finished.retried):
        yield f"{outcome.build} was started again on {outcome.case}, after: {outcome.reason}."
    timed = {c.case: (c.build, c.timing) for c in reversed(analysis.cells) if c.timing}
    for cell in analysis.cells:
        if cell.outcome and cell.outcome.kind != "skipped":
            beside = ""
            if cell.outcome.kind == "timeout":
                beside = '; the workload\'s "time_limit" allows more'
                if other := timed.get(cell.case):
                    beside = f"; in {other[0]} the first call takes {duration(other[1].first_call)}"
            yield f"{cell.build} failed on {cell.case}: {cell.outcome.reason}{beside}"


def _lost_cases(run: Run, analysis: Analysis) -> Iterator[str]:
    cells = {(cell.build, cell.case): cell for cell in analysis.cells}
    for build, case in itertools.product(run.builds, run.cases):
        cell, baseline = (
            cells.get((n, case.name)) for n in (build.name, run.baselines[case.device])
        )
        if cell and cell.outcome and baseline and is_lost(cell, baseline, build, case):
            reason = cell.outcome.reason
            yield f"{build.name} cannot run {case.name}, which {baseline.build} can: {reason}"
    for case in run.cases:
        outcomes = [cell.outcome for cell in analysis.cells if cell.case == case.name]
        skips = [outcome for outcome in outcomes if outcome and outcome.kind == "skipped"]
        if skips and len(skips) == len(outcomes) and case.device == "cpu":
            yield f"No build ran {case.name}: {skips[0].reason}."


def _cold_starts(run: Run, analysis: Analysis) -> Iterator[str]:
    first = {(c.build, c.case): c.timing.first_call for c in analysis.cells if c.timing}
    for found in analysis.comparisons:
        (quick, quick_build), (slow, slow_build) = sorted(
            (first[build, found.case], build) for build in (found.build, found.baseline)
        )
        # A step that is slow every time is a verdict and not a finding.
        steady = found.speedup if slow_build == found.baseline else 1 / found.speedup
        # In the first round or two a cold disk can add a second, which the median later drops.
        least_seconds = 0.25 if found.rounds >= 3 else 5
        if slow > _SLOW_FIRST_CALL * quick * max(steady, 1) and slow - quick > least_seconds:
            yield (
                f"The first call of {found.case} takes {duration(slow)} in {slow_build} and "
                f"{duration(quick)} in {quick_build}. The verdicts are about later calls."
            )


def _machine(run: Run, _analysis: Analysis) -> Iterator[str]:
    quota = run.host.quota
    for build in run.builds:
        own = build.options.get("threads", build.fingerprint and build.fingerprint.threads)
        counts = [case.values.get("threads", own) for case in run.cases]
        threads = max((count for count in counts if isinstance(count, int)), default=0)
        if quota and threads > quota:
            yield (
                f"{build.name} runs {threads} threads under a CPU quota of {quota:g} cores, "
                "so it is throttled; set fewer threads."
            )
    seconds = sum(finished.seconds for finished in run.rounds) or math.inf
    if (share := sum(r.pressure.throttled for r in run.rounds) / seconds) > _HELD_BACK:
        yield f"A CPU quota throttled the workers for {min(share, 1):.0%} of the run."
    if (share := sum(r.pressure.stolen for r in run.rounds) / seconds) > _HELD_BACK:
        yield f"The hypervisor gave {share:.0%} of the CPU to other machines during the run."
    if (share := sum(r.pressure.crowded for r in run.rounds) / seconds) > _HELD_BACK:
        yield (
            f"Another program was using the CPU for {share:.0%} of the run. The affected timings "
            "were taken again, or kept where the CPU never came free."
        )
    if count := sum(finished.pressure.overheated for finished in run.rounds):
        yield f"The CPU was throttled for heat {plural(count, 'time')} during the run."


def _notes(run: Run, analysis: Analysis) -> Iterator[str]:
    if run.plan.method == "median turn":
        yield (
            "This run was measured by an earlier method (format 1): the median turn of a process's "
            "first steps. It can miss periodic work and late changes, which a new run counts."
        )
    if run.ended == "interrupted":
        yield f"The run was interrupted after {plural(len(run.rounds), 'round')}."
    if run.lost_rounds:
        check = " The check of outputs went with the first." if run.lacks_output_check else ""
        numbers = ", ".join(map(str, run.lost_rounds))
        yield f"Damaged or missing, and left out: round {numbers}.{check}"
    yield from run.notes
    for build in run.builds:
        yield from (f"{build.name}: {note}." for note in build.notes)
    decided = [c.rounds for c in analysis.comparisons if c.verdict != "unsure" and not is_clear(c)]
    if decided and min(decided) < run.plan.looks[0]:
        share = 1 - run.plan.error ** (1 / min(decided))
        yield (
            f"{min(decided)} rounds can miss a slow mode that strikes under {share:.0%} of a "
            "build's processes. The --resume flag adds rounds."
        )
    for found in analysis.comparisons:
        if found.with_stalls:
            staller = found.build if found.with_stalls < found.speedup else found.baseline
            yield (
                f"{staller} stalls now and then on {found.case}. The verdict is about a typical "
                f"turn; by total time, {found.build} has {factor(found.with_stalls)}× the speed."
            )
    for cell in analysis.cells:
        if cell.timing and cell.timing.two_modes:
            yield f"{cell.build} ran {cell.case} at two distinct speeds, changing between rounds."
        if cell.timing and cell.timing.leak:
            kilobytes = cell.timing.leak / 1e3
            yield f"{cell.build} leaks about {kilobytes:,.0f} kB a step on {cell.case}."
    if any(sample.apart for finished in run.rounds for sample in finished.samples):
        yield "A sweep's cases did not fit in memory together, so their intervals are wider."
    if groups := max((sample.group for r in run.rounds for sample in r.samples), default=0):
        yield f"To fit in memory, the builds ran in {groups + 1} groups, each with the baseline."
    plain = dict.fromkeys(
        c.build for c in analysis.cells if c.timing and c.timing.work.optimised is False
    )
    for name in plain:
        yield f'{name} is "not optimised" where a workload does not pass its model to prepare().'
