"""Whether the steps that rounds time are like the whole program, as its full run shows it.

Both are read from one process of each build, so that the luck of those processes cancels. The other
rounds must bear the difference out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from torchmatrix.method import parameters as p
from torchmatrix.method.turns import SteadyState, clock, stretches
from torchmatrix.model.run import Fork, Sample, TurnRecord

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Span:
    """A Span is the steps that stand for a program. They come after its first `start` steps."""

    start: int
    steps: int
    is_to_the_end: bool = False  # If this is set, the time after the last step counts too.

    @property
    def last(self) -> int | None:
        return None if self.is_to_the_end else self.start + self.steps

    def holds(self, turn: TurnRecord) -> bool:
        return self.start < turn.first and turn.last <= self.start + self.steps


def seconds_over(sample: Sample, span: Span, rewarming: int) -> float | None:
    """Return the mean time of a step over the span, or None if the process did not get so far."""
    turns = sample.all_turns
    if span.last is None:
        if sample.tail is None or not sample.life:
            return None
        seconds = (sum(turn.seconds for turn in turns) + sample.tail) / (sample.life - 1)
    elif turns[-1].last < span.last:
        return None
    else:
        seconds = float(np.diff(clock(turns, [span.start - 1, span.last - 1]))[0]) / span.steps
    return seconds - min(_cost_of_turns(turns, rewarming), seconds / 2)


def _cost_of_turns(turns: Sequence[TurnRecord], rewarming: int) -> float:
    """Return, per step, what the first steps of a turn usually lose to the other builds' turns."""
    long = [turn for turn in turns if turn.steps > rewarming > 0]
    if not long:
        return 0.0
    edges = np.array([(turn.first - 2, turn.first - 2 + rewarming, turn.last - 1) for turn in long])
    first, rest = np.diff(clock(turns, edges)).T
    extra = np.median(first - rest * rewarming / np.diff(edges)[:, 1])
    return max(float(extra), 0) * len(turns) / sum(turn.steps for turn in turns)


@lru_cache(maxsize=1024)
def span_of(
    full: Fork, steady: SteadyState, elsewhere: tuple[float, ...] = (), reach: int = 0
) -> Span | None:
    """Return the span that must be timed, or None if the rounds' steps are like the whole.

    `elsewhere` has the time of each build's step in the other rounds, which take up to `reach`
    steps.
    """
    timed = np.array([stretch for stretch, _ in stretches(full.laps, steady)])
    endings = {sample.tail is not None for sample in full.samples}
    if len(full.samples) < 2 or not len(timed) or len(endings) > 1:
        return None
    *shorter, whole = _spans(full, steady)

    def seconds(span: Span) -> Array:
        return np.array(
            [seconds_over(sample, span, steady.rewarming) or math.nan for sample in full.samples]
        )

    def is_unlike(part: NDArray[np.int64]) -> bool:
        spent = np.array([np.diff(clock(sample.turns, part)).sum() for sample in full.samples])
        laps = max(len(full.laps) * len(part) // len(timed), 1)
        limit = np.maximum(p.STANDARD_ERRORS * _noise(full, laps), p.CHANGE)
        is_off = np.abs(_ratios(seconds(whole)) - _ratios(spent)) > limit
        # The other rounds must differ from the whole too. Otherwise this process merely had a bad
        # start.
        if elsewhere:
            usual = _ratios(np.array(elsewhere))
            luck = np.maximum(np.abs(_ratios(spent) - usual), p.CHANGE)
            is_off &= np.abs(_ratios(seconds(whole)) - usual) > luck
        return bool(is_off.any())

    if not any(is_unlike(part) for part in (timed, timed[timed[:, 1] < reach]) if len(part)):
        return None
    gaps = ((span, _ratios(seconds(span)) - _ratios(seconds(whole))) for span in shorter)
    return next((span for span, gap in gaps if (np.abs(gap) < p.CHANGE).all()), whole)


def _ratios(seconds: Array) -> Array:
    """Return the log-ratio of each later build's time to the first build's."""
    return np.asarray(np.log(seconds[1:]) - math.log(seconds[0]))


def _noise(full: Fork, laps: int) -> Array:
    """Return the SD that chance or the machine's drift gives the log-ratios over so many laps."""
    count = min(len(sample.all_turns) for sample in full.samples)
    seconds = np.array(
        [[turn.seconds for turn in sample.all_turns[:count]] for sample in full.samples]
    )

    def sd(size: int) -> Array:
        """Return the SD between neighbouring blocks of laps.

        It is taken that way so that a change of speed does not raise it.
        """
        blocks = np.log(seconds[:, : count // size * size].reshape(len(seconds), -1, size).sum(2))
        if blocks.shape[1] < p.LEAST_ROUNDS:
            return np.zeros(len(seconds) - 1)
        return np.asarray(1.05 * np.median(np.abs(np.diff(blocks[1:] - blocks[0])), axis=1))

    # Blocks of many laps would take epochs for noise, so they are kept to the usual turns.
    seconds = np.minimum(seconds, p.LONGEST_TURN * np.median(seconds, axis=1, keepdims=True))
    return np.asarray(np.maximum(sd(1) / math.sqrt(laps), sd(laps)))


def _spans(full: Fork, steady: SteadyState) -> list[Span]:
    """Return the spans that could be timed, with the whole run last.

    Before it comes one epoch, if the run shows several.
    """
    first = full.samples[0]
    last = min(sample.all_turns[-1].last for sample in full.samples)
    start = min(max(steady.warm_up, 1), last - 1)
    ends = [end for end in _epoch_ends(full, last) if end > start]
    spans = [Span(start, ends[0] - start)] if len(ends) > 1 else []
    if first.tail is not None and first.life:
        return [*spans, Span(1, first.life - 1, is_to_the_end=True)]
    if last == first.life:  # The run has stopped at the user's --steps.
        return [*spans, Span(1, last - 1)]
    if ends and last - ends[-1] < p.PERIOD_SLACK * ends[-1] / len(ends):
        # Cut off the last epoch: without its evaluation it would flatter the slower build.
        last = ends[-1]
    return [*spans, Span(start, last - start)]


def _epoch_ends(full: Fork, last: int) -> list[int]:
    """Return the last steps of the turns that hold an evaluation, or the like."""
    ends = [turn.last for turn in full.samples[0].all_turns if turn.last <= last]
    seconds = np.sum(
        [[turn.seconds for turn in sample.all_turns[: len(ends)]] for sample in full.samples],
        axis=0,
    )
    usual = p.LONGEST_TURN * float(np.median(seconds))
    least = max(p.EPOCH_END * seconds.sum(), p.LARGE_EVENT * seconds.max(), usual)
    return [end for end, lap_seconds in zip(ends, seconds, strict=True) if lap_seconds > least]
