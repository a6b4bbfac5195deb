"""Real models agree across BLAS libraries and releases, which only round differently."""

import pytest

from support.cli import bench, write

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
