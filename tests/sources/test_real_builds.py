"""Builds that take gigabytes."""

import pytest

from support.cli import bench, write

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
