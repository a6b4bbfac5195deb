import math
import random
from dataclasses import replace

import pytest
from scipy import stats

from support.runs import empty_run, simulated, with_first_round, with_round
from torchmatrix.analysis.advice import advice
from torchmatrix.analysis.questions import open_cases
from torchmatrix.analysis.verdicts import analyse
from torchmatrix.method.estimate import estimate
from torchmatrix.method.parameters import LOOKS
from torchmatrix.method.stopping import spent
from torchmatrix.model.run import Agreement, Gate, Outcome

CLOSING_ERROR = 0.05 * 0.85 * 0.3 * 0.8  # for speed, at the end, before a resume


def verdicts(run):
    return {found.build: found.verdict for found in analyse(run).comparisons}


def test_each_verdict_follows_from_its_interval():
    run = simulated({"base": 1, "twin": 1, "near": 0.99, "quick": 0.5, "slow": 1.3}, noise=0.002)
    assert verdicts(run) == {"twin": "same", "near": "same", "quick": "faster", "slow": "slower"}
    assert analyse(run).standings[0].winner == "quick"


def test_the_interval_is_a_t_interval_over_rounds_at_its_share_of_the_error():
    times = iter([1.0, 1.1, 1.0, 1.3, 1.0, 1.2, 1.0, 1.15, 1.0, 1.25])
    run = replace(empty_run(["base", "other"]), ended="budget")
    for _ in range(5):
        run = with_round(run, lambda *_: next(times))
    [found] = analyse(run).comparisons
    # The speedup is that of total times, and its error is by the delta method.
    logs = [-math.log(1.2) + 1 - time / 1.2 for time in (1.1, 1.3, 1.2, 1.15, 1.25)]
    expected = stats.ttest_1samp(logs, 0).confidence_interval(1 - CLOSING_ERROR)
    assert (found.low, found.high) == pytest.approx([math.exp(end) for end in expected])
    [again] = analyse(replace(run, resumed=1)).comparisons
    assert again.low < found.low < found.high < again.high


def test_one_slow_round_lengthens_the_interval_on_its_side_alone():
    run = replace(empty_run(["base", "moody"]), ended="budget")
    for number in range(20):
        run = with_round(run, lambda build, _, n=number: 1.5 if (build, n) == ("moody", 7) else 1)
    [found] = analyse(run).comparisons
    logs = [-math.log(1.025) + 1 - time / 1.025 for time in [1.5] + [1] * 19]
    low, high = stats.ttest_1samp(logs, 0).confidence_interval(1 - CLOSING_ERROR)
    assert found.high == pytest.approx(math.exp(high))
    assert found.low < math.exp(1.3 * low)


def test_before_the_first_look_everything_is_unsure():
    [found] = analyse(simulated({"base": 1, "quick": 0.1}, rounds=3)).comparisons
    assert (found.verdict, found.low, found.more_rounds) == ("unsure", None, 1)


def test_unsure_says_how_many_more_rounds_would_settle_it():
    [found] = analyse(simulated({"base": 1, "twin": 1}, noise=0.08, rounds=8)).comparisons
    assert found.verdict == "unsure"
    assert 5 < found.more_rounds < 300


@pytest.mark.parametrize("gap", [0, 0.01, 0.025, 0.04])
def test_a_run_that_is_resumed_for_its_most_rounds_is_decided_wherever_the_gap_lies(gap):
    def extended(run, count, gap):
        for number in range(count):
            time = math.exp((0.025 if number % 2 else -0.025) - gap)
            run = with_round(run, lambda build, _, time=time: time if build == "other" else 1)
        return run

    run = extended(replace(empty_run(["base", "other"]), ended="budget"), 8, 0.025)
    [found] = analyse(run).comparisons
    assert found.verdict == "unsure"
    assert found.more_rounds <= found.most_rounds < 40
    resumed = extended(replace(run, resumed=1), found.most_rounds, gap)
    assert verdicts(resumed)["other"] != "unsure"


@pytest.mark.parametrize(("time", "verdict"), [(1, "same"), (1.2, "slower"), (3, "slower")])
def test_a_run_stops_as_soon_as_its_question_is_answered(time, verdict):
    run = simulated({"base": 1, "other": time}, noise=0.002, rounds=100)
    assert (len(run.rounds), verdicts(run)) == (4, {"other": verdict})


def test_a_decided_case_retires_and_a_noisy_one_goes_on():
    run, rng = (
        empty_run(["base", "other"], ["calm", "noisy"], question="cells", confirms=False),
        random.Random(0),
    )
    for _ in range(4):
        assert open_cases(run) == ["calm", "noisy"]
        run = with_round(run, lambda _, case: 1 + rng.random() * (case == "noisy"))
    assert open_cases(run) == ["noisy"]


def test_no_winner_is_named_unless_it_beats_the_runner_up():
    [standing] = analyse(simulated({"base": 1, "a": 0.5, "b": 0.5}, noise=0.003)).standings
    assert (standing.winner, standing.lead.verdict) == (None, "same")


def test_a_build_with_wrong_outputs_is_never_the_winner():
    run = simulated({"base": 1, "cheat": 0.2, "honest": 0.5})
    [standing] = analyse(
        with_first_round(run, agreements=(Agreement("cheat", "case", "nan"),))
    ).standings
    assert (standing.winner, standing.disqualified) == ("honest", ("cheat",))


def test_a_late_failure_takes_away_the_cell_and_a_failed_baseline_is_not_replaced():
    run = simulated({"base": 1, "a": 0.5, "b": 0.7})
    late = replace(run.rounds[-1], outcomes=(Outcome("base", "case", "crashed", "gone"),))
    analysis = analyse(replace(run, rounds=(*run.rounds[:-1], late)))
    assert analysis.comparisons == ()
    assert analysis.standings[0].winner is None


def test_cases_that_share_their_luck_do_not_narrow_the_overall_interval():
    ratios = {number: random.Random(number).gauss(0, 1) for number in range(8)}
    alone, shared = estimate(ratios), estimate(*[ratios] * 4)
    assert (shared.error, shared.freedom) == pytest.approx((alone.error, 7))


def test_two_speeds_between_rounds_are_flagged():
    run = empty_run(["base", "moody"])
    for number in range(8):
        run = with_round(run, lambda build, _, n=number: 2 if build == "moody" and n % 2 else 1)
    assert [cell.timing.two_modes for cell in analyse(run).cells] == [False, True]


def test_a_machine_that_changes_speed_under_every_build_is_no_mode_of_theirs():
    run = empty_run(["a", "b"])
    for number in range(8):
        run = with_round(run, lambda *_, n=number: 1 + n % 2)
    assert not any(cell.timing.two_modes for cell in analyse(run).cells)


def test_the_looks_and_all_the_closing_analyses_spend_no_more_than_the_error():
    run = replace(simulated({"base": 1, "slow": 1}, rounds=5), ended="budget")
    looks = (spent(replace(run, ended="settled"), 1, look).now for look in LOOKS)
    closings = (spent(replace(run, resumed=count), 1, 5).now for count in range(1000))
    assert 0.999 < sum(looks) + sum(closings) <= 1


def alternating(rounds, time=1.0, sd=0.02, cases=("case",), **plan):
    run = empty_run(["base", "other"], cases, **plan)
    # A command has no course to watch, so no round is owed for that.
    run = replace(run, cases=tuple(replace(case, kind="command") for case in run.cases))
    for number in range(rounds):
        own = time * math.exp(sd * (-1) ** number)
        run = with_round(run, lambda build, _, own=own: own if build == "other" else 1)
    return run


def test_an_interrupted_runs_interval_narrows_with_every_round():
    runs = (replace(alternating(count), ended="interrupted") for count in range(4, 34))
    widths = [(found := analyse(run).comparisons[0]).high / found.low for run in runs]
    assert widths == sorted(widths, reverse=True)


@pytest.mark.parametrize("sd", [0.01, 0.03])
def test_a_gap_within_the_margin_is_never_a_reason_to_avoid_a_build(sd):
    run = replace(alternating(16, 1.03, sd), ended="budget")
    assert verdicts(run) == {"other": "same" if sd < 0.02 else "slower"}
    [found] = advice(run, analyse(run))
    assert (found.use[0], found.avoid, found.more_time) == ("base", (), None)


def test_a_choice_that_loses_little_ends_the_run_and_advises_no_more():
    assert open_cases(alternating(32, 1.02, 0.05)) == ["case"], "A lone case gets its verdict."
    run = alternating(32, 1.02, 0.05, cases=("case", "second"))
    assert verdicts(run) == {"other": "unsure"}
    assert open_cases(run) == []
    [found] = advice(run, analyse(run))
    assert (found.use, found.more_time) == (("base",), None)
    assert found.most_lost < 0.05


def test_a_build_that_its_outputs_rule_out_still_gets_a_verdict_on_speed():
    def ruled_out(run):
        return with_first_round(run, agreements=(Agreement("other", "case", "nan"),))

    assert open_cases(ruled_out(alternating(4, 1.5, 0.3))) == ["case"]
    assert open_cases(ruled_out(alternating(8, 3, 0.1))) == []


def test_a_precision_that_was_asked_for_goes_on_beyond_a_clear_choice():
    assert open_cases(alternating(8, 3, 0.1)) == []
    assert open_cases(alternating(8, 3, 0.1, precision=0.05)) == ["case"]


@pytest.mark.parametrize(("time", "is_open"), [(1.03, False), (1.12, True), (1.2, False)])
def test_the_gate_goes_on_until_the_side_of_its_threshold_is_known(time, is_open):
    assert bool(open_cases(alternating(32, time, 0.05, question="gate", gate=Gate()))) == is_open


def test_a_run_gives_up_where_no_run_is_long_enough_and_says_what_it_resolves():
    run = alternating(18, 1 / math.cosh(0.4), sd=0.4)  # equal total times
    assert open_cases(run) == []
    [found] = advice(run, analyse(run))
    assert found.more_time.resolution > 0.05
    assert open_cases(replace(run, resumed=1)) == ["case"]


@pytest.mark.parametrize("builds", [2, 3, 6])
def test_a_lone_cases_intervals_are_its_overall_ones_and_share_the_error_once(builds):
    run = simulated(dict.fromkeys("abcdef"[:builds], 1), rounds=6, precision=1e-9)
    analysis = analyse(replace(run, ended="budget"))
    cell, overall = analysis.comparisons[0], analysis.standings[0].overall[0]
    assert (cell.low, cell.high) == (overall.low, overall.high)
    # Skew lengthens one side, so the other is the plain t-interval.
    reach = math.log(min(cell.high / cell.speedup, cell.speedup / cell.low))
    t = reach / (cell.noise / math.sqrt(6))
    assert 2 * stats.t.sf(t, 5) == pytest.approx(CLOSING_ERROR / math.comb(builds, 2))
