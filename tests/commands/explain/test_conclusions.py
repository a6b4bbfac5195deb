import math
import random
from dataclasses import replace

import pytest

from support.runs import empty_run, simulated, with_round
from torchmatrix.analysis.verdicts import analyse
from torchmatrix.commands.explain.experiments import Experiment, evaluate
from torchmatrix.commands.explain.factors import Factor, Side, factors
from torchmatrix.commands.explain.page import explanation
from torchmatrix.model.case import Case, Workload
from torchmatrix.model.protocol import Fingerprint, Operator
from torchmatrix.model.run import BuildRecord, Profile
from torchmatrix.model.variation import Variation
from torchmatrix.report.markdown import markdown

CASE = Case(Workload("w"), {}, {"device": "cpu"})
FOUND = Fingerprint("2.8.0", "3.12.1", blas="mkl", onednn="3.7", openmp=("gnu",), config="x")


def profile(build, mm, rest=1.0):
    operators = (
        Operator("aten::matmul", "8×8", "aten::mm", mm),
        Operator("aten::add", "", "aten::add", rest),
    )
    return Profile(build, "case", mm + rest, operators, (), 0, 0, 2, True, False, 0)


def explained(*experiments, mm=3.0, rest=1.0):
    run = simulated({"a": 1, "b": 2}, noise=0)
    a, b = (
        replace(r, fingerprint=replace(FOUND, blas=x))
        for r, x in zip(run.builds, ("mkl", "openblas"), strict=True)
    )
    run = replace(run, builds=(a, b), profiles=(profile("a", 1), profile("b", mm, rest)))
    analysis = analyse(run)
    return explanation(run, analysis, analysis.comparisons[0], experiments)[-1], markdown(
        run, analysis
    )


THREADS = Factor("the thread count", "1 against 2", Variation(options={"threads": 2}))


def test_an_operator_that_no_setting_explains_is_located_and_not_confirmed():
    conclusion, report = explained(Experiment(THREADS, 0.01, -0.1, 0.1), mm=2.88, rest=1.12)
    where = "94% of the gap is in aten::mm, which runs in OpenBLAS in b and MKL in a"
    assert where in conclusion and where in report
    assert (
        "Ruled out, since making it equal does not close the gap: the thread count." in conclusion
    )
    assert "BLAS openblas against mkl" in report and "torchmatrix explain a b" in report


@pytest.mark.parametrize(
    ("mm", "said"),
    [(3.1, "all of the gap is in aten::mm"), (2.4, "the profiler finds no operator")],
    ids=["far slower", "within the noise"],
)
def test_an_operator_that_stands_out_is_named_where_the_profiles_totals_hide_the_gap(mm, said):
    run = simulated({"a": 1, "b": 1.07}, noise=0)
    run = replace(run, profiles=(profile("a", 2, rest=8), profile("b", mm, rest=10 - mm)))
    assert said in markdown(run, analyse(run))


def test_a_confirmed_cause_is_named_without_the_libraries():
    conclusion, _ = explained(Experiment(THREADS, 0.97, 0.9, 1.04), Experiment(Factor("oneDNN")))
    assert "The cause is the thread count (1 against 2)" in conclusion
    assert "MKL" not in conclusion and "oneDNN" not in conclusion


def test_a_wide_interval_neither_names_a_cause_nor_rules_it_out():
    conclusion, _ = explained(Experiment(THREADS, 0.6, -0.2, 1.4), mm=2.0, rest=2.0)
    assert "to rule out the thread count." in conclusion and "Ruled out" not in conclusion


@pytest.mark.parametrize(
    ("found", "state", "name"),
    [
        ({}, {}, None),
        ({}, {"threads": 1}, "the thread count"),
        ({}, {"onednn": False}, "oneDNN"),
        ({"environment": {"MALLOC_ARENA_MAX": "1"}}, {}, "the allocator"),
        ({"environment": {"OMP_WAIT_POLICY": "passive"}}, {}, "OpenMP's wait policy and binding"),
        ({"environment": {"ONEDNN_MAX_CPU_ISA": "SSE41"}}, {}, "the instruction set"),
        ({}, {"denormals": 0.5}, "denormal flushing"),
    ],
)
def test_only_what_differs_is_equalised(found, state, name):
    fast = Side(BuildRecord("a", "pip", fingerprint=FOUND), profile("a", 1))
    slow = Side(
        BuildRecord("b", "pip", fingerprint=replace(FOUND, **found)), replace(fast.profile, **state)
    )
    assert [each.name for each in factors(slow, fast, CASE) if not each.is_equal] == [name] * bool(
        name
    )


def test_the_interval_of_a_share_holds_its_rate():
    rng, logs, hits = random.Random(0), {"slow": 0.4, "fast": 0, "fixed": 0.1}, 0
    for _ in range(400):
        run = empty_run(logs)
        for _ in range(6):
            run = with_round(run, lambda build, _: math.exp(rng.gauss(logs[build], 0.05)))
        run = replace(run, ended="budget")  # which spends 40% of the error, and so 2%
        found = evaluate(run, THREADS, ("slow", "fast"), ("fixed", "fast"), 0.05)
        hits += found.low <= 0.75 <= found.high
    assert 0.96 < hits / 400 < 0.995


def test_known_hazards_are_flagged():
    run = simulated({"a": 1})
    found = replace(FOUND, openmp=("gnu", "intel"), blas_threading="pthreads", onednn=None)
    run = replace(
        run,
        builds=(replace(run.builds[0], fingerprint=found),),
        host=replace(run.host, cpu="AMD EPYC", quota=1),
        profiles=(replace(profile("a", 1), denormals=0.2),),
    )
    words = ("two OpenMP", "own threads", "oneDNN is off", "AMD", "2 threads on 1", "20%")
    assert all(word in text for word, text in zip(words, analyse(run).hazards["a"], strict=True))
