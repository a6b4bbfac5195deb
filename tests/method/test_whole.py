"""Whether the steps that rounds time are like the whole."""

import random

import pytest

from support.runs import turns_of
from torchmatrix.method.turns import SteadyState
from torchmatrix.method.whole import Span, span_of
from torchmatrix.model.run import Fork, Sample


def span(steps, extra, tails=(None, None), seed=0, luck=1.0, elsewhere=(0.03, 0.03)):
    """`extra(step)` is the time that b adds to a step of 30 ms. The first 100 are planned."""
    rng, samples = random.Random(seed), []
    for build, tail in zip("ab", tails, strict=True):
        times = [0.03 * rng.lognormvariate(0, 0.1) for _ in range(steps)]
        if build == "b":
            times = [luck * each + extra(step) for step, each in enumerate(times, 2)]
        turns, life = turns_of(times), None if tail is None else steps + 1
        samples.append(Sample(build, "c", turns[:100], 1, later=turns[100:], tail=tail, life=life))
    return span_of(Fork(tuple(samples)), SteadyState(), elsewhere, reach=15)


@pytest.mark.parametrize("seed", range(20))
def test_noise_and_the_luck_of_a_process_leave_the_rounds_as_they_are(seed):
    assert span(1000, lambda _: 0, seed=seed, luck=1.4) is None


def test_a_bad_start_that_no_other_round_has_had_is_luck_too():
    assert span(400, lambda step: 0.015 * (step <= 100)) is None
    assert span(400, lambda step: 0.015 * (step <= 100), elsewhere=(0.03, 0.045)) == Span(1, 400)


def test_a_slow_ending_or_slower_later_steps_need_whole_runs():
    whole = Span(1, 1000, is_to_the_end=True)
    assert span(1000, lambda _: 0, tails=(0.1, 9)) == whole
    assert span(1000, lambda step: 0.02 * (step > 600), tails=(0, 0)) == whole


def test_one_epoch_stands_for_several_and_a_broken_one_is_left_out():
    assert span(1000, lambda step: 9 * (step % 300 == 0)) == Span(1, 299)
    assert span(550, lambda step: 9 * (step == 300)) == Span(1, 299)


def test_what_happens_once_is_no_epoch():
    assert span(1000, lambda step: 9 * (step == 200)) == Span(1, 1000)
