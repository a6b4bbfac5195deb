"""The whole of `explain`, with workers whose speed follows from their settings."""

import pytest

from support.cli import called, write
from support.scripted import scripted_workers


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
        ("env: {SLOW: 1}", "equal already. The cause is located but not confirmed."),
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
