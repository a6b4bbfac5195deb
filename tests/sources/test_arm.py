"""Which builds an Arm machine gets, and what PyPI's real wheels for it hold."""

import pytest

from support.cli import ROOT
from torchmatrix.builder.resolve import resolve
from torchmatrix.matrix.load import load_matrix
from torchmatrix.matrix.selection import select
from torchmatrix.model.build import Build, Platform
from torchmatrix.model.releases import wheel_blas
from torchmatrix.model.settings import Mirrors, Settings
from torchmatrix.sources import why_not
from torchmatrix.sources.upstream.indexes import file_name, wheel_versions
from torchmatrix.sources.upstream.lookup import open_lookup
from torchmatrix.sources.upstream.metadata import _opened, requirements_of
from torchmatrix.sources.upstream.package_files import PUBLIC, releases_on
from torchmatrix.sources.upstream.pypi import cuda_in_metadata, cuda_on_pypi

LINUX, MAC = Platform("linux", "aarch64"), Platform("darwin", "aarch64")
SETTINGS = Settings(mirrors=Mirrors(pytorch="http://127.0.0.1:1/closed"))


@pytest.mark.parametrize("platform", [LINUX, MAC])
def test_plain_bench_picks_builds_that_exist_there(platform):
    chosen = select(load_matrix(ROOT / "matrix.yaml"), [], platform)
    assert [build.name for build in chosen] == ["cpu-pip", "cpu-conda"]


@pytest.mark.parametrize(
    ("platform", "keys", "reason"),
    [
        (MAC, {"blas": "accelerate"}, None),
        (MAC, {"blas": "openblas"}, "Accelerate built in"),
        (MAC, {"blas": "mkl"}, "only for x86-64"),
        (LINUX, {"blas": "nvpl", "cuda": "13"}, None),
        (LINUX, {"blas": "openblas", "cuda": "13"}, "NVPL built in"),
        (LINUX, {"blas": "accelerate", "source": "conda"}, "only on macOS"),
        (LINUX, {"blas": "nvpl", "source": "source"}, "a compile can link"),
        (Platform(), {"blas": "nvpl", "source": "conda"}, "only for Linux on aarch64"),
    ],
)
def test_a_blas_that_is_not_there_is_refused_before_any_download(platform, keys, reason):
    found = why_not(Build("a", **keys), platform)
    assert reason in found if reason else found is None


def test_a_mac_may_select_what_only_its_docker_engine_has(matrix_of, own_cache):
    builds = select(matrix_of("builds: {a: {blas: openblas}}"), ["a"], MAC)
    [refusal] = resolve(builds, open_lookup(SETTINGS, MAC)).values()
    assert "Accelerate built in" in str(refusal)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("platform", "torch"),
    [(MAC, "2.16.0"), (LINUX, "2.16.0"), (LINUX, "2.11.0"), (LINUX, "2.10.0")],
)
def test_the_real_wheels_hold_the_blas_and_cuda_that_we_expect(own_cache, platform, torch):
    lookup = open_lookup(SETTINGS, platform)
    urls = next(x for v, x in releases_on(PUBLIC, "torch", lookup).items() if str(v) == torch)
    url = next(x for x in urls if wheel_versions(file_name(x), platform, prereleases=False))
    with _opened(url, lookup) as archive:
        [library] = [name for name in archive.namelist() if "/libtorch_cpu." in name]
        names = " ".join([*archive.namelist(), *(x.name for x in requirements_of(url, lookup))])
        if platform == MAC:  # the libraries that it links are listed at its start
            names += archive.open(library).read(1 << 16).decode("latin-1")
    marks = {"accelerate": "Accelerate.framework", "nvpl": "nvpl_blas", "openblas": "libopenblas"}
    cuda = cuda_on_pypi(torch, lookup)
    assert cuda == cuda_in_metadata(torch, lookup)
    blas = wheel_blas(platform, has_cuda=bool(cuda))
    assert [name for name, mark in marks.items() if mark in names] == [blas]
    [found] = resolve([Build("a", cuda=cuda, blas=blas, torch=torch)], lookup).values()
    assert found.torch == torch
