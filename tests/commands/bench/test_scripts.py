"""Scripts as people have them: timed by their own steps, by a printed figure, or through pytest."""

from pathlib import Path

import pytest

from support.cli import bench, conclusion, torchmatrix, write

TRAIN = """
    import os, sys, time, torch
    from torch import nn

    is_b = os.environ["SIDE"] == "b"
    assert not os.path.exists("checkpoint"), "an earlier start has left this"
    time.sleep(0.3)
    net = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Sequential(nn.Linear(8, 1)))
    critic, how = nn.Linear(1, 1), sys.argv[1]
    optimizers = [torch.optim.SGD(m.parameters(), 0.1) for m in (net, critic) if how != "by-hand"]
    for _ in range(5):  # an evaluation, which is no step
        net(torch.ones(8))
    for step in range(int(sys.argv[2])):
        time.sleep(0.02 if is_b else 0.01)  # loading data
        loss = critic(net(torch.rand(4, 8))).square().mean()
        (loss * (2 if is_b and how == "wrong" else 1)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        open("checkpoint", "w").close()
    """
SERVE = """
    import os, time, torch
    from torch import nn

    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    fused, calls = torch._transformer_encoder_layer_fwd, []
    torch._transformer_encoder_layer_fwd = lambda *args: calls.append(1) or fused(*args)
    with torch.inference_mode():
        while True:
            time.sleep(0.01)
            layer(nn.ReLU()(torch.rand(2, 4, 16)))
            assert calls.pop(), "it has left its fast path"
    """


def two_sides(keys, workloads):
    builds = ", ".join(f"{side}: {{{keys}, env: {{SIDE: {side}}}}}" for side in "ab")
    write("matrix.yaml", f"builds: {{{builds}}}\nworkloads: [{workloads}]")


@pytest.mark.slow_in_docker
@pytest.mark.timed
def test_a_training_script_is_timed_by_its_optimizer_and_started_again_when_it_ends(real):
    write("train.py", TRAIN)
    two_sides(real, "{loop: train.py right 12}")
    result = bench()
    a, b = (result.cell(side)["timing"] for side in "ab")
    assert a["work"]["step"] == "optimizer"
    assert a["seconds"] == pytest.approx(0.011, rel=0.3), "Its start does not count."
    assert b["seconds"] == pytest.approx(0.021, rel=0.3)
    assert a["first_call"] > 0.3
    agreement = result.cell("b")["agreement"]
    assert agreement["kind"] == "agree"
    assert len(set(agreement["figures"]["losses"])) >= 3
    assert agreement["figures"]["weight_error"] == 0
    assert not Path("checkpoint").exists()


@pytest.mark.slow
def test_other_losses_are_a_finding_and_explain_finds_their_line(quick):
    write("train.py", TRAIN)
    two_sides(quick, "{loop: train.py wrong 1000}")
    assert bench().cell("b")["agreement"]["kind"] == "differs"
    assert "train.py:" in torchmatrix("explain", "a", "b", "--outputs")


@pytest.mark.timed
def test_without_an_optimizer_the_step_is_the_outermost_model_which_keeps_its_kernels(quick):
    write("pkg/__init__.py", "")
    write("pkg/serve.py", SERVE)
    write("train.py", TRAIN)
    two_sides(quick, "{loop: -m pkg.serve}, {loop: train.py by-hand 1000}")
    result = bench()
    assert result.cell("b", "serve")["timing"]["work"]["step"] == "module TransformerEncoderLayer"
    assert result.cell("b", "serve")["timing"]["seconds"] == pytest.approx(0.011, rel=0.3)
    assert result.cell("b", "serve")["agreement"]["figures"]["values"] >= 3 * 128
    assert result.cell("b", "train")["timing"]["work"]["step"] == "module Sequential"


@pytest.mark.timed
def test_a_named_function_is_the_step_and_its_results_are_compared(stand_in):
    write(
        "engine.py",
        """
        import os, time

        class Engine:
            @staticmethod
            def advance():
                time.sleep(0.004)
                return os.environ["SIDE"]
        """,
    )
    write("main.py", "from engine import Engine\nwhile True: Engine.advance()")
    two_sides(stand_in, "loop:main.py")
    result = bench("--step", "Engine.advance")
    assert result.cell("a")["timing"]["seconds"] == pytest.approx(0.004, rel=0.5)
    assert result.cell("b")["agreement"]["kind"] == "differs"


@pytest.mark.parametrize(
    ("script", "keys", "message"),
    [
        ("def f(): ...\nf()", ", step: g", 'no call of "g"'),
        ("def f(): ...\nf()", ", step: f", "ends before its second step"),
        ("import argparse\nargparse.ArgumentParser().error('no data')", "", "error: no data"),
        ("try: 1 / 0\nexcept Exception: raise SystemExit(1)", "", "cause: ZeroDivisionError"),
        ("open('../gone')", "", "--mount PATH"),
        ("def f(n): 1 / n\nfor n in (2, 1, 0): f(n)", ", step: f", 'File "s.py", line 1, in f'),
    ],
)
def test_a_script_that_cannot_be_timed_says_why(stand_in, script, keys, message):
    write("s.py", script)
    two_sides(stand_in, f"{{loop: s.py{keys}}}")
    assert message in " ".join(bench(status=1).printed.split())


@pytest.mark.timed
def test_a_printed_figure_is_compared_and_a_fixed_duration_is_not(stand_in):
    write(
        "s.py",
        """
        import os, time
        end = time.time() + 0.05
        while time.time() < end: ...
        print("warm-up: 9 ms")
        print("1 ms, 12,000/s" if os.environ["SIDE"] == "b" else "12 ms, 1,000/s")
        """,
    )
    two_sides(
        stand_in,
        r"{script: s.py, name: ms, figure: '(\d+) ms'}, {script: s.py, name: whole}, "
        r"{script: s.py, name: rate, figure: '([\d,]+)/s', better: higher}, "
        r"{script: s.py, name: absent, figure: '(\d+) ns'}",
    )
    result = bench(status=1)
    assert result.compared("b", "ms")["speedup"] == pytest.approx(12)
    assert result.compared("b", "rate")["speedup"] == pytest.approx(12)
    assert result.cell("b", "rate")["timing"]["figure"] == pytest.approx(12_000)
    assert (
        "the whole process's time cannot answer" in result.cell("b", "whole")["outcome"]["reason"]
    )
    assert "printed nothing that fits" in result.cell("b", "absent")["outcome"]["reason"]
    assert "outputs were not compared" in result.markdown


@pytest.mark.slow
def test_each_pytest_benchmark_test_is_a_case(real):
    write(
        "tests/conftest.py",
        """
        import os, pytest

        @pytest.fixture
        def seconds():
            yield 0.02 if os.environ["SIDE"] == "b" else 0.005
        """,
    )
    write(
        "tests/test_speed.py",
        """
        import time, pytest, torch

        @pytest.mark.parametrize("n", [1, 2])
        def test_sleep(benchmark, seconds, n):
            benchmark(lambda: time.sleep(n * seconds) or torch.rand(n))

        def test_pedantic(benchmark):
            benchmark.pedantic(time.sleep, setup=lambda: time.sleep(0.03) or ((0.01,), {}))

        def test_broken(benchmark):
            assert 1 == 2

        def test_no_benchmark(): ...
        """,
    )
    two_sides(real, "{pytest: tests}")
    result = bench(status=1)
    assert len(result.run["cases"]) == 4
    assert result.compared("b", "test_sleep[2]")["speedup"] == pytest.approx(0.25, rel=0.3)
    assert result.cell("b", "test_sleep[2]")["agreement"]["kind"] == "agree"
    assert result.cell("b", "pedantic")["timing"]["seconds"] == pytest.approx(0.01, rel=0.5)
    assert "assert 1 == 2" in result.cell("b", "broken")["outcome"]["reason"]


@pytest.mark.slow
def test_explain_finds_the_cause_of_a_gap_in_a_script(quick):
    write(
        "train.py",
        """
        import torch
        net, x = torch.nn.Conv2d(32, 32, 3), torch.rand(8, 32, 32, 32)
        optimizer = torch.optim.SGD(net.parameters(), 1e-4)
        while True:
            net(x).mean().backward()
            optimizer.step()
        """,
    )
    builds = f"a: {{{quick}}}, b: {{{quick}, options: {{onednn: false}}}}"
    write("matrix.yaml", f"builds: {{{builds}}}\nworkloads: loop:train.py")
    assert "oneDNN" in conclusion(torchmatrix("explain", "a", "b", "--budget", 90))
