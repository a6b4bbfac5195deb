"""How many turns the next round has. It reads the clock and the noise, never who was faster."""

import math
from statistics import fmean

from torchmatrix.analysis.intervals import quantile
from torchmatrix.analysis.noise import Noise, noises
from torchmatrix.model.run import Plan, Round, Run, Sample

LEAST_TURNS = 6
USUAL_TURNS = 20
_FIRST_SHARE = 0.3  # of the budget that is guessed to go to timed steps
_LONG_STEPS = 1.5  # they are given this many times the planned length of the turns
_TYPICAL_ALPHA = 0.005  # of one interval
_TO_SPARE = 0.7  # an interval is planned this much narrower than a verdict needs
_GAP_ERRORS = 2  # standard errors by which a gap may still move


def first_turns(run: Run, seconds: float) -> int:
    """Before anything is known. Rounds count alike, so a thin one would outweigh the rest."""
    plan, cells = run.plan, len(run.builds) * len(run.cases)
    fitting = _FIRST_SHARE * seconds / plan.looks[0] / cells / plan.turn_seconds
    return max(LEAST_TURNS, 2 * int(min(fitting, USUAL_TURNS, plan.turns) / 2))


def pace(run: Run, done: int, turns: int, left: float) -> tuple[int, float]:
    """The next round's turns and seconds, after `done` rounds since the workers were started.

    `turns` is what the last round had, and `left` the seconds that remain.
    """
    plan, so_far = run.plan, len(run.rounds)
    last = run.rounds[-1]
    per_turn = max(sum(_turn_seconds(sample, turns, plan) for sample in last.samples), 1e-6)
    # What the last round's timed steps amounted to, whatever it was asked for.
    had = max(last.timed_seconds / per_turn, 1)
    least_timed = sum(_least_timed(sample, turns, last) for sample in last.samples)
    # The lesser of two, since some rounds also start containers, check outputs or time imports.
    overhead = min(map(_overhead, run.rounds[-min(done, 2) :]))
    overhead /= 2 if done == 1 else 1
    found = list(noises(run))

    def rounds_with(count: int) -> int:
        return so_far + int(min(max(left, 0) / (overhead + count * per_turn), plan.looks[-1]))

    def width(noise: Noise, count: int, rounds: int) -> float:
        """Half of the interval's, at the end."""
        each = noise.process + noise.turns * had / count
        error = math.sqrt(noise.so_far + (rounds - so_far) * each) / rounds
        return quantile(rounds - 1, _TYPICAL_ALPHA) * error

    counts = range(LEAST_TURNS, plan.turns + 1, 2)
    possible = [n for n in counts if rounds_with(n) >= max(plan.least_rounds, so_far + 1)]
    chosen = LEAST_TURNS
    if found and possible:
        widths = {n: fmean(width(x, n, rounds_with(n)) for x in found) for n in possible}
        chosen = min(widths, key=lambda n: widths[n])
        has_interval = so_far >= plan.least_rounds
        if has_interval and widths[chosen] > fmean(width(x, chosen, so_far) for x in found):
            chosen = max(chosen, turns)  # rounds count alike, so none is better than a thin one
        # No more than settles every case by the next interim analysis.
        look = next((look for look in plan.looks if look > so_far), so_far + 1)
        enough = (n for n in counts if all(width(x, n, look) <= _wanted(x, plan) for x in found))
        chosen = min(chosen, next(enough, chosen))
    return chosen, overhead + max(chosen * per_turn, least_timed)


def _turn_seconds(sample: Sample, asked: int, plan: Plan) -> float:
    """What one more turn in the plan adds to this cell's timed steps."""
    for_long_steps = _LONG_STEPS * plan.turn_seconds
    # They come in whole pairs, and may be a long run's, so their count says little.
    if sample.steps == 1 and fmean(sample.turns) > for_long_steps:
        return for_long_steps
    return sum(sample.turns) * sample.steps / max(asked, len(sample.turns))


def _least_timed(sample: Sample, asked: int, finished: Round) -> float:
    """However few turns are asked for, a long step takes two, and a period all of its own."""
    is_periodic = len(sample.turns) > asked and not finished.traces
    return sum(sample.turns if is_periodic else sample.turns[:2]) * sample.steps


def _wanted(noise: Noise, plan: Plan) -> float:
    """Narrow enough to fit within the margin, or to leave 1 out, wherever the gap may yet lie."""
    margin, doubt = math.log1p(plan.margin), _GAP_ERRORS * noise.gap_error
    # A gap of half the margin is the hardest to decide.
    gap = min(max(margin / 2, noise.gap - doubt), noise.gap + doubt)
    return _TO_SPARE * min(max(margin - gap, gap), math.log1p(plan.precision))


def _overhead(finished: Round) -> float:
    """Without what only the first rounds have."""
    once = sum(finished.phases.get(phase, 0) for phase in ("long runs", "outputs", "allocator"))
    return max(finished.seconds - finished.timed_seconds - once, 0)
