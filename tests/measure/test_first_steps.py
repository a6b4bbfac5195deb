"""The rules of the output check, on arrays that a test dictates."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from torchmatrix.analysis.outputs.checked_runs import CheckedRun
from torchmatrix.measure.first_steps import Rerun, agreements
from torchmatrix.model.protocol import CheckedStep, Leaf, piece_size
from torchmatrix.model.workload_kinds import FUNCTION

CASE = SimpleNamespace(name="w", workload=SimpleNamespace(kind=FUNCTION))
RAMP = np.linspace(1, 2, 1000)


def leaf(values, role="output", dtype="float32", name=None, **fields):
    """Each digest is the piece's own data."""
    array = np.asarray(values, dtype)
    flat, size = array.reshape(-1), piece_size(array.shape)
    pieces = tuple(flat[at : at + size].tobytes().hex() for at in range(0, array.size, size))
    fields = {"nans": int(np.isnan(array).sum()), **fields}
    if role != "output":
        fields.setdefault("norm", float(np.linalg.norm(flat)))
    if not array.shape:
        fields["value"] = float(array)
    return Leaf(name or role, role, dtype, dtype, array.shape, pieces, **fields)


def take(*steps, precisions=(), **fields):
    """A step is its output's values, or a tuple of leaves."""
    leaves = [step if isinstance(step, tuple) else (leaf(step),) for step in steps]
    settings = frozenset(("dtype", name) for name in precisions)
    checked = tuple(CheckedStep(each, **fields) for each in leaves)
    return CheckedRun(checked, frozenset(precisions), settings)


def from_setup(x, **fields):
    return take([1, x], inputs={"x": (x,)}, **fields)


def changed(values, at, to):
    values = np.array(values)
    values[at] = to
    return values


RIGHT, WRONG = take([1, 2]), take([1, 2.2])


def judged(
    base, other, *, again=None, nudged=None, common=None, reseeded=None, references=(None, None)
):
    takes = {"base": base, "other": other}

    def rerun(build, how, _keys):
        if how.in_float64:
            return references[build == "other"]
        if how.alteration.other_seeds:
            return reseeded
        if how.alteration.has_common_draws and common:
            return common[build == "other"]
        if how.nudge:
            return nudged or takes[build]
        return again if again and how == Rerun() and build == "other" else takes[build]

    return {each.build: each for each in agreements(CASE, takes, "base", rerun, bytes.fromhex)}


def kinds(*takes, **reruns):
    return {build: found.kind for build, found in judged(*takes, **reruns).items()}


@pytest.mark.parametrize(
    ("base", "other", "kind"),
    [
        (RIGHT, take([1, 2.00001]), "agree"),
        (take([0, -math.inf]), take([0, -math.inf]), "agree"),
        (take([1, math.nan]), take([1.00001, math.nan]), "agree"),
        (RIGHT, WRONG, "differs"),
        (RIGHT, take([1, math.inf]), "differs"),
        (take([1, math.inf]), take([1, -math.inf]), "differs"),
        (take([1, math.nan]), take([math.nan, 1]), "differs"),
        (RIGHT, take([1, 2, 3]), "differs"),
        (RIGHT, take((leaf([1, 2], dtype="float64"),)), "differs"),
        (RIGHT, take(()), "differs"),
        (take([1, 2], [1, 2]), take([1, 2], [1, 3]), "differs"),
        (take([-1e9, 1, 2]), take([-1e9, 1, 2.2]), "differs"),
        (take((leaf(10**6, dtype="int64"),)), take((leaf(10**6 + 1, dtype="int64"),)), "differs"),
        (RIGHT, take([1, math.nan]), "nan"),
        (take([1, 2], stream="a"), take([1, math.nan], stream="b"), "nan"),
        (take([1, 2], stream="a"), take([1, 2], stream="a"), "agree"),
        (take([1, 2], stream="a"), take([1, 5], stream="a"), "differs"),
        (take([1, 2], stream="a"), take([1, 5], stream="b"), "differs"),
        (from_setup(1.0), from_setup(2.0), "differs"),
        (take(()), take(()), "not comparable"),
    ],
)
def test_outputs_are_judged_against_the_baseline(base, other, kind):
    assert kinds(base, other) == {"other": kind}


def test_with_common_random_numbers_outputs_are_compared_as_closely_as_any():
    base, other = from_setup(2.0, stream="a"), from_setup(2.5, stream="b")
    right, wrong = from_setup(3.0, stream="c"), from_setup(3.09, stream="c")
    assert kinds(base, other, common=(right, right)) == {"other": "agree"}
    assert kinds(base, other, common=(right, wrong), reseeded=other) == {"other": "differs"}


def test_draws_that_cannot_be_made_common_allow_only_the_spread_of_other_seeds():
    base, other = from_setup(2.0, stream="a"), from_setup(2.5, stream="b")
    assert kinds(base, other, reseeded=from_setup(1.8)) == {"other": "agree"}
    assert kinds(base, other, reseeded=from_setup(2.01)) == {"other": "differs"}
    zeros = take([0, 0], inputs={"x": (0.0,)}, stream="b")
    assert kinds(base, zeros, reseeded=from_setup(0.5)) == {"other": "not comparable"}


def test_one_value_in_the_last_piece_of_millions_is_found_and_placed():
    values = np.ones((3000, 1000))
    found = judged(take(values), take(changed(values, (2999, 7), 3)))["other"]
    assert found.reason == (
        "output differs in 1 of 3,000,000 values; the worst, at [2999, 7], is 3 in other and 1 in "
        "base; the argmax changed in 1 of 3,000 rows"
    )


def test_bit_identical_is_told_from_close():
    assert judged(RIGHT, RIGHT)["other"].figures.identical
    figures = judged(RIGHT, take([1, 2.00001]))["other"].figures
    assert (figures.identical, figures.differing, figures.values) == (False, 1, 2)


def test_tiny_values_that_are_wholly_wrong_are_a_note():
    found = judged(take([*RAMP, *[0] * 500]), take([*RAMP, *[-1e-8] * 500]))["other"]
    assert found.kind == "agree"
    assert found.notes[0].startswith("500 of 1,500 values of output are wholly different, but tiny")


def test_changed_strides_are_a_note():
    base, other = (take((leaf(np.ones((2, 3)), strides=each),)) for each in ((3, 1), (1, 2)))
    found = judged(base, other)["other"]
    assert found.kind == "agree"
    assert "the strides of output are (1, 2) in other and (3, 1) in base" in found.notes[0]


def test_what_cannot_be_read_is_named_and_never_called_equal():
    partly = take([1, 2], unread=("output[1] (Lock)",))
    found = judged(partly, partly)["other"]
    assert found.kind == "not comparable"
    assert (found.reason, found.is_unseen) == ("output[1] (Lock) cannot be read", True)


def test_a_step_that_does_not_repeat_itself_is_not_blamed():
    assert kinds(RIGHT, WRONG, again=take([1, 3])) == {"other": "not comparable"}


def test_tolerance_follows_the_lowest_precision_in_use():
    assert kinds(RIGHT, take([1, 2.02])) == {"other": "differs"}
    assert kinds(RIGHT, take([1, 2.02], precisions=["tf32"], ran_tf32=True)) == {"other": "agree"}


def test_tf32_that_is_allowed_and_does_not_run_excuses_nothing():
    assert kinds(RIGHT, take([1, 2.02], precisions=["tf32"])) == {"other": "differs"}


def test_a_lossy_build_gets_its_error_and_still_cannot_be_anything():
    found = judged(take(RAMP), take(RAMP * 1.02, precisions=["bfloat16"]))["other"]
    assert (found.kind, found.error) == ("agree", pytest.approx(0.02, rel=0.05))
    assert "other computes in bfloat16 and base in float32" in found.notes[0]
    assert kinds(take(RAMP), take(RAMP * 2, precisions=["bfloat16"])) == {"other": "differs"}


def test_a_float64_reference_says_which_side_is_off():
    assert kinds(RIGHT, WRONG, references=(RIGHT, RIGHT)) == {"other": "wrong"}
    assert kinds(WRONG, RIGHT, references=(RIGHT, RIGHT)) == {"base": "wrong", "other": "agree"}


def test_references_that_disagree_settle_nothing():
    assert kinds(RIGHT, WRONG, references=(RIGHT, WRONG)) == {"other": "differs"}


def test_nan_in_the_baseline_is_held_against_the_baseline():
    assert kinds(take([1, math.nan]), RIGHT) == {"base": "nan", "other": "not comparable"}


def test_a_few_gradient_values_are_counted_and_all_of_them_are_a_difference():
    def with_gradient(values, output=RAMP):
        return take((leaf(output), leaf(values, "gradient")))

    few = changed(RAMP, slice(3), 0)
    found = judged(with_gradient(RAMP), with_gradient(few, RAMP * 1.000001))["other"]
    assert (found.kind, found.figures.gradients_off) == ("agree", 3)
    # After a bit-identical forward pass no ReLU has flipped, whatever a nudge would do.
    tied = with_gradient(few)
    assert kinds(with_gradient(RAMP), tied, nudged=tied) == {"other": "differs"}
    assert kinds(with_gradient(RAMP), with_gradient(RAMP * 1.05)) == {"other": "differs"}


def training(last_loss):
    return take((leaf(3.0),), (leaf(2.0),), (leaf(last_loss), leaf(RAMP, "weight")))


def test_rounding_that_grows_in_training_is_told_from_a_real_difference():
    found = judged(training(1.0), training(1.01), nudged=training(0.99))["other"]
    assert found.kind == "agree"
    assert [(x.name, x.state) for x in found.results] == [("returned: output", "varies")]
    assert found.figures.losses == pytest.approx((3, 2, 1.01))
    assert kinds(training(1.0), training(1.01), nudged=training(1.00001)) == {"other": "differs"}
