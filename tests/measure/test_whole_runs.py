"""The rules for a full run's results, on results that a test dictates."""

import math
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from support.texts import packed
from torchmatrix.analysis.outputs.programs import Program
from torchmatrix.measure.controls import Rules
from torchmatrix.measure.whole_runs import WholeRuns
from torchmatrix.method.agreements import with_verdict
from torchmatrix.model.protocol import (
    Alteration,
    Content,
    Failure,
    Fingerprint,
    ModelCall,
    Printed,
    Results,
    Sketch,
    WrittenFile,
)
from torchmatrix.model.workload_kinds import KINDS

FALLING = [1 / math.sqrt(step) for step in range(1, 1001)]
CONTENTS = {}  # by digest
BUILDS = {
    "a": Fingerprint("2.8.0", "3.12.1", cuda="12.8", threads=8),
    "b": Fingerprint("2.13.0", "3.12.1", cuda="13.0", threads=4),
}


def program(losses=(1.0, 0.5), lines=(), logged=(), has_ended=True, **more):
    texts = (packed(f"{len(losses)}\t\t{line}\n" for line in each) for each in (lines, logged))
    curve = list(enumerate(losses, 1))
    return Program(
        Results(len(losses), curve, is_loss=True, printed=Printed(*texts), **more), has_ended
    )


def judged(base, other, *, repeat=None, nudged=None, common=None, reseeded=None, accept=()):
    def run(build, how, _steps, _seconds):
        if isinstance(repeat, Failure):
            raise repeat
        if how.other_seeds:
            return reseeded or base
        if how.has_common_draws:
            return (common or (repeat or base, other))[build == "b"]
        return (nudged if how.weight_nudge or how.output_nudge else None) or repeat or base

    case = SimpleNamespace(name="w", workload=SimpleNamespace(kind=KINDS["loop"]))
    worker = SimpleNamespace(is_running=False)
    launches = SimpleNamespace(case=case, contents=CONTENTS, run=run, worker=lambda _: worker)
    runs = WholeRuns(launches, "full run", Alteration(), (1, 1), Rules(accept, BUILDS))
    return runs.agreements({"a": base, "b": other}, "a", {})[-1]


def states(found):
    return {result.name: result.state for result in found.results if result.state != "same"}


def chaotic(seed, factor=1.0):
    """Its rounding errors grow to 5% by step 300, and the factor applies from step 600."""
    rng = random.Random(seed)
    noise = (rng.gauss(0, min(1e-7 * 1.05**step, 0.05)) for step in range(1000))
    pairs = enumerate(zip(FALLING, noise, strict=True))
    return program([x * (1 + e) * (factor if step >= 600 else 1) for step, (x, e) in pairs])


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("torch 2.8.0+cpu, numpy 1.26.4", "torch 2.13.0, numpy 2.2.6"),
        ("CUDA 12.8, 8 threads: 8", "CUDA 13.0, 8 threads: 4"),
        ("__main__:train:25 - loss 0.5", "__main__:train:31 - loss 0.5"),
        ("2026-01-01 09:59:59,123 loss 0.5", "2026-01-02 10:00:01,007 loss 0.5"),
        ("{'acc': 0.5}", "{'acc': np.float64(0.5)}"),
        ("<Foo at 0x7f00aa001230>", "<Foo at 0x7f11bb001230>"),
        ("loss 0.12", "loss 0.13"),
        ("loss 0.123456", "loss 0.123459"),
        ("loss  -0.5", "loss -0.5"),
    ],
)
def test_what_is_no_result_is_no_difference(theirs, ours):
    assert judged(program(lines=[theirs]), program(lines=[ours])).kind == "agree"


@pytest.mark.parametrize(
    ("theirs", "ours", "quoted"),
    [
        ("accuracy 0.91 in 3.1 s", "accuracy 0.85 in 3.1 s", '"accuracy 0.85…"'),
        ("[3, 1, 4]", "[3, 1, 5]", '"[3, 1, 5]"'),
        ("loss 2.31 tokens/s 1200", "loss 9.31 tokens/s 1200", '"loss 9.31…"'),
        ("accuracy on cuda: 93.5%", "accuracy on cuda: 12.0%", '"…cuda: 12.0%"'),
        ("error 4.8 minutes", "error 42.7 minutes", '"error 42.7…"'),
        ("accuracy 0.5", "accuracy 0.6", '"accuracy 0.6"'),
        ("score 0.500", "score 0.515", '"score 0.515"'),
        ("label: cat", "label: dog", '"label: dog"'),
        ("loss 0.5", "loss nan", '"loss nan"'),
        ("error 1.0e-07", "error 1.0e-02", '"error 1.0e-02"'),
        ("on cuda: 0.91", "on cuda: 0.85", '"on cuda: 0.85"'),
        ("7,0.91,12s", "7,0.85,12s", '"7,0.85…"'),
        ("12 samples", "13 samples", '"13 samples"'),
        ("1:0.25 2:0.50", "1:0.25 2:0.75", '"1:0.25 2:0.75"'),
        ("loss 0.12345 accuracy 0.91", "loss 0.12346 accuracy 0.85", '"…accuracy 0.85"'),
    ],
)
def test_a_printed_result_that_differs_is_quoted(theirs, ours, quoted):
    found = judged(program(lines=["start", theirs]), program(lines=["start", ours]))
    assert found.kind == "differs"
    assert found.reason.startswith(f'it prints {quoted} in b and "')


def test_a_number_that_moves_with_the_clock_is_incidental_and_the_one_beside_it_is_not():
    base, again = (program(lines=[f"rate {rate}, accuracy 0.90"]) for rate in (100.5, 3.4))
    found = judged(base, program(lines=["rate 7.0, accuracy 0.90"]), repeat=again)
    assert (found.kind, states(found)) == ("agree", {"printed: rate": "incidental"})
    found = judged(base, program(lines=["rate 7.0, accuracy 0.80"]), repeat=again)
    assert states(found) == {"printed: rate": "incidental", "printed: accuracy": "changed"}


@pytest.mark.parametrize(
    ("repeated", "ours", "state"),
    [(0.89, 0.85, "varies"), (0.89, 0.70, "changed"), (0.75, 0.20, "not compared")],
)
def test_a_noisy_metric_gets_a_bounded_allowance(repeated, ours, state):
    base, again, other = (program(lines=[f"accuracy {x:.3f}"]) for x in (0.9, repeated, ours))
    assert states(judged(base, other, repeat=again)) == {"printed: accuracy": state}


def test_a_control_that_parts_excuses_nothing_between_builds_that_have_not():
    base, other = (program(lines=[f"accuracy {x}"]) for x in ("0.900", "0.927"))
    parted = program([1.0, 0.6], ["accuracy 0.880"])
    assert judged(base, other, repeat=parted).kind == "differs"


def test_lines_in_another_order_or_number_have_changed():
    base = program(lines=["cat", "dog", "cat"])
    assert judged(base, program(lines=["cat", "cat", "dog"])).kind == "differs"
    assert judged(base, program(lines=["cat", "dog"])).kind == "differs"
    found = judged(base, program(lines=["cat", "dog", "cat", "done"]))
    assert (found.kind, set(states(found).values())) == ("agree", {"incidental"})


@pytest.mark.parametrize(
    ("ours", "kind"),
    [
        (["A new message", "{'loss': '0.6931', 'rate': '0.01', 'eval_f1': '0.8125'}"], "agree"),
        (["{'loss': '0.6931', 'eval_f1': '0.4125'}"], "differs"),
        (["{'loss': '0.6931'}"], "differs"),
        (["{'loss': '0.69', 'eval_f1': '0.81'}"], "agree"),
    ],
)
def test_a_library_may_reword_its_lines_and_not_change_their_metrics(ours, kind):
    base = program(logged=["Old advice", "{'loss': 0.693147, 'eval_f1': 0.8125}"])
    assert judged(base, program(logged=ours)).kind == kind


def test_accepting_one_result_waives_no_other():
    base, other = (program(lines=[f"size {x}, accuracy {y}"]) for x, y in ((10, 0.9), (12, 0.2)))
    found = judged(base, other, accept=("printed: size*",))
    assert states(found) == {"printed: size": "accepted", "printed: accuracy": "changed"}
    assert with_verdict(found, ("printed: size", "printed: acc*")).kind == "agree"
    assert with_verdict(found, ("printed: siz", "printed: [a]ccuracy")).kind == "differs"


def test_only_equal_bytes_are_identical():
    base = program(lines=["09:00:00 loss 0.5"])
    assert judged(base, base).is_identical
    later = judged(base, program(lines=["09:00:01 loss 0.5"]))
    assert (later.kind, later.is_identical) == ("agree", False)


def test_a_text_beyond_the_limit_is_not_compared():
    base = program(lines=["loss 0.5"])
    printed = Printed(replace(base.results.printed.own, is_cut=True))
    cut = Program(replace(base.results, printed=printed), has_ended=True)
    assert judged(cut, cut).is_unseen


@pytest.mark.parametrize("seed", range(20))
def test_curves_may_part_as_far_as_the_nudged_baselines_does(seed):
    base, nudged = chaotic(seed), chaotic(seed + 100)
    found = judged(base, chaotic(seed + 200), nudged=nudged)
    assert found.kind == "agree"
    assert "part from step" in found.notes[0]
    assert judged(base, chaotic(seed + 200, factor=1.5), nudged=nudged).kind == "differs"
    assert judged(base, chaotic(seed + 200)).kind == "differs"


def test_one_wrong_loss_is_placed():
    found = judged(program(FALLING), program([*FALLING[:-1], 0.5]))
    assert (found.parting.step, found.parting.cause) == (1000, "loss")
    assert found.reason == "the loss at step 1,000 is 0.5 in b and 0.031623 in a"


@pytest.mark.parametrize(
    ("theirs", "ours", "kind", "is_unseen"),
    [
        ([1, 1], [1, math.nan], "nan", False),
        ([1, 1], [1, math.inf], "nan", False),
        ([1, math.nan], [1, 1], "not comparable", True),
        ([1, math.nan], [1, math.nan], "not comparable", True),
        ([math.nan, 1], [math.nan, 1], "agree", False),
        ([math.nan, 1], [math.nan, math.nan], "nan", False),
    ],
)
def test_nan_is_the_fault_of_the_build_that_alone_has_it(theirs, ours, kind, is_unseen):
    found = judged(program(theirs), program(ours))
    assert (found.kind, found.is_unseen) == (kind, is_unseen)


def drawn(accuracy, stream, first_loss, mode="train"):
    calls = tuple(ModelCall(step, mode, first_loss, 1.0, 0.1) for step in (1, 2))
    return program([first_loss, 0.5], [f"accuracy {accuracy:.3f}"], stream=stream, calls=calls)


def test_with_common_random_numbers_a_small_fault_shows():
    base, other, right = drawn(0.90, "a", 1.0), drawn(0.92, "b", 1.1), drawn(0.88, "c", 1.2)
    assert judged(base, other, common=(right, right)).kind == "agree"
    wrong = drawn(0.88 * 1.03, "c", 1.2)
    assert judged(base, other, common=(right, wrong), reseeded=other).kind == "differs"


def test_a_fault_shows_where_the_runs_with_common_random_numbers_word_their_lines_differently():
    def on(day, accuracy, stream, first_loss):
        return program([first_loss, 0.5], [f"{day}: accuracy {accuracy:.3f}"], stream=stream)

    common = on("Mon", 0.88, "c", 1.2), on("Mon", 0.80, "c", 1.2)
    base, other = on("Sun", 0.90, "a", 1.0), on("Sun", 0.85, "b", 1.1)
    assert judged(base, other, common=common).kind == "differs"


def test_a_count_that_other_draws_multiply_is_not_taken_for_a_time():
    def scoring(count, stream, first_loss):
        return program([first_loss, 0.5], [f"{count} of 500 are right"], stream=stream)

    common = scoring(20, "c", 1.2), scoring(9, "c", 1.2)
    assert judged(scoring(1, "a", 1.0), scoring(2, "b", 1.1), common=common).kind == "differs"


def test_a_nudge_that_parts_excuses_nothing_where_common_random_numbers_give_equal_losses():
    base, other, nudged = drawn(0.90, "a", 1.0), drawn(0.92, "b", 1.1), drawn(0.89, "a", 1.05)
    common = drawn(0.88, "c", 1.2), drawn(0.88 * 1.03, "c", 1.2)
    assert judged(base, other, common=common, nudged=nudged).kind == "differs"


def test_agreement_with_common_random_numbers_excuses_no_gross_difference_without_them():
    base, right = drawn(0.90, "a", 1.0), drawn(0.89, "c", 1.2)
    assert judged(base, drawn(0.30, "b", 1.1), common=(right, right)).kind == "differs"


def test_draws_that_cannot_be_made_common_allow_only_the_spread_of_other_seeds():
    base, reseeded = drawn(0.90, "a", 1.0), drawn(0.89, "c", 1.2)
    assert judged(base, drawn(0.92, "b", 1.1), reseeded=reseeded).kind == "agree"
    assert judged(base, drawn(0.70, "b", 1.1), reseeded=reseeded).kind == "differs"
    in_eval_mode = judged(base, drawn(0.92, "b", 1.1, "eval"), reseeded=reseeded)
    assert (in_eval_mode.kind, in_eval_mode.parting.cause) == ("differs", "mode")


def test_a_baseline_that_cannot_be_run_again_leaves_it_open():
    found = judged(program(), program([1.0, 0.7]), repeat=Failure("error", "it fails"))
    assert (found.kind, found.is_unseen) == ("not comparable", True)


def saved(name="out.json", author="program", **content):
    digest = repr(content)
    CONTENTS[digest] = Content(**content)
    return program(files=(WrittenFile(name, digest, author),))


def weights(*values, dtype="float32"):
    finite = [value for value in values if math.isfinite(value)]
    shape, others = (len(values),), len(values) - len(finite)
    return {"[w]": Sketch(dtype, shape, repr(values), math.hypot(*finite), others, [*values], [])}


def of_a_library(**values):
    return saved("config.json", "library", values={f"[{key}]": x for key, x in values.items()})


def text(name, line):
    return saved(name, texts={"": packed([line])})


@pytest.mark.parametrize(
    ("base", "other", "kind"),
    [
        (saved(values={"[n]": 0.5}), saved(values={"[n]": 0.5, "[new]": 1}), "agree"),
        (saved(values={"[n]": 0.5}), saved(values={"[n]": 0.6}), "differs"),
        (saved(values={"[n]": 0.5}), saved(values={"[n]": None}), "differs"),
        (saved(values={"[n]": 0.5}), saved(), "differs"),
        (saved(values={"[n]": [1, 2, 3]}), saved(values={"[n]": [1, 2]}), "differs"),
        (saved(values={"[a]": "cat"}), saved(values={"[a]": "dog"}), "differs"),
        (saved(values={"[v]": "4.56.2"}), saved(values={"[v]": "5.0.0"}), "agree"),
        (saved("a.pt", values={"[verbose]": False}), saved("a.pt"), "agree"),
        (of_a_library(kind="x", top_k=50), of_a_library(kind="y"), "agree"),
        (of_a_library(eval_loss=0.6931471), of_a_library(), "differs"),
        (of_a_library(rate=0.1), of_a_library(rate=0.2), "differs"),
        (saved(arrays=weights(1, 2)), saved(arrays=weights(1, 2.0001)), "agree"),
        (saved(arrays=weights(1, 2)), saved(arrays=weights(1, 2.1)), "differs"),
        (saved(arrays=weights(1, 2)), saved(arrays=weights(1, math.nan)), "differs"),
        (saved(arrays=weights(1, 2)), saved(arrays=weights(1, 2, dtype="float16")), "differs"),
        (
            saved(arrays=weights(1, dtype="uint8")),
            saved(arrays=weights(9, dtype="uint8")),
            "differs",
        ),
        (saved(arrays=weights(1, 2)), saved(), "differs"),
        (saved(arrays=weights(1, 2)), saved(problem="it is cut short"), "differs"),
        (saved(problem="unknown"), saved(problem="also unknown"), "not comparable"),
        (saved(problem="unknown"), saved(problem="unknown"), "agree"),
        (text("20270101-093000/a.txt", "a"), text("20270101-093107/a.txt", "a"), "agree"),
        (text("20270101-093000/a.txt", "a"), text("20270101-093107/a.txt", "b"), "differs"),
        (text("best-0.912.txt", "a"), text("best-0.512.txt", "a"), "differs"),
        (saved(), program(), "differs"),
        (saved(author="library"), program(), "agree"),
        (program(), saved(), "agree"),
    ],
)
def test_files_are_compared_by_what_they_hold(base, other, kind):
    assert judged(base, other).kind == kind


def test_weights_of_a_chaotic_training_may_be_others_but_not_larger_or_zero():
    def trained(seed, scale=1.0):
        generator = random.Random(seed)
        return saved("m.pt", arrays=weights(*(scale * generator.gauss(0, 1) for _ in range(500))))

    kinds = [judged(trained(1), trained(3, x), nudged=trained(2)).kind for x in (1, 4, 0)]
    assert kinds == ["agree", "differs", "differs"]
