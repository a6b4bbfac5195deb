"""A script starts and ends as Python would run it, in every launch. All of this is real torch."""

import re
from pathlib import Path

import pytest

from support.cli import Result, bench, torchmatrix, write
from support.repos import commit, git

TRAIN = """
weight = torch.zeros(4, requires_grad=True)
optimizer = torch.optim.SGD([weight], 0.01)

def train(steps=30):
    for _ in range(steps):
        optimizer.zero_grad(); (weight - 1).square().sum().backward(); optimizer.step()
"""


def scripts(build, sides="ab", **texts):
    """Write each text as a workload. The line `TRAIN` in one stands for a tiny training."""
    for name, text in texts.items():
        write(f"{name}.py", text)
        Path(f"{name}.py").write_text(Path(f"{name}.py").read_text().replace("TRAIN\n", TRAIN))
    builds = ", ".join(f"{side}: {{{build}, env: {{SIDE: {side}}}}}" for side in sides)
    workloads = ", ".join(f"'loop:{name}.py'" for name in texts)
    write("matrix.yaml", f"builds: {{{builds}}}\nworkloads: [{workloads}]")


@pytest.mark.slow_in_docker
def test_what_a_script_sets_before_it_imports_torch_takes_effect_in_every_launch(real):
    scripts(
        real,
        "a",
        early="""
        import os, sys
        assert "torch" not in sys.modules
        os.environ["OMP_NUM_THREADS"] = "1"
        import torch
        assert torch.get_num_threads() == 1
        TRAIN
        train()
        """,
        between="""
        import os, torch
        os.environ["TORCHDYNAMO_VERBOSE"] = "1"
        TRAIN
        assert torch._dynamo.config.verbose
        train()
        """,
        plain="""
        import sys
        assert "torch" not in sys.modules
        import torch
        TRAIN
        assert not torch._dynamo.config.verbose
        train()
        """,
    )
    result = bench("--rounds=2", budget=10)
    assert [cell["outcome"] for cell in result.comparison["cells"]] == [None] * 3
    assert result.cell("a", "plain")["timing"]["own_memory"] < 30e6, "torch's compiler is left out"


def test_it_ends_as_python_does_and_what_it_prints_there_is_compared(quick):
    start = """
        import atexit, os, sys, threading, time, torch
        TRAIN
        train()
        say = lambda: print("accuracy", 0.1 if os.environ["SIDE"] == "b" else 0.9)
        """
    scripts(
        quick,
        handler=start + "atexit.register(say)",
        thread=start + "threading.Timer(0.2, say).start()",
        direct=start + "atexit.register(say); os._exit(0)",
        status=start + "os._exit(3 if os.environ['SIDE'] == 'b' else 0)",
        prompt=start + "input('Save the model? [y/N] ')",
    )
    result = bench("--rounds=1", budget=60, status=1)
    for name in ("handler", "thread"):
        assert result.cell("b", name)["agreement"]["kind"] == "differs"
    assert result.cell("b", "direct")["agreement"]["kind"] == "agree"
    assert result.cell("b", "direct")["coverage"][0]["ending"] == "end"
    assert result.cell("a", "status")["outcome"] is None
    assert "exited with status 3" in result.cell("b", "status")["outcome"]["reason"]
    assert 'a typed answer to "Save the model? [y/N]"' in " ".join(result.printed.split())


def test_the_interpreters_flags_the_repository_and_its_links_work(quick):
    scripts(
        quick,
        "a",
        train="""
        import os, subprocess, sys, torch
        assert sys.flags.optimize == 0 and sys._xoptions == {"mine": "1"}
        ask = lambda *words: subprocess.check_output(["git", *words], text=True).strip()
        assert ask("rev-parse", "HEAD") == os.environ["COMMIT"]
        assert ask("describe", "--tags", "--dirty") == "v1"
        assert ask("log", "-1", "--format=%s") == "first"
        assert os.listdir("latest") == ["log"]
        os.remove("latest"); os.symlink("runs/2", "latest")
        TRAIN
        train()
        """,
    )
    write("runs/1/log", "")
    Path("latest").symlink_to("runs/1")
    git(".", "init")
    head = commit(".", "first")
    git(".", "tag", "v1")
    flags = "--workload=loop:python -u -X mine=1 train.py", f"--env=COMMIT={head}"
    assert bench(*flags).cell("a")["timing"]
    assert Path("latest").readlink() == Path("runs/1")


@pytest.mark.slow
@pytest.mark.usefixtures("client")
def test_a_container_gets_git_for_a_script_that_calls_it():
    text = "import subprocess, torch\nsubprocess.check_call(['git', 'describe', '--always'])\n"
    scripts("source: conda, blas: openblas", "a", train=text + "TRAIN\ntrain()")
    git(".", "init")
    commit(".")
    assert bench("--engine=docker").cell("a")["timing"]


def test_a_script_without_a_step_is_timed_whole_and_its_results_are_compared(quick):
    script = "import os, torch\nprint('sum', torch.ones({}).sum().item())"
    scripts(quick, same=script.format(3), other=script.format("ord(os.environ['SIDE'])"))
    result = bench()
    assert [case["kind"] for case in result.run["cases"]] == ["command"] * 2
    assert result.cell("b", "same")["timing"]["seconds"] > 0.1
    assert result.cell("b", "same")["agreement"]["kind"] == "agree"
    assert result.cell("b", "other")["agreement"]["kind"] == "differs"
    assert "No repeated step was found in same" in result.markdown


@pytest.mark.timed
def test_such_a_run_resumes(stand_in):
    scripts(stand_in, once="print(1)")
    bench()
    resumed = Result("run", torchmatrix("bench", "--resume=run", "--rounds=1"))
    assert resumed.compared("b")["rounds"] == 2


def test_each_build_finds_its_own_step_where_the_model_has_another_name(quick):
    scripts(
        quick,
        serve="""
        import os, torch
        kind = type({"a": "Net", "b": "Model"}[os.environ["SIDE"]], (torch.nn.Linear,), {})
        model = kind(4, 4)
        for _ in range(50):
            model(torch.ones(4))
        """,
    )
    result = bench("--rounds=2")
    steps = [result.cell(side)["timing"]["work"]["step"] for side in "ab"]
    assert steps == ["module Net", "module Model"]


def test_a_cancelled_task_drops_no_later_result(quick):
    scripts(
        quick,
        pool="""
        import os, time, torch
        from concurrent.futures import ThreadPoolExecutor
        model = torch.nn.Linear(4, 4)
        answer = lambda n: model(torch.ones(4) * (2 if n > 20 and os.environ["SIDE"] == "b" else 1))
        with ThreadPoolExecutor(1) as pool:
            pool.submit(time.sleep, 0.1)
            assert pool.submit(answer, 0).cancel()
            list(pool.map(answer, range(40)))
        """,
    )
    assert bench("--rounds=1", budget=10).cell("b")["agreement"]["kind"] == "differs"


def test_a_line_that_is_printed_in_many_pieces_is_kept_whole(quick):
    scripts(
        quick,
        dump="""
        import json, os, sys, torch
        TRAIN
        train()
        json.dump([*range(200_000), ord(os.environ["SIDE"])], sys.stdout)
        """,
    )
    reason = bench("--rounds=1", budget=30).cell("b")["agreement"]["reason"]
    assert re.search("98.* in b and .*97", reason)


def test_a_server_that_only_waits_is_told_so(stand_in):
    scripts(
        stand_in,
        "a",
        serve="""
        import http.server, torch
        http.server.HTTPServer(("127.0.0.1", 18433), None).serve_forever()
        """,
    )
    reason = bench(status=1).cell("a")["outcome"]["reason"]
    assert "listens on port 18433 and waits" in reason
