"""Real PyTorch on workloads that a median, a tuned allocator or a short process would misjudge."""

import pytest

from support.cli import Result, bench, called, torchmatrix, write

PLANTED = """
    import asyncio, concurrent.futures, itertools, os, time, torch

    def setup(device, how):
        is_b, calls = os.environ["SIDE"] == "b", itertools.count(1)

        def work(milliseconds):
            end = time.perf_counter() + milliseconds / 1000
            while time.perf_counter() < end:
                pass
            return torch.ones(1)

        def generator():
            yield work(10 if is_b else 1)

        async def coroutine():
            await asyncio.sleep(0)
            return next(generator())

        async def stream():
            yield await coroutine()

        def unchecked():
            raise NotImplementedError

        if how == "fresh-buffer":
            x, y, out = (torch.ones(16_000_000) for _ in range(3))
            out = None if is_b else out
            return lambda: torch.add(x, y, out=out)[:8]
        pool = concurrent.futures.ThreadPoolExecutor(1)
        return {
            "periodic": lambda: work(1 + (next(calls) % 64 == 0) * (60 if is_b else 10)),
            "late": lambda: work((30 if next(calls) < 20 else 5) if is_b else 10),
            "generator": generator,
            "coroutine": coroutine,
            "stream": stream,
            "nested": lambda: {"tokens": generator()},
            "future": lambda: pool.submit(next, generator()),
            "unchecked": {"step": int, "outputs": unchecked if is_b else int},
        }[how]
    """


@pytest.fixture
def planted(quick):
    def planted(how, **flags):
        write("w.py", PLANTED)
        builds = ", ".join(f"{side}: {{{quick}, env: {{SIDE: {side}}}}}" for side in "ab")
        write(
            "matrix.yaml",
            f"builds: {{{builds}}}\nworkloads: {{file: w.py, params: {{how: {how}}}}}",
        )
        return bench(**flags)

    return planted


def with_verdicts(result):
    while any(found["low"] is None for found in result.comparison["comparisons"]):
        result = Result("run", torchmatrix("bench", "--resume", "run", "--budget", 10))
    return result


@pytest.mark.timed
def test_periodic_work_counts_and_trips_the_gate(planted, capsys):
    found = with_verdicts(planted("periodic", budget=20)).compared("b")
    assert found["speedup"] == pytest.approx(74 / 124, rel=0.15)
    assert "TRIPPED: b" in called(capsys, "gate", "run", status=4)


@pytest.mark.slow
def test_a_late_speedup_is_the_verdict_and_the_slow_start_a_finding(planted):
    result = planted("late", budget=15)
    assert result.compared("b")["speedup"] == pytest.approx(2, rel=0.2)
    assert "b has a slow start" in result.markdown
    assert result.cell("b")["timing"]["course"]["early_steps"] == pytest.approx(19, abs=4)


@pytest.mark.slow
def test_a_lazy_step_is_run_to_its_end_and_its_results_are_compared(planted):
    hows = ["generator", "coroutine", "stream", "nested", "future"]
    result = planted(f"[{', '.join(hows)}]")
    for how in hows:
        assert result.cell("b", how)["timing"]["seconds"] >= 0.01
        assert result.compared("b", how)["speedup"] < 0.5
        assert result.cell("b", how)["agreement"]["kind"] == "agree"


@pytest.mark.slow
def test_a_fresh_buffer_costs_what_it_does_as_shipped_and_the_cure_is_named(planted):
    result = planted("fresh-buffer", budget=20)
    a, b = (result.cell(side)["timing"] for side in "ab")
    assert b["faults"] > 10 * (a["faults"] + 1)
    assert result.compared("b")["speedup"] < 0.9
    assert b["peak_memory"] == pytest.approx(a["peak_memory"], rel=0.1)
    assert "Page faults slow b on" in result.printed
    assert "set MALLOC_MMAP_MAX_=0 and MALLOC_TRIM_THRESHOLD_=" in " ".join(result.printed.split())


def test_the_steady_allocator_is_not_advised_where_its_variables_are_set(quick):
    steady = "MALLOC_MMAP_MAX_: 0, MALLOC_TRIM_THRESHOLD_: 17179869184"
    write("w.py", "import mmap\ndef setup(device): return lambda: mmap.mmap(-1, 9999).write(b'x')")
    write("matrix.yaml", f"builds: {{a: {{{quick}}}, b: {{{quick}, env: {{{steady}}}}}}}")
    assert "Page faults slow a on w[device=cpu]. " in bench("--workload", "w.py").markdown


def test_a_check_that_crashes_fails_its_cell(planted):
    outcome = planted("unchecked", status=1).cell("b")["outcome"]
    assert outcome["kind"] == "error"
    assert "in the check of its outputs" in outcome["reason"]


@pytest.mark.slow
def test_attention_that_needs_more_memory_in_a_later_release_is_a_finding(capsys):
    write(
        "w.py",
        """
        import torch

        def setup(device):
            q, k, v = (torch.rand(4, 2048, 32).bfloat16() for _ in range(3))
            return lambda: torch.nn.functional.scaled_dot_product_attention(q, k, v)
        """,
    )
    builds = "old: {source: conda, torch: 2.3.1}, new: {source: conda, torch: 2.6.0}"
    write("matrix.yaml", f"builds: {{{builds}}}\nworkloads: w.py")
    result = with_verdicts(bench("--engine", "local", budget=30))
    [memory] = [cost for cost in result.comparison["costs"] if cost["what"] == "memory"]
    assert memory["verdict"] == "higher"
    assert "× the memory of old" in result.markdown
    assert "the workload's own memory is" in called(capsys, "gate", "run", status=4)


@pytest.mark.slow
def test_compiling_a_tiny_graph_never_pays_and_identical_compiled_builds_do_not_differ(quick):
    write(
        "w.py",
        """
        import torch

        class Shift(torch.nn.Module):
            def forward(self, x):
                return 3 * x - 1

        def setup(device, prepare):
            model, x = prepare(Shift()), torch.rand(16)
            return lambda: model(x)
        """,
    )
    workload = "{file: w.py, mode: [eager, compile]}"
    write("matrix.yaml", f"builds: {{a: {{{quick}}}, b: {{{quick}}}}}\nworkloads: {workload}")
    result = bench(budget=200)
    print(result.printed)
    assert result.comparison["recommendation"]["settings"] == {"mode": "eager"}
    assert result.compared("b", "compile")["low"]
    assert result.compared("b", "compile")["verdict"] in ("same", "unsure")
    assert len(result.comparison["compiled"]) == 2 and "never" in result.markdown
    for found in result.comparison["compiled"]:
        assert found["pays_after_cold"] is None
        assert found["cold_seconds"] > found["cached_seconds"]
