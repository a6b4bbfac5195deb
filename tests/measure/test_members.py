"""The replies of a case's processes, as one."""

from torchmatrix.measure.members import as_one
from torchmatrix.model.protocol import (
    STARTER,
    Operator,
    Printed,
    Profiled,
    Replies,
    Results,
    Text,
    Timed,
)


def timed(*nanoseconds):
    return Timed(list(nanoseconds), faults=1, waited=0, peak_memory=100, peak_gpu_memory=None)


def test_a_step_ends_with_its_slowest_rank_and_no_lead_is_counted_twice():
    found = as_one(Replies("rank", {0: timed(10, 30, 10), 1: timed(30, 10, 20)}))
    assert (found.nanoseconds, found.ranks, found.peak_memory) == ([30, 10, 20], 2, 200)


def test_replicas_keep_their_own_latencies():
    found = as_one(Replies("replica", {0: timed(99, 10), 1: timed(99, 30)}))
    assert (found.nanoseconds, found.latencies, found.replicas) == ([99, 20], [10, 30], 2)


def test_the_ranks_curves_alternate_and_the_starter_has_read_what_all_have_printed():
    ranks = {n: Results(2, [(1, n), (2, 10 + n)]) for n in (0, 1)}
    printed = Printed(Text("all"))
    found = as_one(Replies("rank", {STARTER: Results(0, printed=printed), **ranks}))
    assert [value for _, value in found.curve] == [0, 1, 10, 11]
    assert (found.curve_ranks, found.printed) == ([0, 1, 0, 1], printed)


def test_the_profile_is_that_of_the_rank_that_the_others_wait_for():
    def profiled(waiting):
        return Profiled(
            1, (Operator("gloo:all_reduce", "", "", waiting),), communication=(waiting,)
        )

    found = as_one(Replies("rank", {0: profiled(0.8), 1: profiled(0.1)}))
    assert (found.communication, found.operators[0].seconds) == ((0.8, 0.1), 0.1)
