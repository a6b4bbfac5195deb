"""Findings of how the machine and the run itself limit the answer."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from torchmatrix.model.comparison import Analysis
from torchmatrix.model.finding import Finding, Kind, finding
from torchmatrix.model.run import Run, Sample

_HELD_BACK = 0.05  # Lost CPU time is reported above this share of a run's time.
_OFTEN = 0.1  # Throttling is reported if more than this share of the GPU's readings show it.
# The builds of one case may differ in their GPU clock by this share without a finding.
_CLOCK_SPREAD = 0.05


def gpu(run: Run, _analysis: Analysis) -> Iterator[Finding]:
    yield from (finding(Kind.NO_GPU, problem=problem) for problem in run.gpu_problems)
    samples = run.samples
    for case in dict.fromkeys(sample.case for sample in samples if sample.alone):
        yield finding(Kind.ONE_AT_A_TIME, case=case)
    readings = [sample.gpu for sample in samples if sample.gpu]
    if others := [sample.other_gpu_processes for sample in samples if sample.other_gpu_processes]:
        yield finding(Kind.GPU_SHARED, most=max(others), share=len(others) / len(readings))
    reasons = Counter(reason for reading in readings for reason in reading.throttled_by)
    for reason, count in reasons.most_common():
        if count > _OFTEN * len(readings):
            yield finding(Kind.GPU_THROTTLED, reason=reason, share=count / len(readings))
    yield from _unequal_clocks(samples)


def _unequal_clocks(samples: Sequence[Sample]) -> Iterator[Finding]:
    clocks: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for sample in samples:
        if sample.gpu and sample.gpu.clock:
            clocks[sample.case][sample.build].append(sample.gpu.clock)
    for case, by_build in clocks.items():
        medians = sorted(
            (statistics.median(readings), build) for build, readings in by_build.items()
        )
        (low, slow), (high, fast) = medians[0], medians[-1]
        if low < (1 - _CLOCK_SPREAD) * high:
            yield finding(Kind.UNEQUAL_CLOCKS, slow, case, low=low, other=fast, high=high)


def cpu(run: Run, _analysis: Analysis) -> Iterator[Finding]:
    quota = run.host.quota
    for build in run.builds:
        build_threads = build.options.get(
            "threads", build.fingerprint and build.fingerprint.threads
        )
        counts = [case.values.get("threads", build_threads) for case in run.cases]
        threads = max((count for count in counts if isinstance(count, int)), default=0)
        if quota and threads > quota:
            yield finding(Kind.OVER_QUOTA, build.name, threads=threads, quota=quota)
    seconds = sum(finished.seconds for finished in run.rounds) or math.inf
    pressures = [finished.pressure for finished in run.rounds]
    for kind, lost in (
        (Kind.THROTTLED, sum(pressure.throttled for pressure in pressures)),
        (Kind.STOLEN, sum(pressure.stolen for pressure in pressures)),
        (Kind.CROWDED, sum(pressure.crowded for pressure in pressures)),
    ):
        if lost / seconds > _HELD_BACK:
            yield finding(kind, share=min(lost / seconds, 1))
    if count := sum(pressure.overheated for pressure in pressures):
        yield finding(Kind.OVERHEATED, count=count)


def limits_of_run(run: Run, analysis: Analysis) -> Iterator[Finding]:
    if analysis.too_busy:
        yield finding(Kind.TOO_BUSY, cases=list(analysis.too_busy))
    if run.ended == "interrupted":
        yield finding(Kind.INTERRUPTED, rounds=len(run.rounds))
    if run.lost_rounds:
        kind = Kind.LOST_CHECK if run.lacks_output_check else Kind.LOST_ROUNDS
        yield finding(kind, numbers=run.lost_rounds)
    yield from (finding(Kind.NOTE, text=note) for note in run.notes)
    yield from (finding(Kind.NOTE, text=note) for finished in run.rounds for note in finished.notes)
    yield from (
        finding(Kind.BUILD_NOTE, build.name, text=note)
        for build in run.builds
        for note in build.notes
    )
    samples = run.samples
    if any(sample.apart for sample in samples):
        yield finding(Kind.SWEEP_APART)
    if last_group := max((sample.group for sample in samples), default=0):
        yield finding(Kind.GROUPS, count=last_group + 1)
