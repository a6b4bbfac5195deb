"""Fails once PyPI has a torch that the release tables lack or describe wrongly."""

import pytest

from torchmatrix.model.build import Platform
from torchmatrix.model.releases import numbers, release_of
from torchmatrix.model.settings import Settings
from torchmatrix.sources.upstream.files import PUBLIC, releases_on
from torchmatrix.sources.upstream.indexes import file_name, wheel_versions
from torchmatrix.sources.upstream.lookup import open_lookup
from torchmatrix.sources.upstream.metadata import requirements_of


@pytest.mark.slow
def test_the_tables_have_the_newest_torch(own_cache):
    lookup = open_lookup(Settings(), Platform())
    releases = releases_on(PUBLIC, "torch", lookup)
    newest = max(version for version in releases if not version.is_prerelease)
    release = release_of(str(newest))
    assert release, f"add torch {newest} to model/releases.py"
    wheels = {
        numbers(found[1])[1]: url
        for url in releases[newest]
        if (found := wheel_versions(file_name(url), Platform(), prereleases=False))
    }
    assert (min(wheels), max(wheels)) == release.pythons
    needs = requirements_of(wheels[min(wheels)], lookup)
    [toolkit] = {str(each.specifier) for each in needs if each.name == "cuda-toolkit"}
    assert toolkit.startswith(f"=={release.pypi_cuda}.")
