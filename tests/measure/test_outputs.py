import math

import numpy as np
import pytest

from torchmatrix.measure.outputs import Outputs, Tensor, agreements
from torchmatrix.model.case import Case, Workload


def outputs(*values, dtype="float32", name="output", **flags):
    array = np.array(values, dtype=float)
    return Outputs({name: Tensor(dtype, array.shape, bool(np.isnan(array).any()), array)}, **flags)


RIGHT, WRONG = outputs(1, 2), outputs(1, 2.2)


def judged(base, other, again=None, references=(None, None), **options):
    takes = {
        "first": {"base": base, "other": other},
        "again": {"base": base, "other": again or other},
        "float64": dict(zip(("base", "other"), references, strict=True)),
    }
    case = Case(Workload("w"), {}, {"device": "cpu", **options})
    found = agreements(case, ["base", "other"], "base", lambda build, take: takes[take][build])
    return {each.build: each.kind for each in found}


@pytest.mark.parametrize(
    ("base", "other", "kind"),
    [
        (RIGHT, outputs(1, 2.00001), "agree"),
        (outputs(0, -math.inf), outputs(0, -math.inf), "agree"),
        (RIGHT, WRONG, "differs"),
        (RIGHT, outputs(1, math.inf), "differs"),
        (RIGHT, outputs(1, 2, 3), "differs"),
        (RIGHT, Outputs({}), "differs"),
        (outputs(10**6, dtype="int64"), outputs(10**6 + 1, dtype="int64"), "differs"),
        (RIGHT, outputs(1, math.nan), "nan"),
        (RIGHT, outputs(1, math.nan, random=True), "nan"),
        (RIGHT, outputs(1, 5, random=True), "not comparable"),
        (outputs(1, 2, inputs=1), outputs(1, 5, inputs=2), "not comparable"),
        (Outputs({}), Outputs({}), "not comparable"),
        (RIGHT, None, "not comparable"),
    ],
)
def test_outputs_are_judged_against_the_baseline(base, other, kind):
    assert judged(base, other) == {"other": kind}


def test_a_step_that_does_not_repeat_itself_is_not_blamed():
    assert judged(RIGHT, WRONG, again=outputs(1, 3)) == {"other": "not comparable"}


def test_tolerance_follows_the_lowest_precision_in_use():
    assert judged(RIGHT, outputs(1, 2.02)) == {"other": "differs"}
    assert judged(RIGHT, outputs(1, 2.02), autocast="bfloat16") == {"other": "agree"}


def test_a_float64_reference_says_which_side_is_off():
    assert judged(RIGHT, WRONG, references=(RIGHT, RIGHT)) == {"other": "wrong"}
    assert judged(WRONG, RIGHT, references=(RIGHT, RIGHT)) == {"base": "wrong", "other": "agree"}


def test_references_that_disagree_settle_nothing():
    assert judged(RIGHT, WRONG, references=(RIGHT, WRONG)) == {"other": "differs"}


def test_nan_in_the_baseline_is_held_against_the_baseline():
    assert judged(outputs(1, math.nan), RIGHT) == {"base": "nan", "other": "not comparable"}


def test_tf32s_tolerance_applies_only_where_it_is_on():
    assert judged(RIGHT, outputs(1, 2.01), device="cuda") == {"other": "differs"}
    with_tf32 = outputs(1, 2.01, precisions=("tf32",))
    assert judged(RIGHT, with_tf32, device="cuda") == {"other": "agree"}
