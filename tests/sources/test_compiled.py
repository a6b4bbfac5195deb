"""The real source recipe on a small repository with a submodule and a C extension."""

import re
import subprocess
import zipfile
from pathlib import Path

import pytest

from support.cli import bench, torchmatrix, write
from support.repos import repository, toy_torch

pytestmark = pytest.mark.usefixtures("sandbox")


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    return toy_torch(tmp_path_factory.mktemp("a folder"))


def source_matrix(keys):
    write("work.py", "import torch\n\ndef setup(device): return torch.work")
    write("matrix.yaml", f"builds: {{toy: {{{keys}}}}}\nworkloads: work.py")


def log_of(name, sandbox):
    [path] = Path(sandbox["TORCHMATRIX_CACHE"], "torchmatrix-cache/logs").glob(f"{name}*.log")
    return path.read_text()


@pytest.mark.slow
def test_a_branch_is_compared_with_its_merge_base_and_hits_the_cache(engine, repo, sandbox):
    # Other tests compile the same files, and their hits must not count.
    source_matrix("source: source, blas: openblas, build_env: {CCACHE_NAMESPACE: branch}")
    result = bench("toy", "--repo", repo, "--ref", "feature/slow", "--engine", engine, budget=60)
    found = result.compared("feature/slow")
    assert (found["baseline"], found["verdict"]) == ("merge-base", "slower")
    assert result.builds["merge-base"]["fingerprint"]["blas"] == "openblas"
    assert str(repo) not in result.markdown
    # Whichever compiled second had only the one changed file to compile.
    logs = log_of("merge-base", sandbox) + log_of("feature-slow", sandbox)
    assert min(map(int, re.findall(r"Misses: +(\d+)", logs))) == 1


@pytest.mark.slow
def test_a_library_is_built_against_that_torch_and_the_wheels_are_kept(
    engine, repo, tmp_path, sandbox
):
    vision = repository("vision", tmp_path)
    libraries = f"{{torchvision: {{repo: '{vision}'}}}}"
    source_matrix(
        f"source: source, blas: openblas, repo: '{repo}', torch: 2.7, libraries: {libraries}"
    )
    assert "(torch 2.7.1, openblas" in torchmatrix("build", "--engine", engine, "--wheels", "out")
    assert sorted(path.name.split("-")[:2] for path in Path("out/toy").iterdir()) == [
        ["torch", "2.7.1"],
        ["torchvision", "0.22.1"],
    ]
    if engine == "docker":
        image = f"{sandbox['TORCHMATRIX_NAMESPACE']}/toy"
        command = ["docker", "run", "--rm", image, "sh", "-c", "which python gcc c++ cmake ccache"]
        assert subprocess.run(command, capture_output=True).stdout == b"/opt/torch/bin/python\n"


@pytest.mark.slow_in_docker
def test_a_failed_compile_shows_the_first_compiler_error(engine, repo):
    source_matrix(f"source: source, blas: openblas, repo: '{repo}', ref: broken")
    printed = torchmatrix("build", "--engine", engine, status=1)
    assert re.search(r"FAILED: .*\n +\S*module.c:\d+:\d+: error: .missing. undeclared", printed)


def test_an_archive_builds_with_blis_and_pre_build_and_build_env_stay_text(repo, tmp_path):
    subprocess.run(
        ["tar", "-czf", "tree.tar.gz", "--exclude=.git", "-C", repo.parent, repo.name], check=True
    )
    source_matrix(
        "source: source, blas: blis, archive: tree.tar.gz, build_env: {NOTE: '$(id) \"x\"'}, "
        "pre_build: 'echo \"# $NOTE\" >torch/note.py'"
    )
    assert "blis" in torchmatrix("build", "--engine", "local", "--wheels", "out")
    with zipfile.ZipFile(next(Path("out/toy").iterdir())) as archive:
        assert archive.read("torch/note.py") == b'# $(id) "x"\n'


@pytest.mark.slow
def test_the_rendered_source_dockerfile_builds_with_plain_docker_build(client, repo, sandbox):
    source_matrix(f"source: source, blas: openblas, repo: '{repo}'")
    torchmatrix("build", "--engine", "docker")
    torchmatrix("render", "--out", "out")
    tag = f"{sandbox['TORCHMATRIX_NAMESPACE']}/plain-source"
    subprocess.run(["docker", "build", "--quiet", "--tag", tag, "out/toy"], check=True)
    command = ["docker", "run", "--rm", tag, "python", "-c", "import torch; print(torch.work())"]
    assert subprocess.check_output(command) == b"42.0\n"


@pytest.mark.slow
def test_an_intel_fork_gets_mkl_and_runs_onednn_kernels(client, repo):
    source_matrix(f"source: intel, repo: '{repo}', ref: main, system_packages: libdnnl-dev")
    found = bench("--engine", "docker").builds["toy"]["fingerprint"]
    assert found["blas"] == "mkl"
    assert found["onednn_kernels"]


@pytest.mark.slow
def test_a_host_compiler_that_nvcc_refuses_stops_the_compile_before_cmake(client, repo, sandbox):
    keys = "cuda: 13.2, cudnn: false, blas: openblas, build_env: {CUDAHOSTCXX: /bin/false}"
    source_matrix(f"source: source, repo: '{repo}', {keys}")
    printed = torchmatrix("build", "--engine", "docker", status=1)
    assert "nvcc does not work with /bin/false" in printed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cuda", "archs"), [("11", [50, 60, 70, 75, 80, 86, 90]), ("13.2", [75, 80, 86, 90, 100, 120])]
)
def test_a_cuda_recipe_compiles_for_its_architectures(
    client, repo, sandbox, discarded, cuda, archs
):
    source_matrix(f"source: source, cuda: {cuda}, cudnn: false, blas: openblas, repo: '{repo}'")
    torchmatrix("build", "--engine", "docker", "--wheels", "out")
    with zipfile.ZipFile(next(Path("out/toy").iterdir())) as archive:
        module = archive.read("torch/_C.so")
    image = f"{sandbox['TORCHMATRIX_NAMESPACE']}/toy"
    script = "import triton; print(triton.__version__)"
    version = subprocess.check_output(["docker", "run", "--rm", image, "python", "-c", script])
    assert version == b"3.3.1\n"
    toolchains = client.images(f"{sandbox['TORCHMATRIX_NAMESPACE']}/toolchain")
    newest = max(toolchains, key=lambda image: image["Created"])["Id"]
    script = "cat >/tmp/m.so && PATH=$PATH:/opt/torch/bin cuobjdump --list-elf /tmp/m.so"
    listing = subprocess.check_output(
        ["docker", "run", "--rm", "-i", newest, "sh", "-c", script], input=module
    )
    print(listing.decode())
    assert sorted({int(arch) for arch in re.findall(rb"sm_(\d+)", listing)}) == archs


def test_a_feature_that_cmake_did_not_find_stops_the_compile_there(repo, sandbox):
    source_matrix(f"source: source, blas: openblas, repo: '{repo}', build_env: {{USE_CUDNN: 1}}")
    assert "CMake did not find cuDNN" in torchmatrix("build", "--engine", "local", status=1)
    assert "Building C object" not in log_of("toy", sandbox)
