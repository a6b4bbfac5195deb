"""The watch over PyTorch's CMake, on summaries in its format."""

import subprocess
import sys

import pytest

from support.cli import ROOT
from torchmatrix.model.build import Build, Resolved, Tree
from torchmatrix.model.settings import Settings
from torchmatrix.sources import recipe_for

SUMMARY = {"USE_CUDA": "ON", "  USE_CUDNN": "ON", "USE_BLAS": "1", "  BLAS": "mkl"}
SUMMARY |= {"USE_MKL": "ON", "USE_MKLDNN": "ON"}
ASKED = {"BLAS": "MKL", "USE_CUDA": "1", "USE_CUDNN": "1", "USE_MKLDNN": "1", "USE_MAGMA": "1"}


def watched(changes, asked=ASKED, warning="", status=0):
    lines = [f"--   {name:22}: {value}" for name, value in (SUMMARY | changes).items()]
    text = "\n".join([warning, *lines, "-- Configuring done (41.2s)", "[1/7000] Building"])
    build = [sys.executable, "-c", f"print({text!r}); exit({status})"]
    command = [sys.executable, ROOT / "docker/scripts/configured.py", *build]
    return subprocess.run(command, env=asked, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("changes", "warning", "message"),
    [
        ({"  USE_CUDNN": "OFF"}, "", "did not find cuDNN"),
        ({"USE_CUDA": "OFF"}, "", "did not find CUDA"),
        ({"USE_MKLDNN": "OFF"}, "", "did not find oneDNN"),
        ({"USE_MKL": "OFF"}, "", "did not find MKL"),
        ({"  BLAS": "open"}, "", "took OpenBLAS in place of MKL"),
        ({}, "-- MAGMA not found. Compiling without MAGMA support", "did not find MAGMA"),
    ],
)
def test_a_feature_that_cmake_dropped_stops_the_compile(changes, warning, message):
    done = watched(changes, warning=warning)
    assert done.returncode == 1
    assert f"error: CMake {message}" in done.stdout
    assert "Building" not in done.stdout


def test_otherwise_the_build_goes_on_and_keeps_its_status():
    assert "Building" in watched({}).stdout
    assert watched({}, status=7).returncode == 7
    plain = {"  USE_CUDNN": "OFF", "USE_MKL": "OFF", "  BLAS": "open"}
    assert watched(plain, {"BLAS": "OpenBLAS", "USE_CUDNN": "0"}).returncode == 0


@pytest.mark.parametrize("blas", ["mkl", "openblas"])
def test_magma_is_given_the_builds_own_blas(blas):
    build = Build("b", "source", "12", blas, switches={"magma": True})
    resolved = Resolved(build, "2.8.0", "3.12", "12.8", trees={"torch": Tree("/repo", "a" * 40)})
    assert f"libblas * *{blas}" in recipe_for(resolved, Settings()).toolchain.steps[0].args
