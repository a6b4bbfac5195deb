"""The whole of `explain`, with workers whose speed follows from their settings."""

import pytest

from support.cli import called, write
from support.scripted import ScriptedPipe, scripted_workers
from torchmatrix.commands.explain.imports import ImportGap, import_sentence
from torchmatrix.model.protocol import Operator, Profiled


def seconds(env, options):
    slowdown = 3 if options.get("threads") == 1 else 1
    slowdown *= 2 if options.get("grad") == "on" else 1
    return 0.001 * slowdown * (2 if "SLOW" in env else 1)


@pytest.mark.parametrize(
    ("keys", "conclusion"),
    [
        ("options: {threads: 1}", "The cause is the thread count (1 against 2)"),
        ("options: {grad: on}", "The cause is the option grad (on against unset)"),
        (
            "options: {threads: 1}, env: {OMP_WAIT_POLICY: passive}",
            "The cause is the thread count (1 against 2): making that equal removes 100%",
        ),
        ("env: {SLOW: 1}", "What is left, since no setting makes it equal: SLOW 1 against none."),
        ("env: {SLOW: 1, MY_SWITCH: 1}", "MY_SWITCH 1 against none"),
        ("env: {NOTE: 1}", "There is nothing to explain: a and b are the same"),
    ],
)
def test_the_conclusion_names_what_was_planted(
    stand_in, own_cache, monkeypatch, capsys, keys, conclusion
):
    scripted_workers(monkeypatch, seconds)
    write("matrix.yaml", f"builds: {{a: {{{stand_in}}}, b: {{{stand_in}, {keys}}}}}")
    printed = called(capsys, "explain", "a", "b", "--workload=matmul")
    assert conclusion in printed.partition("Conclusion")[2]


class SlowAfterAThaw(ScriptedPipe):
    def on_profileturn(self, request):
        return super().on_profileturn(request) if request.warm else alike_in_any_build()


class UnluckyAtFirst(ScriptedPipe):
    profiles = 0

    def on_readconditions(self, request):
        self.profiles += 1
        return super().on_readconditions(request)

    def on_profileturn(self, request):
        return super().on_profileturn(request) if self.profiles > 2 else alike_in_any_build()


def alike_in_any_build():
    return Profiled(0.003, (Operator("aten::mm", "", "aten::mm", 0.003),))


@pytest.mark.parametrize("kind", [SlowAfterAThaw, UnluckyAtFirst])
def test_a_gap_is_located_although_a_profile_can_hide_it(
    stand_in, own_cache, monkeypatch, capsys, kind
):
    scripted_workers(monkeypatch, seconds, kind)
    write("matrix.yaml", f"builds: {{a: {{{stand_in}}}, b: {{{stand_in}, env: {{SLOW: 1}}}}}}")
    printed = called(capsys, "explain", "a", "b", "--workload=matmul")
    assert "all of the gap is in aten::mm" in printed.partition("Conclusion")[2]


@pytest.mark.slow
def test_the_shares_of_a_slower_import_add_up_although_other_modules_are_faster():
    old, new = {"sympy": 0.3, "numpy": 0.2, "torch": 0.5}, {"numpy": 0.1, "torch": 0.7}
    said = import_sentence(ImportGap("old", "new", {"old": old, "new": new}))
    assert said.endswith("of the extra time, 75% is sympy, 25% is numpy.")
