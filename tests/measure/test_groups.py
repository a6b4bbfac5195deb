from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.runs import empty_run, sample
from torchmatrix.measure.groups import MemoryBudget
from torchmatrix.method.times import Times
from torchmatrix.model.run import Round


@given(st.integers(2, 30), st.integers(0, 40))
def test_each_build_is_in_one_group_that_fits_and_has_the_baseline(count, memory):
    groups = MemoryBudget(memory, need=1).groups(range(count), [0])
    assert all(0 in group and len(group) <= max(memory, 2) for group in groups)
    assert sorted(build for group in groups for build in group[1:]) == list(range(1, count))
    assert (len(groups) == 1) == (count <= max(memory, 2))


def test_a_machine_that_slows_between_groups_changes_no_ratio():
    times = [("base", 1, 0), ("a", 2, 0), ("base", 10, 1), ("b", 5, 1)]
    samples = tuple(sample(build, "case", [time], group=n, fork=n) for build, time, n in times)
    found = Times(replace(empty_run(["base", "a", "b"]), rounds=(Round(1, 1, samples),)))
    pairs = ("a", "base"), ("b", "base"), ("b", "a")
    ratios = [found.ratios((build, "case"), (other, "case"))[1] for build, other in pairs]
    assert ratios == pytest.approx([-0.693, 0.693, 1.386], abs=1e-3)
