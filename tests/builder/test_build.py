"""Wheel builds on both engines, with small wheels, from an empty cache and namespace."""

import subprocess
from pathlib import Path

import pytest

from support.cli import bench, torchmatrix, write
from support.servers import served, wheel
from torchmatrix.builder.builder import open_builder
from torchmatrix.model.settings import Credential
from torchmatrix.system.gpus import host_cards

pytestmark = pytest.mark.usefixtures("sandbox")
PASSWORD = "s3cret-p@ss"


@pytest.mark.slow_in_docker
def test_a_failed_build_shows_its_log_and_the_others_are_built_once(engine, tmp_path):
    good, liar = wheel(tmp_path, "2.8.0"), wheel(tmp_path, "2.8.1", says="2.1.0")
    broken = tmp_path / good.name.replace("2.8.0", "2.8.2")
    broken.write_text("not a zip file")
    builds = ", ".join(
        f"{n}: {{wheel: '{p}'}}" for n, p in {"broken": broken, "good": good, "liar": liar}.items()
    )
    write("matrix.yaml", f"builds: {{{builds}}}")
    printed = torchmatrix("build", "--engine", engine, status=1)
    assert "good: built in" in printed
    assert "broken: FAILED: wheels.sh ended with status" in printed
    assert broken.name in printed.partition("broken: FAILED")[2].partition("Full log")[0]
    assert "liar: FAILED: asked for torch 2.8.1, but it is 2.1.0" in printed

    again = torchmatrix("build", "good", "liar", "--engine", engine, status=1)
    assert "good: up to date" in again
    assert "liar: FAILED" in again
    assert "building" not in again


@pytest.mark.slow_in_docker
def test_an_index_with_a_password_works_and_the_password_is_kept_nowhere(
    engine, tmp_path, sandbox, request
):
    wheel(tmp_path / "www/torch", "2.7.0")
    write("idle.py", "def setup(device): return int")
    with served(tmp_path / "www", authorization=Credential("", "me", PASSWORD).header) as url:
        secret_url = url.replace("://", "://me:s3cret-p%40ss@")
        write("matrix.yaml", f"builds: {{private: {{index: '{secret_url}'}}}}\nworkloads: idle.py")
        result = bench("--engine", engine)
        torchmatrix("render", "--out", "rendered")
    assert result.builds["private"]["fingerprint"]["torch"] == "2.7.0"
    assert "s3cret" not in result.printed
    places = ["run", "rendered", sandbox["TORCHMATRIX_CACHE"]]
    if engine == "docker":
        client = request.getfixturevalue("client")
        with Path("image.tar").open("wb") as file:
            file.writelines(client.get_image(f"{sandbox['TORCHMATRIX_NAMESPACE']}/private:latest"))
        places.append("image.tar")
        assert "s3cret" not in str(
            [client.inspect_image(i) for i in client.images(all=True, quiet=True)]
        )
    search = ["grep", "-rlF", "s3cret-p"]
    done = subprocess.run([*search, *places], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (1, "", ""), "1 means found nowhere"
    assert subprocess.run([*search, "matrix.yaml"], capture_output=True).returncode == 0


@pytest.mark.slow
def test_a_rendered_folder_builds_with_plain_docker_build(client, tmp_path, sandbox):
    write(
        "matrix.yaml",
        f"builds: {{mine: {{wheel: '{wheel(tmp_path, '2.6.0', '311')}', python: system}}}}",
    )
    torchmatrix("build", "--engine", "docker")
    torchmatrix("render", "--out", "out")
    tag = f"{sandbox['TORCHMATRIX_NAMESPACE']}/plain"
    subprocess.run(["docker", "build", "--quiet", "--tag", tag, "out/mine"], check=True)
    command = [
        "docker",
        "run",
        "--rm",
        tag,
        "python",
        "-c",
        "import torch; print(torch.__version__)",
    ]
    assert subprocess.check_output(command, text=True) == "2.6.0\n"


@pytest.mark.skipif(bool(host_cards()), reason="this host has a GPU")
@pytest.mark.slow_in_docker
def test_with_no_gpu_a_cuda_build_runs_its_cpu_cases_and_skips_the_rest(engine, tmp_path):
    write("idle.py", "def setup(device): return int")
    path = wheel(tmp_path, "2.8.0+cu128", cuda="12.8")
    write("matrix.yaml", f"builds: {{gpu: {{wheel: '{path}', cuda: 12}}}}\nworkloads: idle.py")
    result = bench("--engine", engine)
    assert result.cell("gpu", "device=cpu")["timing"]
    outcome = result.cell("gpu", "device=cuda")["outcome"]
    assert outcome["kind"] == "skipped"
    assert "no GPU" in outcome["reason"]
    assert "--require-gpu: gpu has no GPU" in torchmatrix(
        "bench", "--engine", engine, "--require-gpu", status=3
    )


def test_a_full_disk_stops_a_build_before_it_starts(matrix_of, tmp_path, monkeypatch):
    matrix = matrix_of(f"builds: {{a: {{wheel: '{wheel(tmp_path, '2.9.0')}', cuda: 13}}}}")
    builder = open_builder(matrix, matrix.builds, "local")
    monkeypatch.setattr(builder.engine, "free_bytes", lambda: 10**9)
    monkeypatch.setattr(builder.engine, "install", pytest.fail)
    [failed] = builder.prepare(matrix.builds)
    assert "GB of disk" in str(failed.error)
    assert failed.error.exit_code == 3


def test_a_mirror_of_pytorchs_index_may_answer_403_for_what_it_lacks(tmp_path):
    wheel(tmp_path / "www/cpu/torch", "2.8.0+cpu")
    write("matrix.yaml", "builds: {a: {python: '3.12', blas: mkl}}")
    with served(tmp_path / "www", missing=403) as url:
        env = {"TORCHMATRIX_MIRROR_PYTORCH": url}
        printed = torchmatrix("build", "--engine", "local", env=env, status=1)
    # numpy came from PyPI and the install ended, for the check to find that this torch is a toy.
    assert "asked for mkl, but it runs on no BLAS" in printed


def test_a_requirement_that_pip_must_build_from_source_installs(quick):
    write("idle.py", "import patch\ndef setup(device): return int")
    workload = "{file: idle.py, requirements: patch==1.16}"  # it has no wheel
    write("matrix.yaml", f"builds: {{a: {{{quick}}}}}\nworkloads: {workload}")
    assert bench().cell("a")["timing"]
