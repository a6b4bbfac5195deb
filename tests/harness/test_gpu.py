"""Runs wherever there is a GPU.

TORCHMATRIX_TESTS_CUDA_PYTHON names an interpreter with a CUDA torch; else one is built.
"""

import os

import pytest

from support.cli import bench, torchmatrix, write
from torchmatrix.system.gpus import driver_version

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not driver_version(), reason="no NVIDIA GPU")]


@pytest.fixture
def keys():
    python = os.environ.get("TORCHMATRIX_TESTS_CUDA_PYTHON")
    return f"source: existing, python: '{python}'" if python else "source: pip, cuda: 12"


def test_the_gpu_is_recorded_and_cudnn_modes_are_swept(keys):
    write(
        "matrix.yaml",
        f"""
        builds: {{a: {{{keys}}}, b: {{{keys}}}}}
        workloads: {{name: alexnet, device: cuda, cudnn: [deterministic, benchmark]}}
        """,
    )
    result = bench("--require-gpu")
    found = result.builds["b"]["fingerprint"]
    assert found["gpu"]["driver"] == driver_version()
    assert found["cudnn"]
    for mode in ("deterministic", "benchmark"):
        cell = result.cell("b", mode)
        assert cell["timing"]["peak_gpu_memory"] > 23_272_266 * 4
        assert cell["agreement"]["kind"] == "agree"


def test_a_turn_waits_for_the_gpu_and_a_case_cannot_stay_on_the_cpu(keys):
    write(
        "work.py",
        """
        import torch

        def setup(device, where):
            x = torch.ones(1, device=where)
            if where == "cpu":
                return lambda: x + 1
            return lambda: (torch.cuda._sleep(20_000_000), x)[1]
        """,
    )
    workload = "{file: work.py, device: cuda, params: {where: [cuda, cpu]}}"
    write("matrix.yaml", f"builds: {{a: {{{keys}}}}}\nworkloads: {workload}")
    result = bench(status=1)
    # Launching takes microseconds, and no GPU runs twenty million cycles in four milliseconds.
    assert result.cell("a", "where=cuda")["timing"]["seconds"] > 0.004
    assert "put nothing on the GPU" in result.cell("a", "where=cpu")["outcome"]["reason"]


def test_gpus_none_hides_the_gpu(keys):
    write("matrix.yaml", f"builds: {{a: {{{keys}}}}}")
    assert "--require-gpu" in torchmatrix("bench", "--gpus", "none", "--require-gpu", status=3)
