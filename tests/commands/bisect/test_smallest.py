from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.commands.bisect.smallest import smallest


@given(st.sets(st.integers(0, 39), min_size=1, max_size=3), st.integers(0, 5))
def test_it_finds_just_the_changes_that_are_needed_together(culprits, suspects):
    trials = set()

    def side_of(some):
        trials.add(frozenset(some))
        return "changed" if culprits <= set(some) else "unchanged"

    found = smallest(range(40), suspects, side_of)
    assert (set(found.changes), found.is_exact) == (culprits, True)
    assert len(trials) <= 8 * len(culprits)


def test_changes_that_cannot_be_tried_apart_are_given_together():
    def side_of(some):
        return "skipped" if (3 in some) != (4 in some) else "changed" if 4 in some else "unchanged"

    found = smallest(range(8), 0, side_of)
    assert (found.changes, found.is_exact) == ([3, 4], False)
