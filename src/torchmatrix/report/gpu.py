"""What a report says of the GPU: its state, what bounds each cell, and the kernels behind a gap."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from torchmatrix.model.comparison import Analysis, Timing
from torchmatrix.model.explanation import Gap
from torchmatrix.model.run import Run, Sample
from torchmatrix.report.figures import MISSING, duration
from torchmatrix.report.page import Table

_OFTEN = 0.1  # of the readings
_CLOCK_SPREAD = 0.05  # between the builds of one case
_SHOWN_KERNELS = 6


def gpu_findings(run: Run, _analysis: Analysis) -> Iterator[str]:
    for problem in run.gpu_problems:
        yield f"{problem}. Its CUDA cases did not run."
    samples = [sample for finished in run.rounds for sample in finished.samples]
    for case in dict.fromkeys(sample.case for sample in samples if sample.alone):
        yield (
            f"The builds do not fit on the GPU together for {case}, so each round timed them one "
            "at a time, in a shuffled order."
        )
    readings = [sample.gpu for sample in samples if sample.gpu]
    if others := max((sample.other_gpu_processes for sample in samples), default=0):
        share = sum(sample.other_gpu_processes > 0 for sample in samples) / len(readings)
        who = "Another process was" if others == 1 else f"Up to {others} other processes were"
        yield f"{who} on the GPU in {share:.0%} of the readings, and may have slowed the builds."
    reasons = Counter(reason for reading in readings for reason in reading.throttled_by)
    for reason, count in reasons.most_common():
        if count > _OFTEN * len(readings):
            yield f"The GPU was slowed by {reason} in {count / len(readings):.0%} of the readings."
    yield from _unequal_clocks(samples)


def _unequal_clocks(samples: Sequence[Sample]) -> Iterator[str]:
    clocks: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for sample in samples:
        if sample.gpu and sample.gpu.clock:
            clocks[sample.case][sample.build].append(sample.gpu.clock)
    for case, by_build in clocks.items():
        medians = sorted((statistics.median(found), build) for build, found in by_build.items())
        (low, slow_build), (high, fast_build) = medians[0], medians[-1]
        if low < (1 - _CLOCK_SPREAD) * high:
            yield (
                f"On {case} the GPU ran at {low:,.0f} MHz for {slow_build} and at {high:,.0f} MHz "
                f"for {fast_build}, which is part of their difference."
            )


def gpu_state(run: Run) -> str | None:
    readings = [sample.gpu for finished in run.rounds for sample in finished.samples if sample.gpu]

    def span(name: str, unit: str) -> str:
        found = [value for reading in readings if (value := getattr(reading, name))]
        if not found:
            return ""
        low, high = f"{min(found):,.0f}", f"{max(found):,.0f}"
        return f"{low} {unit}" if low == high else f"{low} to {high} {unit}"

    def limited(figure: str, limit: str) -> str:
        return f"{figure} of at most {limit}" if figure and limit else figure

    parts = [
        limited(span("clock", "MHz"), span("max_clock", "MHz")),
        limited(span("watts", "W"), span("watt_limit", "W")),
        span("celsius", "°C"),
    ]
    if not any(parts):
        return "The GPU's clocks, power and heat could not be read" if readings else None
    return f"The GPU between timed turns: {'; '.join(filter(None, parts))}"


def kernel_time(timing: Timing | None) -> str:
    if timing is None or timing.kernel_share is None:
        return ""
    return f"{timing.kernel_share:.0%}, {timing.bound}"


def kernel_table(gap: Gap) -> Table:
    def figures(launches: float, seconds: float) -> str:
        return f"{duration(seconds)} in {launches:g}" if launches else MISSING

    rows = [
        (
            _short_name(each.name),
            each.change,
            figures(each.slow_launches, each.slow_seconds),
            figures(each.fast_launches, each.fast_seconds),
        )
        for each in gap.kernels[:_SHOWN_KERNELS]
    ]
    sides = f"{gap.slow.build}: time and launches", f"{gap.fast.build}: time and launches"
    return Table(("GPU kernel", f"In {gap.slow.build}", *sides), rows, sides)


def _short_name(kernel: str) -> str:
    """Without the namespaces that nearly all of torch's own kernels share."""
    name = re.sub(r"^void |at::native::|\(anonymous namespace\)::", "", kernel)
    return name if len(name) <= 90 else f"{name[:89]}…"
