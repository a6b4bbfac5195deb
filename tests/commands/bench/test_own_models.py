"""What a user brings: files, requirements, scripts, hub models and TorchBench."""

import pytest

from support.cli import bench, torchmatrix, write
from support.repos import repository


@pytest.fixture
def pair(real):
    return f"builds: {{a: {{{real}}}, b: {{{real}}}}}\n"


@pytest.mark.slow_in_docker
def test_a_file_gets_its_siblings_data_and_requirements_and_its_three_parts_are_used(pair):
    write("project/layers/__init__.py", "from helper import WIDTH")
    write("project/helper.py", "WIDTH = int(open('width.txt').read())")
    write("project/width.txt", "16")
    write("project/weights/scale-2.txt", "2")
    write(
        "project/model.py",
        """
        import glob, einops, torch
        from layers import WIDTH

        def setup(device):
            state = torch.zeros(WIDTH, int(open(glob.glob("w*/scale*")[0]).read()))
            return {
                "step": lambda: state.add_(1),
                "reset": state.zero_,
                "outputs": lambda: einops.rearrange(state, "a b -> b a"),
                "samples": state.numel(),
            }
        """,
    )
    workload = "{file: project/model.py, requirements: [einops, torch], files: project/weights}"
    write("matrix.yaml", f"{pair}workloads: {workload}")
    result = bench()
    assert result.cell("b")["timing"]["work"]["samples"] == 32
    assert result.cell("b")["agreement"]["kind"] == "agree"
    packages = result.builds["b"]["fingerprint"]["packages"]
    assert "einops" in packages
    assert not any(name.startswith("nvidia") for name in packages), "pip brought another torch"


@pytest.mark.slow_in_docker
def test_a_requirement_that_needs_another_torch_fails_the_build(real):
    write("model.py", "def setup(device): return int")
    write(
        "matrix.yaml",
        f"builds: {{a: {{{real}}}}}\nworkloads: {{file: model.py, requirements: torch<2}}",
    )
    assert "a: FAILED: model needs torch<2" in torchmatrix("build", status=1)


@pytest.mark.slow_in_docker
def test_a_script_and_a_command_are_timed_whole_with_the_builds_python(pair):
    write(
        "train.py",
        "import importlib.util as u, sys\nassert u.find_spec('torch') and sys.argv[1] == 'a b'",
    )
    write(
        "matrix.yaml",
        f"{pair}workloads: [\"script:train.py 'a b'\", {{command: sh -c 'echo no >&2; exit 3'}}]",
    )
    result = bench(status=1)
    assert result.cell("b", "train")["timing"]["work"]["unit"] == "runs"
    assert result.cell("b", "train")["timing"]["seconds"] > 0.002, "no Python starts faster"
    outcome = result.cell("b", "sh[")["outcome"]
    assert (outcome["reason"], outcome["detail"]) == ("the command ended with status 3", "no")


@pytest.mark.slow
def test_a_torchbench_tree_installs_into_a_build_and_keeps_its_torch(pair, tmp_path):
    repo = repository("torchbench", tmp_path)
    workload = (
        f"{{name: 'torchbench:tiny', repo: '{repo}', ref: main, params: {{test: [eval, train]}}}}"
    )
    write("matrix.yaml", f"{pair}workloads: {workload}")
    result = bench()
    assert result.cell("b", "test=eval")["agreement"]["kind"] == "agree"
    assert result.cell("b", "test=train")["outcome"]["reason"] == "tiny has no Train test"
    assert result.builds["b"]["fingerprint"]["blas"] == "openblas"
