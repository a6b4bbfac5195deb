"""Builds that take gigabytes, and measurements that take minutes."""

import pytest

from support.cli import bench, decided, write

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures("discarded")
@pytest.mark.parametrize("name", ["cpu-pip", "cuda11-pip", "cuda13-pip", "cuda11-conda"])
def test_a_binary_build_passes_its_check_and_runs_on_the_cpu(engine, name):
    result = bench(name, "--engine", engine, "--workload", "matmul")
    assert result.cell(name, "device=cpu")["timing"]


@pytest.mark.usefixtures("discarded")
def test_intels_extension_optimises_only_a_model_that_is_passed_to_prepare(engine):
    write("plain.py", "def setup(device): return int")
    result = bench("cpu-intel", "--engine", engine, "--workload", "quick", "--workload", "plain.py")
    found = result.builds["cpu-intel"]["fingerprint"]
    assert found["extension"].startswith("2.8")
    assert found["onednn_kernels"]
    assert result.cell("cpu-intel", "alexnet")["timing"]["work"]["optimised"]
    assert "cpu-intel (not optimised)" in result.markdown


def test_one_build_under_two_names_is_the_same_on_matmul_and_differs_on_nothing(real):
    write("matrix.yaml", f"builds: {{a: {{{real}}}, b: {{{real}}}}}")
    result = decided(bench(budget=150), "b", "matmul")
    assert result.compared("b", "matmul")["verdict"] == "same"
    assert {found["verdict"] for found in result.comparison["comparisons"]} <= {"same", "unsure"}


def test_torch_compile_runs_and_agrees(engine):
    write("matrix.yaml", "matrix: {source: conda, blas: [mkl, openblas]}")
    result = bench(
        "--engine", engine, "--workload", "ops", "--sweep", "op=exp", "--sweep", "mode=compile"
    )
    assert result.cell("cpu-conda-openblas")["agreement"]["kind"] == "agree"
