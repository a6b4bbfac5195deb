"""A step's mean time in each round, with the workload's own stalls and without the machine's."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, median, stdev

from torchmatrix.model.run import Plan, Sample

ByRound = Mapping[int, Sample]
Times = dict[int, float]  # by round

# A turn's time ÷ what the build's other turns, and the other builds, lead one to expect.
_STALL = 1.2
_NOTABLE = 0.015  # of a build's time
_ONE_ROUND = 2 / 3  # of that, at most, so that a single large stall is the machine's
_LEAST_T = 1.7  # which one or two large stalls in a dozen rounds do not reach


def step_times(cells: Mapping[str, ByRound], baseline: str, plan: Plan) -> dict[str, Times]:
    """For each build of one case."""
    whole = {b: {n: fmean(s.turns) for n, s in rounds.items()} for b, rounds in cells.items()}
    if all(len(s.turns) < 4 for rounds in cells.values() for s in rounds.values()):
        return whole  # too few turns to tell a stall by
    plain: dict[tuple[int, int], dict[str, list[float]]] = defaultdict(dict)  # by round and group
    for build, rounds in cells.items():
        own = _own_slow_steps(list(rounds.values()))
        for number, sample in rounds.items():
            group = -1 - len(plain) if sample.alone else sample.group
            plain[number, group][build] = _without(sample, own)
    calm = {build: dict(times) for build, times in whole.items()}
    for (number, _), turns in plain.items():
        for build, stalled in _stalled_seconds(turns).items():
            calm[build][number] -= stalled
    # Stalls at random steps may be a build's own too, if it has more of them than another build.
    reference = baseline if baseline in cells else next(iter(cells))
    must_count = _is_uneven if plan.counts_uneven_stalls else _is_beyond_chance
    if any(must_count(_stall_gaps(whole, calm, build, reference)) for build in cells):
        return whole
    return calm


def _own_slow_steps(samples: Sequence[Sample]) -> set[int]:
    """Those that were slow in at least half of the other processes that timed them."""
    counts = Counter(step for sample in samples for step in sample.slow_steps)
    others = {step: sum(_has_timed(s, step) for s in samples) - 1 for step in counts}
    own = {step for step, count in counts.items() if count > 1 and 2 * (count - 1) >= others[step]}
    # A build that has such steps gets the doubt for those that only one process has reached.
    return own | {step for step in counts if own and not others[step]}


def _has_timed(sample: Sample, step: int) -> bool:
    turn = bisect_right(sample.starts, step) - 1
    return turn >= 0 and step < sample.starts[turn] + sample.steps


def _without(sample: Sample, own: set[int]) -> list[float]:
    turns = list(sample.turns)
    for step in own & sample.slow_steps.keys():
        turns[bisect_right(sample.starts, step) - 1] -= sample.slow_steps[step] / sample.steps
    return turns


def _stalled_seconds(turns: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """By build, per step. A slow stretch that hits all builds alike cancels, and is left in."""
    usual = {build: median(times) for build, times in turns.items()}
    stalled = dict.fromkeys(turns, 0.0)
    for lap in zip(*turns.values(), strict=False):
        factors = [
            time / max(level, 1e-12) for time, level in zip(lap, usual.values(), strict=True)
        ]
        if max(factors) <= _STALL:
            continue
        for index, build in enumerate(turns):
            expected = max(1, median(factors[:index] + factors[index + 1 :] or [1]))
            if factors[index] > _STALL * expected:
                stalled[build] += (factors[index] - expected) * usual[build] / len(turns[build])
    return stalled


def _stall_gaps(
    whole: Mapping[str, Times], calm: Mapping[str, Times], build: str, other: str
) -> list[float]:
    """For each round, how much more of its time `build` lost to stalls than `other` did."""
    return [
        calm[other][n] / whole[other][n] - calm[build][n] / whole[build][n]
        for n in whole[build].keys() & whole[other].keys()
    ]


def _is_uneven(gaps: Sequence[float]) -> bool:
    """Chance may be the cause. But a few rounds cannot tell, and the interval must show that."""
    limit = _NOTABLE * len(gaps)
    most = _ONE_ROUND * limit
    return abs(math.fsum(min(max(gap, -most), most) for gap in gaps)) > limit


def _is_beyond_chance(gaps: Sequence[float]) -> bool:
    """The rule of stored runs whose plan lacks `counts_uneven_stalls`."""
    if len(gaps) < 2:
        return False
    error = stdev(gaps) / math.sqrt(len(gaps))
    return abs(fmean(gaps)) > max(_NOTABLE, _LEAST_T * error)
