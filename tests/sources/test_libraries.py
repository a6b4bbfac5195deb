"""Which release of a library goes with a torch, by what the wheels on an index require."""

import pytest

from support.servers import served, wheel
from torchmatrix.model.build import Platform
from torchmatrix.model.errors import BuildError
from torchmatrix.model.settings import Mirrors, Settings
from torchmatrix.sources.upstream.libraries import library_release
from torchmatrix.sources.upstream.lookup import AnswerCache, Lookup


@pytest.fixture
def lookup(tmp_path, own_cache):
    folder = tmp_path / "index/torchvision"
    pinned = {"0.15.2": "2.0.1", "0.23.0": "2.8.0+cpu", "0.24.1": "2.9.1", "0.28.0": "2.13.0"}
    for version, torch in pinned.items():
        wheel(folder, version, name="torchvision", requires=f"torch=={torch}")
    wheel(folder, "0.29.1", name="torchvision", requires="torch>=2.14.0")
    newest = wheel(folder, "0.29.2", name="torchvision", requires="torch>=2.14.0")
    newest.rename(str(newest).replace("cp312-cp312", "py3-none"))
    with served(tmp_path / "index") as url:
        yield Lookup(Settings(mirrors=Mirrors(pypi=url)), Platform(), AnswerCache())


@pytest.mark.parametrize(
    ("torch", "release"),
    [("2.0.1", "0.15.2"), ("2.8.0", "0.23.0"), ("2.13.0", "0.28.0"), ("2.16.0", "0.29.2")],
)
def test_it_is_the_newest_whose_requirement_fits(lookup, torch, release):
    assert library_release("torchvision", torch, None, lookup) == release


def test_a_torch_that_no_release_was_made_for_is_named(lookup):
    with pytest.raises(BuildError, match=r"no release of torchvision goes with torch 2\.9\.0"):
        library_release("torchvision", "2.9.0", None, lookup)
