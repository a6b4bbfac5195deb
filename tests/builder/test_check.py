from dataclasses import replace

import pytest

from torchmatrix.builder.check import mismatches
from torchmatrix.model.build import Build, Resolved, Tree
from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.settings import Mirrors, Settings
from torchmatrix.sources import recipe_for

FOUND = Fingerprint("2.8.0+cpu", "3.12.4", blas="mkl", onednn="3.7", commit="a" * 40)


def resolved(cuda=None, ref="a" * 40, **axes):
    trees = {"torch": Tree("/repo", ref)}
    return Resolved(Build("b", cuda=cuda, **axes), "2.8.0", "3.12", cuda, trees=trees)


def test_a_build_that_is_as_asked_passes():
    assert mismatches(resolved(), FOUND) == []


@pytest.mark.parametrize(
    ("asked", "found", "message"),
    [
        (resolved(), {"torch": "2.9.0"}, "asked for torch 2.8.0, but it is 2.9.0"),
        (resolved(), {"python": "3.11.1"}, "asked for Python 3.12"),
        (resolved(source="conda", blas="openblas"), {}, "asked for openblas, but it runs on mkl"),
        (resolved(source="source", blas="mkl"), {"blas": None}, "no BLAS that we know"),
        (resolved("12.8"), {}, "asked for CUDA 12.8, but it is a CPU build"),
        (resolved(), {"cuda": "12.8"}, "asked for a CPU build"),
        (resolved(source="source", ref="b" * 40), {}, "asked for commit bbb"),
        (resolved("12.8", source="source"), {"cuda": "12.8"}, "asked for cudnn: true"),
        (resolved(source="source", switches={"onednn": False}), {}, "asked for onednn: false"),
        (resolved(source="intel"), {}, "its verbose output shows no kernel"),
        (resolved(libraries={"torchvision": Tree()}), {}, "torchvision, but it does not import"),
    ],
)
def test_a_build_that_is_not_as_asked_fails(asked, found, message):
    assert message in "; ".join(mismatches(asked, replace(FOUND, **found)))


def test_a_key_follows_the_commit_and_not_the_name_env_or_mirror():
    def key(found, settings=None):
        return recipe_for(found, settings or Settings()).key

    first = resolved(source="source")
    renamed = replace(first, build=replace(first.build, name="other", env={"OMP_NUM_THREADS": "1"}))
    assert key(renamed, Settings(mirrors=Mirrors(pypi="https://example.org"))) == key(first)
    assert key(resolved(source="source", ref="b" * 40)) != key(first)
    assert key(resolved(source="source", build_env={"USE_XNNPACK": "0"})) != key(first)
