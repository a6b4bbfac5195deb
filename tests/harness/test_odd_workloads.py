import subprocess
from pathlib import Path

import pytest

from support.cli import COMMAND, Result, bench, marked_processes, wait_until, write

OVER_OTHERS_FILES = 0b1010  # CAP_DAC_OVERRIDE and CAP_FOWNER

ODD = """
    import os, signal, time, torch

    def setup(device, how):
        kept, x = [], torch.ones(2)

        def out_of_memory():  # as the kernel does it
            if "ODD" in os.environ:
                os.kill(os.getpid(), signal.SIGKILL)

        return {
            "oom": out_of_memory,
            "flood": lambda: kept or kept.append(os.write(1, b"\\xff" * 100_000_000)),
            "leak": lambda: kept.append(torch.ones(5_000_000)) or time.sleep(0.03),
            "instant": lambda: None,
            "bfloat16": x.bfloat16,
            "nested": lambda: {"a": [x, (x, {"b": x}), "text", None]},
            "huge": lambda: x[:1].expand(250_000_000),
        }[how]
    """


@pytest.mark.slow_in_docker
def test_each_odd_workload_gets_its_own_outcome(real):
    write("odd.py", ODD)
    hows = "[oom, flood, leak, instant, bfloat16, nested, huge]"
    write(
        "matrix.yaml",
        f"builds: {{odd: {{{real}, env: {{ODD: 1}}}}, sound: {{{real}}}}}\nbaseline: sound\n"
        f"workloads: {{file: odd.py, params: {{how: {hows}}}}}",
    )
    result = bench(status=1)
    assert "probably out of memory" in result.cell("odd", "oom")["outcome"]["reason"]
    assert result.cell("odd", "flood")["timing"]
    assert result.cell("odd", "leak")["timing"]["leak"] == pytest.approx(20e6, rel=0.5)
    assert result.cell("odd", "instant")["agreement"]["reason"] == "the step returns no tensor"
    for how in ("bfloat16", "nested", "huge"):
        assert result.cell("odd", how)["agreement"]["kind"] == "agree"
        assert result.cell("odd", how)["timing"]["leak"] is None


@pytest.mark.slow
def test_a_late_failure_of_the_baseline_takes_one_case_and_an_edit_changes_nothing(quick):
    write(
        "late.py",
        """
        import os, pathlib

        def setup(device, fails):
            is_late = pathlib.Path(os.environ.get("AFTER", "/nonexistent")).exists()
            assert not (fails and is_late), "too late"
            return int
        """,
    )
    builds = f"a: {{{quick}, env: {{AFTER: '{Path.cwd()}/run/rounds/0006.json'}}}}, b: {{{quick}}}"
    write(
        "matrix.yaml",
        f"builds: {{{builds}}}\nworkloads: {{file: late.py, params: {{fails: [0, 1]}}}}",
    )
    # No run reaches this precision, so it cannot stop before the failure is due.
    flags = "--out=run", "--budget=600", "--precision=0.1%"
    with subprocess.Popen([*COMMAND, "bench", *flags]) as process:
        wait_until(Path("run/rounds/0001.json").exists, 120)
        write("late.py", "this is no longer Python")
        wait_until(Path("run/rounds/0007.json").exists, 300)
        process.terminate()
    result = Result("run")
    assert result.cell("a", "fails=1")["outcome"]["reason"] == "AssertionError: too late"
    assert result.cell("b", "fails=1")["timing"]
    assert [found["case"] for found in result.comparison["comparisons"]] == [
        "late[device=cpu,fails=0]"
    ]


@pytest.mark.parametrize("has_models", [False, True])
def test_a_container_has_no_network_a_memory_limit_and_only_the_rights_that_mounts_need(
    monkeypatch, image, has_models
):
    if has_models:
        Path("hf/hub").mkdir(parents=True)
    write(
        "look.py",
        """
        import pathlib, re, socket

        def setup(device):
            status = pathlib.Path("/proc/self/status").read_text()
            files = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
            [limit] = [path.read_text() for path in map(pathlib.Path, files) if path.exists()]
            routes = pathlib.Path("/proc/net/route").read_text().splitlines()[1:]
            rights = re.findall(r"(?:CapEff|NoNewPrivs):\\s+(\\w+)", status)
            raise ValueError(routes, [int(each, 16) for each in rights], int(limit) < 1 << 50)
        """,
    )
    write("matrix.yaml", f"builds: {{a: {{source: existing, image: '{image}'}}}}")
    monkeypatch.setenv("HOME", str(Path("no-home").absolute()))  # whose folders would be mounted
    outcome = bench("--workload", "look.py", status=1).cell("a")["outcome"]
    capabilities = OVER_OTHERS_FILES if has_models else 0
    assert outcome["reason"] == f"ValueError: ([], [{capabilities}, 1], True)"


@pytest.mark.slow
def test_a_step_of_a_minute_is_timed_under_a_longer_limit_and_named_under_the_default(quick):
    write(
        "long.py",
        "import time\ndef setup(device, checking, n): return lambda: checking or time.sleep(61)",
    )
    workloads = "[{file: long.py, params: {n: 1}}, {file: long.py, params: {n: 2}, time_limit: 90}]"
    write("matrix.yaml", f"builds: {{a: {{{quick}}}}}\nworkloads: {workloads}")
    result = bench(status=1)
    assert result.cell("a", "n=1")["outcome"]["kind"] == "timeout"
    assert result.cell("a", "n=2")["timing"]["seconds"] >= 61


def test_a_cpu_case_is_shown_no_gpu_and_autocast_leaves_the_update_alone(quick):
    write(
        "rules.py",
        """
        import os, torch

        class Update(torch.optim.SGD):
            def step(self):
                assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32

        def setup(device, how):
            assert os.environ["CUDA_VISIBLE_DEVICES"] == ""
            if how == "triton":
                raise RuntimeError("Failed to find C compiler. Please specify via CC")
            model = torch.nn.Linear(2, 2)
            optimizer = Update(model.parameters(), lr=1)

            def step():
                assert model(torch.ones(1, 2)).dtype == torch.bfloat16
                optimizer.step()

            return step
        """,
    )
    workload = "{file: rules.py, autocast: bfloat16, params: {how: [trains, triton]}}"
    write("matrix.yaml", f"builds: {{a: {{{quick}}}}}\nworkloads: {workload}")
    result = bench()
    assert result.cell("a", "trains")["timing"]
    assert result.cell("a", "triton")["outcome"]["kind"] == "skipped"


def test_numpy_is_seeded_without_importing_what_a_plain_run_would_not(quick):
    write(
        "draws.py",
        """
        import sys, numpy

        def setup(device):
            assert "numpy.random" not in sys.modules
            assert numpy.random.rand() == numpy.random.RandomState(0).rand()
            return int
        """,
    )
    write("matrix.yaml", f"builds: {{a: {{{quick}}}}}\nworkloads: draws.py")
    assert bench().cell("a")["timing"]


@pytest.mark.parametrize("ending", ["return int", "os.kill(os.getppid(), 9)"])
def test_a_helper_in_a_session_of_its_own_ends_with_the_run(stand_in, tmp_path, ending):
    write(
        "helper.py",
        f"""
        import os, subprocess

        def setup(device):
            subprocess.Popen(["sleep", "100"], start_new_session=True)
            {ending}
        """,
    )
    mark = f"helper-of-{tmp_path.name}"
    build = f"{stand_in}, env: {{MARK: {mark}}}"
    write("matrix.yaml", f"builds: {{a: {{{build}}}}}\nworkloads: helper.py")
    bench(status=int("kill" in ending))
    wait_until(lambda: not marked_processes(mark), 5)
