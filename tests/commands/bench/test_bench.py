"""Whole runs of real PyTorch. Each test runs on both engines."""

import json
from pathlib import Path

import pytest

from support.cli import Result, bench, torchmatrix, write

TWO_BLAS = "matrix: {source: conda, blas: [mkl, openblas]}\n"


def first_round():
    return json.loads(Path("run/rounds/0001.json").read_text())


@pytest.mark.slow_in_docker
def test_two_real_builds_are_built_checked_timed_and_reported(engine):
    write("matrix.yaml", TWO_BLAS)
    result = bench("--engine", engine, "--workload", "matmul", "--workload", "crnn")
    found = [build["fingerprint"] for build in result.builds.values()]
    assert [each["blas"] for each in found] == ["mkl", "openblas"]
    assert found[0]["torch"] == found[1]["torch"]
    assert result.run["host"]["engine"].startswith(engine)
    assert result.cell("cpu-conda-openblas", "crnn")["agreement"]["kind"] == "agree"
    samples = [sample for sample in first_round()["samples"] if "matmul" in sample["case"]]
    times = [result.cell(sample["build"], "matmul")["timing"]["seconds"] for sample in samples]
    for sample, seconds in zip(samples, times, strict=True):
        turns = [sum(turn["nanoseconds"]) / turn["steps"] / 1e9 for turn in sample["turns"]]
        assert min(turns) <= seconds <= max(turns)
    speedup = result.compared("cpu-conda-openblas", "matmul")["speedup"]
    assert speedup == pytest.approx(times[0] / times[1])
    assert torchmatrix("build", "--engine", engine).count("up to date") == 2

    Path("run/report.md").unlink()
    torchmatrix("report", "run", env={"DOCKER_HOST": "unix:///nonexistent"})
    assert Result("run").markdown == result.markdown


@pytest.mark.slow
def test_planted_extra_work_is_called_slower_and_every_round_is_a_new_process(real):
    write(
        "work.py",
        """
        import os, time

        def setup(device):
            # A fork would leave the interpreter's objects where they were.
            address = id(None) % 1000003
            seconds = float(os.environ["SECONDS_PER_STEP"])
            return {"step": lambda: time.sleep(seconds), "samples": address}
        """,
    )
    write(
        "matrix.yaml",
        f"""
        builds:
          quick: {{{real}, env: {{SECONDS_PER_STEP: 0.005, MY_TOKEN: hunter22}}}}
          slow: {{{real}, env: {{SECONDS_PER_STEP: 0.02}}}}
        """,
    )
    result = bench("--workload", "work.py", "--precision", "50", budget=150)
    assert result.compared("slow")["verdict"] == "slower"
    assert result.comparison["answer"].startswith("Use quick.")
    assert result.run["ended"] == "settled"
    rounds = [path.read_text() for path in sorted(Path("run/rounds").iterdir())]
    assert len({text.split('"work": {"samples": ')[1].split(",")[0] for text in rounds}) > 1
    assert "hunter22" not in result.markdown + str(result.run)


@pytest.mark.slow_in_docker
def test_a_misbehaving_workload_fails_its_own_cell_and_the_rest_stand(real):
    write(
        "odd.py",
        """
        import ctypes, os, sys, time

        def setup(device, how):
            def step():
                if how == "chatter":
                    os.write(1, b'{"ok": 1}\\n\\xff' * 100)
                    return sys.stdin.read()
                if "ODD" in os.environ:
                    acts = {"segfault": lambda: ctypes.string_at(0), "hang": lambda: time.sleep(99),
                            "exit": lambda: sys.exit(4), "raise": lambda: 1 / 0}
                    acts[how]()
            return step
        """,
    )
    write(
        "matrix.yaml",
        f"""
        builds: {{sound: {{{real}}}, odd: {{{real}, env: {{ODD: 1}}}}}}
        workloads:
          - {{file: odd.py, time_limit: 3, params: {{how: [segfault, hang, exit, raise, chatter]}}}}
        """,
    )
    result = bench(status=1)
    outcomes = {h: result.cell("odd", h)["outcome"] for h in ("segfault", "hang", "exit", "raise")}
    assert {how: outcome["reason"] for how, outcome in outcomes.items()} == {
        "segfault": "killed by SIGSEGV during the first call",
        "hang": "the first call had not returned after 3 s",
        "exit": "the workload called sys.exit(4)",
        "raise": "ZeroDivisionError: division by zero",
    }
    assert 'File "odd.py", line 12, in step' in result.printed
    assert "harness" not in outcomes["raise"]["detail"]
    assert result.cell("odd", "chatter")["timing"]
    assert all(result.cell("sound", how)["timing"] for how in outcomes)


@pytest.mark.slow_in_docker
def test_wrong_outputs_and_gradients_are_caught_and_dropout_is_not_blamed(real):
    write(
        "net.py",
        """
        import os, torch

        def setup(device, how, prepare):
            planted = "PLANTED" in os.environ
            torch.manual_seed(int(planted and how in ("dropout", "inputs")))
            layers = [torch.nn.Linear(64, 64), torch.nn.Dropout(0.5 * (how == "dropout"))]
            model, x = prepare(torch.nn.Sequential(*layers)), torch.rand(8, 64)

            def step():
                y = model(x)
                if how == "gradient":
                    model.zero_grad()
                    (y.sum() * (1 + planted)).backward()
                if planted and how == "float32" and y.dtype == torch.float32:
                    return y * 1.1
                return y * float("nan") if planted and how == "nan" else y
            return step
        """,
    )
    write(
        "matrix.yaml",
        f"""
        builds: {{sound: {{{real}}}, planted: {{{real}, env: {{PLANTED: 1}}}}}}
        workloads:
          - {{file: net.py, params: {{how: [fine, float32, gradient, nan, dropout, inputs]}}}}
        """,
    )
    result = bench()
    cells = [cell for cell in result.comparison["cells"] if cell["build"] == "planted"]
    assert [cell["agreement"]["kind"] for cell in cells] == [
        *("agree", "wrong", "differs", "nan", "agree", "agree")
    ]
    assert result.comparison["standings"][0]["disqualified"] == ["planted"]


@pytest.mark.slow_in_docker
def test_workers_get_the_steady_allocator_and_none_of_the_hosts_tuning(real, monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Nehalem")
    write(
        "peek.py",
        """
        import os

        def setup(device):
            names = ("OPENBLAS_CORETYPE", "MALLOC_MMAP_THRESHOLD_", "QUOTED")
            raise ValueError(*map(os.environ.get, names))
        """,
    )
    builds = f"""builds: {{a: {{{real}, env: {{QUOTED: "$(id) '"}}}}}}\nworkloads: peek.py\n"""
    for allocator, threshold in (("steady", "33554432"), ("as-shipped", None)):
        write("matrix.yaml", f"{builds}allocator: {allocator}")
        reason = bench(status=1, out=allocator).cell("a")["outcome"]["reason"]
        assert reason == f"ValueError: {(None, threshold, '$(id) ' + chr(39))}"


def test_idle_builds_are_frozen_while_another_is_timed(interpreters):
    write(
        "look.py",
        """
        import os, pathlib

        def setup(device, folder, checking):
            pathlib.Path(folder, f"{os.getpid()}.pid").touch()
            def step():
                for file in pathlib.Path(folder).glob("*.pid"):
                    stat = pathlib.Path("/proc", file.stem, "stat")
                    if file.stem != str(os.getpid()) and stat.exists():
                        with open(f"{folder}/states", "a") as states:
                            states.write(stat.read_text().rpartition(") ")[2][0])
            return int if checking else step
        """,
    )
    build = f"{{source: existing, python: '{interpreters['openblas']}'}}"
    write("matrix.yaml", f"builds: {{a: {build}, b: {build}}}")
    bench("--workload", "look.py", "--sweep", f"folder={Path.cwd()}", "--writable", ".")
    assert set(Path("states").read_text()) == {"T"}
