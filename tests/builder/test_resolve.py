import pytest

from support.repos import git, toy_torch
from support.servers import closed_url, served, wheel
from torchmatrix.builder.align import align
from torchmatrix.builder.resolve import resolve
from torchmatrix.model.build import Build, Platform, Tree
from torchmatrix.model.errors import BuildError, InputError, UnreachableError
from torchmatrix.model.settings import Mirrors, Settings
from torchmatrix.sources.offer import Offer
from torchmatrix.sources.upstream.git import commit_of, merge_base
from torchmatrix.sources.upstream.lookup import AnswerCache, Lookup

pytestmark = pytest.mark.usefixtures("own_cache")


def lookup(refresh=False, **mirrors):
    closed = {name: closed_url() for name in ("pypi", "pytorch", "conda", "git")}
    return Lookup(Settings(mirrors=Mirrors(**closed | mirrors)), Platform(), AnswerCache(refresh))


@pytest.fixture
def indexes(tmp_path):
    listed = {
        "cpu": ["2.7.1+cpu", "2.8.0+cpu", "2.9.1+cpu", "2.10.0rc1+cpu"],
        "cu118": ["2.7.1+cu118"],
        "cu126": ["2.8.0+cu126", "2.9.1+cu126"],
        "cu128": ["2.9.1+cu128"],
        "cu147": ["2.30.0+cu147"],
        "pypi": ["2.0.1", "2.8.0", "2.10.0"],
    }
    for index, versions in listed.items():
        for version in versions:
            wheel(tmp_path / "www" / index / "torch", version)
    wheel(tmp_path / "www/pypi/torch", "2.30.0", requires="cuda-toolkit[cudart]==14.7.1")
    extension = tmp_path / "www/pypi/intel-extension-for-pytorch"
    wheel(extension, "2.8.0", name="intel_extension_for_pytorch")
    with served(tmp_path / "www") as url:
        yield url


def test_a_cuda_major_means_its_newest_index(indexes):
    [found] = resolve([Build("a", cuda="12")], lookup(pytorch=indexes)).values()
    assert (found.torch, found.cuda, found.index) == ("2.9.1", "12.8", f"{indexes}/cu128")
    assert found.substitution is None


@pytest.mark.parametrize(
    ("other", "shared"), [(Build("b", cuda="11"), "2.7.1"), (Build("b", "intel"), "2.8.0")]
)
def test_latest_is_the_newest_torch_that_every_build_has(indexes, other, shared):
    found = resolve([Build("a"), other], lookup(pytorch=indexes, pypi=f"{indexes}/pypi"))
    assert [each.torch for each in found.values()] == [shared, shared]


@pytest.mark.parametrize(
    ("cuda", "torch"), [(None, "2.30.0"), ("11", "2.0.1"), ("12", "2.10.0"), ("14", "2.30.0")]
)
def test_pypi_stands_in_for_an_unreachable_index_and_says_so(indexes, cuda, torch):
    [found] = resolve([Build("a", cuda=cuda)], lookup(pypi=f"{indexes}/pypi")).values()
    assert (found.torch, found.index) == (torch, None)
    assert "could not be reached" in found.substitution


def test_a_cuda_that_no_table_has_is_found_on_the_index_and_in_the_metadata(indexes):
    for mirrors in ({"pytorch": indexes}, {"pypi": f"{indexes}/pypi"}):
        [found] = resolve([Build("a", cuda="14")], lookup(**mirrors)).values()
        assert (found.torch, found.cuda) == ("2.30.0", "14.7")


def test_a_missing_version_fails_its_own_build_and_lists_the_others(indexes):
    found = resolve([Build("a", torch="2.5"), Build("b")], lookup(pytorch=indexes))
    assert isinstance(found["a"], BuildError)
    assert "has no torch 2.5; it has 2.7.1, 2.8.0, 2.9.1" in str(found["a"])
    assert found["b"].torch == "2.9.1"


def test_what_was_resolved_once_resolves_offline(tmp_path):
    wheel(tmp_path / "www/cpu/torch", "2.8.0+cpu")
    with served(tmp_path / "www") as url:
        online = resolve([Build("a")], lookup(pytorch=url))
    assert resolve([Build("a")], lookup(refresh=True, pytorch=url)) == online


def test_a_pinned_build_does_not_hold_back_latest_but_shares_its_python():
    offers = {
        "latest": [Offer(t, p) for t in ("2.1.2", "2.9.1") for p in ("3.11", "3.12")],
        "old": [Offer("2.1.2", "3.10"), Offer("2.1.2", "3.11")],
    }
    chosen = align([Build("latest"), Build("old", torch="2.1.2")], offers)
    assert chosen == {"latest": Offer("2.9.1", "3.11"), "old": Offer("2.1.2", "3.11")}


def test_a_build_with_nothing_in_common_keeps_its_own_newest():
    offers = {"a": [Offer("2.8.0", "3.12"), Offer("2.9.1", "3.12")], "c": [Offer("2.0.1", "3.11")]}
    offers["b"] = offers["a"][:1]
    chosen = align([Build(name) for name in offers], offers)
    assert {name: offer.torch for name, offer in chosen.items()} == {
        "a": "2.8.0",
        "b": "2.8.0",
        "c": "2.0.1",
    }


@pytest.mark.integration
def test_conda_cuda_is_pinned_to_a_cuda_package_with_no_gpu_here():
    [found] = resolve([Build("a", "conda", cuda="12")], lookup(conda=None)).values()
    assert found.cuda.startswith("12.")
    assert any(spec.startswith("pytorch ==") and " cuda12" in spec for spec in found.conda_specs)


def test_an_unreachable_repository_says_how_to_use_a_mirror():
    [found] = resolve([Build("a", "source", cuda="11")], lookup()).values()
    assert isinstance(found, UnreachableError)
    assert "mirrors.git" in str(found)


@pytest.fixture(params=["path", "url"])
def repo(request, tmp_path):
    """The folder, and how the build names it."""
    folder = toy_torch(tmp_path)
    git(folder, "update-ref", "refs/pull/7/head", "feature/slow")
    return folder, str(folder) if request.param == "path" else f"file://{folder}"


def test_branches_tags_commits_and_pull_requests_become_commits(repo):
    folder, place = repo
    slow, tagged = (git(folder, "rev-parse", ref) for ref in ("feature/slow", "v2.7.1^{commit}"))
    refs = {"feature/slow": slow, "pull/7": slow, "#7": slow, slow[:8]: slow, "v2.7.1": tagged}
    assert {ref: commit_of(place, ref, lookup()) for ref in refs} == refs


def test_a_wrong_ref_gets_the_nearest_one_and_a_dash_is_no_option(repo):
    with pytest.raises(BuildError, match='did you mean "feature/slow"'):
        commit_of(repo[1], "feature/slwo", lookup())
    with pytest.raises(BuildError, match='unknown ref "--all"'):
        commit_of(repo[1], "--all", lookup())


def test_the_merge_base_is_where_the_branch_left_main(repo):
    folder, place = repo
    expected = tuple(git(folder, "rev-parse", ref) for ref in ("feature/slow", "v2.7.1^{commit}"))
    assert merge_base(place, "feature/slow", None, lookup()) == expected
    with pytest.raises(InputError, match="no commits of its own"):
        merge_base(place, "main", None, lookup())


def test_a_release_is_found_by_its_tag_with_the_newest_toolkit_for_it(repo):
    build = Build("a", "source", cuda="11", torch="2.7", tree=Tree(repo[1]))
    [found] = resolve([build], lookup()).values()
    assert (found.torch, found.cuda) == ("2.7.1", "11.8")
    assert found.trees["torch"].ref == git(repo[0], "rev-parse", "v2.7.1^{commit}")
