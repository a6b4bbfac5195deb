import pytest

from support.cli import bench, write


@pytest.mark.slow
def test_cpp_and_python_give_the_same_losses_and_gradients(engine):
    write(
        "matrix.yaml",
        """
        matrix: {source: conda, blas: [mkl, openblas], frontend: [python, cpp]}
        workloads:
          - {name: ae1d, params: {phase: [all, forward, backward, update]}}
          - {name: discriminator, params: {batch: 4}}
          - {name: ae2d, params: {batch: 4, phase: [all, test]}}
          - matmul
        """,
    )
    result = bench("--engine", engine)
    cells = [cell for cell in result.comparison["cells"] if cell["build"].endswith("-cpp")]
    assert [cell["agreement"]["kind"] for cell in cells[:-2]] == ["agree"] * 14
    assert [cell["outcome"]["kind"] for cell in cells[-2:]] == ["skipped"] * 2
    pairs = {(found["build"], found["baseline"]) for found in result.comparison["frontends"]}
    assert pairs == {(f"{name}-cpp", name) for name in ("cpu-conda", "cpu-conda-openblas")}
