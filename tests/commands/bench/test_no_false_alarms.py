"""Real builds that only round differently agree, and identical ones are not told apart."""

import pytest

from support.cli import bench, decided, write

pytestmark = pytest.mark.slow

MATRIX = """
    builds:
      newest: {source: conda}
      openblas: {source: conda, blas: openblas}
      old: {source: conda, torch: 2.6.0}
    baseline: newest
    """


def assert_all_agree(result):
    cells = result.comparison["cells"]
    assert {cell["build"] for cell in cells} == {"newest", "openblas", "old"}
    assert [cell for cell in cells if not cell["timing"]] == []
    compared = [cell for cell in cells if cell["build"] != "newest"]
    assert [cell for cell in compared if cell["agreement"]["kind"] != "agree"] == []


def test_every_workload_of_the_full_suite_runs_and_agrees():
    write("matrix.yaml", MATRIX)
    result = bench("--engine", "local", "--workload", "full", "--sweep", "batch=2")
    assert_all_agree(result)
    assert "/epoch" in result.markdown
    assert "GFLOP/s" in result.markdown


@pytest.mark.parametrize(
    "name", ["hf:sentence-transformers/all-MiniLM-L6-v2", "timm:resnet18.a1_in1k"]
)
def test_a_hub_model_runs_and_agrees(engine, name):
    write("matrix.yaml", MATRIX)
    assert_all_agree(bench("--engine", engine, "--workload", name))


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
