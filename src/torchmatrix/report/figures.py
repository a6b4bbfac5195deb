"""Numbers as a reader wants them."""

import math
from collections.abc import Sequence

from torchmatrix.model.comparison import Comparison, Timing
from torchmatrix.model.run import Plan

MISSING = "–"


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    if seconds >= 120:
        return f"{_three_digits(seconds / 60)} min"
    units = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))
    unit, scale = next((pair for pair in units if seconds >= pair[1] * 0.9995), ("ns", 1e-9))
    return f"{_three_digits(seconds / scale)} {unit}"


def size(count: int | None) -> str:
    if count is None:
        return MISSING
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def factor(ratio: float) -> str:
    return f"{ratio:.2f}" if 0.1 <= ratio < 10 else _three_digits(ratio)


def interval(comparison: Comparison) -> str:
    if comparison.low is None or comparison.high is None:
        return MISSING
    return f"{factor(comparison.low)} to {factor(comparison.high)}"


def ratio(comparison: Comparison) -> str:
    """Return a decided speedup as "2.10× slower (1.90 to 2.30)", with a figure of at least 1."""
    assert comparison.low and comparison.high
    if comparison.speedup >= 1:
        return f"{factor(comparison.speedup)}× faster ({interval(comparison)})"
    ends = f"{factor(1 / comparison.high)} to {factor(1 / comparison.low)}"
    return f"{factor(1 / comparison.speedup)}× slower ({ends})"


def step_time(timing: Timing) -> str:
    """Format the figure that a speedup compares: a step's time, or the number that is printed."""
    return duration(timing.seconds) if timing.figure is None else f"prints {timing.figure:.4g}"


def throughput(timing: Timing) -> str:
    work = timing.work
    if timing.figure is not None:
        return MISSING
    if timing.tokens_per_second:
        return f"{_three_digits(timing.tokens_per_second)} tokens/s"
    if work.flops:
        return f"{_three_digits(work.flops / timing.seconds / 1e9)} GFLOP/s"
    unit = work.unit if work.samples else "steps"
    text = f"{_three_digits((work.samples or 1) / timing.seconds)} {unit}/s"
    if work.steps_per_epoch:
        text += f", {duration(work.steps_per_epoch * timing.seconds)}/epoch"
    return text


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Sequence[str], word: str) -> str:
    """Join the names with commas and a last `word`, as in "a, b or c"."""
    *first, last = dict.fromkeys(names)
    return f"{', '.join(first)} {word} {last}" if first else last


def confidence(plan: Plan) -> str:
    return f"{math.floor(1000 * (1 - plan.error) + 1e-9) / 10:g}%"
