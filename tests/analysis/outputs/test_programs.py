"""The rules for a full run's results, on results that a test dictates."""

import math
import random

import pytest

from torchmatrix.analysis.outputs.differences import Program
from torchmatrix.analysis.outputs.programs import judge_programs
from torchmatrix.model.masking import mask_secrets
from torchmatrix.model.protocol import Results, SavedFile, Sketch

FALLING = [1 / math.sqrt(step) for step in range(1, 1001)]


def program(losses=(1.0, 0.5), lines=(), has_ended=True, **more):
    curve, printed = list(enumerate(losses, 1)), [(len(losses), line) for line in lines]
    return Program(Results(len(losses), curve, is_loss=True, printed=printed, **more), has_ended)


def judged(base, other, *, repeat=None, nudged=None, reseeded=None):
    def control(how):
        if how.is_reseeded:
            return reseeded or base
        return (nudged if how.weight_nudge or how.output_nudge else repeat) or base

    found = judge_programs("w", {"a": base, "b": other}, "a", {}, control, mask_secrets)
    return found[-1]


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
        ("saved to /tmp/a1/best.pt", "saved to /var/b22/best.pt"),
        ("took 950 ms, 12.5 it/s, 412 MB", "took 1.2 s, 9.1 it/s, 1.1 GB"),
        ("2026-01-01 09:59:59,123 loss 0.5", "2026-01-02 10:00:01,007 loss 0.5"),
        ("{'acc': 0.5}", "{'acc': np.float64(0.5)}"),
        ("<Foo at 0x7f00aa00>", "<Foo at 0x7f11bb00>"),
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


def test_a_number_that_varies_in_the_baseline_is_free_and_the_one_beside_it_is_not():
    base, again = (program(lines=[f"rate {rate}, accuracy 0.90"]) for rate in (100, 101))
    assert judged(base, program(lines=["rate 7, accuracy 0.90"]), repeat=again).kind == "agree"
    assert judged(base, program(lines=["rate 7, accuracy 0.80"]), repeat=again).kind == "differs"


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


def test_other_draws_are_no_fault_unless_the_results_do_not_depend_on_them():
    base, other = program([1.0, 0.5], stream="a"), program([1.1, 0.4], stream="b")
    found = judged(base, other, reseeded=program([0.9, 0.6]))
    assert (found.kind, found.is_unseen) == ("not comparable", False)
    assert judged(base, other).kind == "differs"


def test_a_baseline_that_cannot_be_run_again_leaves_it_open():
    programs = {"a": program(), "b": program([1.0, 0.7])}
    [found] = judge_programs("w", programs, "a", {}, lambda _: None, str)
    assert (found.kind, found.is_unseen) == ("not comparable", True)


def saved(name="out.json", is_named=True, **content):
    return program(files=(SavedFile(name, is_named, **content),))


def weights(*values, dtype="float32"):
    return {"[w]": Sketch(dtype, (len(values),), list(values))}


@pytest.mark.parametrize(
    ("base", "other", "kind"),
    [
        (saved(values={"[n]": 0.5}), saved(values={"[n]": 0.5, "[new]": 1}), "agree"),
        (saved(values={"[n]": 0.5}), saved(values={"[n]": 0.6}), "differs"),
        (saved(values={"[a]": "cat"}), saved(values={"[a]": "dog"}), "differs"),
        (saved(values={"[v]": "4.56.2"}), saved(values={"[v]": "5.0.0"}), "agree"),
        (saved("c", False, values={"[a]": "x"}), saved("c", False, values={"[a]": "y"}), "agree"),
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
        (saved("run-101.txt", text="a"), saved("run-207.txt", text="a"), "agree"),
        (saved(), program(), "differs"),
        (saved(is_named=False), program(), "agree"),
    ],
)
def test_files_are_compared_by_what_they_hold(base, other, kind):
    assert judged(base, other).kind == kind
