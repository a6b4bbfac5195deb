"""explain on real builds."""

from pathlib import Path

import pytest

from support.cli import conclusion, torchmatrix, write
from support.workloads import CONDA, CONV, LARGE

CAUSES = ("thread count", "oneDNN", "allocator", "OpenMP", "instruction set", "denormal")
# As shipped, one process in four takes twice as long on the conv net, and a gap needs minutes.
STEADY = f"{CONDA}, allocator: steady"


def explained(first, second, workload, *flags):
    write("conv.py", CONV.replace("SHAPE", "8, 3, 64, 64"))
    write("large.py", LARGE)
    write("matrix.yaml", f"builds: {{a: {{{first}}}, b: {{{second}}}}}\nworkloads: {workload}")
    printed = torchmatrix("explain", "a", "b", "--engine", "local", "--out", "out", *flags)
    print(printed)
    assert Path("out/explanation.md").exists()
    return conclusion(printed)


@pytest.mark.slow
def test_explain_finds_a_setting_that_the_workload_itself_makes(quick):
    write(
        "own.py",
        """
        import os, time, torch

        def setup(device):
            torch.backends.mkldnn.enabled = "OFF" not in os.environ
            return lambda: time.sleep(0.002 if torch.backends.mkldnn.enabled else 0.02)
        """,
    )
    said = explained(quick, f"{quick}, env: {{OFF: 1}}", "own.py", "--budget", 1)
    assert said.startswith("b is") and "The cause is oneDNN (off against on)" in said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("planted", "workload", "cause"),
    [
        (f"{STEADY}, env: {{OMP_NUM_THREADS: 1}}", "matmul", "thread count"),
        (f"{STEADY}, options: {{onednn: false}}", "conv.py", "oneDNN"),
        (f"{STEADY}, env: {{ONEDNN_MAX_CPU_ISA: SSE41}}", "conv.py", "instruction set"),
        (f"{CONDA}, allocator: as-shipped", "large.py", "allocator"),
    ],
    ids=["threads", "onednn", "isa", "allocator"],
)
def test_explain_names_the_planted_cause_and_no_other(planted, workload, cause):
    said = explained(STEADY, planted, workload)
    assert said.startswith("b is") and "The cause is" in said and "What is left" not in said
    assert [each for each in CAUSES if each in said] == [cause]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "workload", "words"),
    [
        (
            CONDA,
            f"{CONDA}, blas: openblas",
            "{name: matmul, params: {size: 128}}",
            ("aten::mm", "MKL in a", "OpenBLAS in b"),
        ),
        (
            "source: conda, torch: 2.1.2",
            "source: conda, torch: 2.3.1",
            "{name: ops, params: {op: unique}}",
            ("unique", "2.1.2", "2.3.1"),
        ),
    ],
)
def test_explain_locates_what_no_setting_closes(first, second, workload, words):
    said = explained(first, second, workload)
    assert all(word in said for word in words)
    assert "What is left, since no setting makes it equal: " in said


@pytest.mark.slow
def test_explain_finds_nothing_between_identical_builds():
    assert explained(CONDA, CONDA, "conv.py", "--budget", 40).startswith(
        "There is nothing to explain"
    )


@pytest.mark.slow
def test_a_gap_in_starting_a_script_is_put_down_to_the_modules_that_torch_imports():
    builds = "source: conda, torch: 2.1.2", "source: conda, torch: 2.3.1"
    # An ordinary exit also takes longer with more modules, which is no part of the import.
    write("starts.py", "import os, torch; os._exit(0)")
    said = explained(*builds, "{script: starts.py}", "--budget", 120)
    assert said.startswith("a is") and "of the gap is in importing torch" in said
    assert "is sympy" in said
