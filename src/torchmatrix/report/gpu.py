"""What a report says of the GPU: its state, what bounds each cell, and the kernels behind a gap."""

import re

from torchmatrix.model.comparison import Timing
from torchmatrix.model.explanation import Gap
from torchmatrix.model.run import Run
from torchmatrix.report.figures import MISSING, duration
from torchmatrix.report.page import Table

_SHOWN_KERNELS = 6


def gpu_state(run: Run) -> str | None:
    readings = [sample.gpu for finished in run.rounds for sample in finished.samples if sample.gpu]

    def span(name: str, unit: str) -> str:
        values = [value for reading in readings if (value := getattr(reading, name))]
        if not values:
            return ""
        low, high = f"{min(values):,.0f}", f"{max(values):,.0f}"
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
            _short_name(kernel.name),
            kernel.change,
            figures(kernel.slow_launches, kernel.slow_seconds),
            figures(kernel.fast_launches, kernel.fast_seconds),
        )
        for kernel in gap.kernels[:_SHOWN_KERNELS]
    ]
    sides = f"{gap.slow.build}: time and launches", f"{gap.fast.build}: time and launches"
    return Table(("GPU kernel", f"In {gap.slow.build}", *sides), rows, sides)


def _short_name(kernel: str) -> str:
    """Shorten a kernel's name, dropping the namespaces that nearly all of torch's kernels share."""
    name = re.sub(r"^void |at::native::|\(anonymous namespace\)::", "", kernel)
    return name if len(name) <= 90 else f"{name[:89]}…"
