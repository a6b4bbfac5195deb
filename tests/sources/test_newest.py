"""These fail once PyPI has a torch that the release tables or the harness do not know."""

import subprocess

import pytest

from support.cli import ROOT
from torchmatrix.builder.builder import open_builder
from torchmatrix.model.build import Platform
from torchmatrix.model.releases import numbers, release_of
from torchmatrix.model.settings import Settings
from torchmatrix.sources.upstream.indexes import wheels_on
from torchmatrix.sources.upstream.lookup import open_lookup
from torchmatrix.sources.upstream.pypi import cuda_in_metadata

pytestmark = pytest.mark.slow


@pytest.fixture
def newest(own_cache):
    """Its version, and the minor versions of the Pythons that it has wheels for."""
    lookup = open_lookup(Settings(), Platform())
    wheels = wheels_on(lookup.settings.mirrors.pypi, "torch", lookup)
    version = max((torch for torch, _ in wheels), key=numbers)
    return version, [numbers(python)[1] for torch, python in wheels if torch == version]


def test_the_tables_have_the_newest_torch(newest):
    version, pythons = newest
    release = release_of(version)
    assert release, f"add torch {version} to model/releases.py"
    assert (min(pythons), max(pythons)) == release.pythons
    assert cuda_in_metadata(version, open_lookup(Settings(), Platform())) == release.pypi_cuda


@pytest.mark.usefixtures("discarded")
def test_the_newest_torch_installs_with_its_libraries_and_has_our_private_names(newest, matrix_of):
    matrix = matrix_of("builds: {a: {source: pip, libraries: [torchvision, torchaudio]}}")
    [ready] = open_builder(matrix, matrix.builds, "local").prepare_all(matrix.builds)
    assert numbers(ready.fingerprint.torch) == numbers(newest[0])
    assert set(ready.fingerprint.libraries) == {"torchvision", "torchaudio"}
    command = [ready.install.python, ROOT / "tests/support/private_names.py"]
    done = subprocess.run(command, env={"PYTHONPATH": ROOT}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
