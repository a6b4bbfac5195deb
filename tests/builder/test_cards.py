"""Which offers are chosen for a card, and what stops a compile before it starts."""

from dataclasses import replace

import pytest

from support.machines import GTX_1070, H100, RTX_3060, RTX_5090, V100, gpu_workers, plug_in
from support.repos import toy_torch
from support.servers import closed_url
from torchmatrix.builder.builder import open_builder
from torchmatrix.builder.probe import probe
from torchmatrix.builder.resolve import resolve
from torchmatrix.model.build import Build, Platform
from torchmatrix.model.engine import Install
from torchmatrix.model.errors import BuildError, UnreachableError
from torchmatrix.model.settings import Settings
from torchmatrix.sources import SOURCES
from torchmatrix.sources.upstream.lookup import AnswerCache, Lookup
from torchmatrix.system.gpus import host_cards

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture
def from_tables(monkeypatch):
    """Resolves as if every index held what the release tables say."""

    def unreachable(*_):
        raise UnreachableError("closed")

    for name in ("pip", "conda", "source", "intel"):
        monkeypatch.setattr(type(SOURCES[name]), "offers", unreachable)
        monkeypatch.setattr(type(SOURCES[name]), "conflict", unreachable)
    settings = Settings()
    settings = replace(settings, mirrors=replace(settings.mirrors, git=closed_url()))

    def resolved(builds, *cards):
        plug_in(monkeypatch, *cards)
        card = next(iter(host_cards()), None)
        lookup = Lookup(settings, Platform(), AnswerCache())
        found = resolve(builds, lookup, card=card, offline_ok=True)
        return {name: (each.torch, each.cuda) for name, each in found.items()}

    return resolved


@pytest.mark.parametrize(
    ("card", "source", "expected"),
    [
        (GTX_1070, "pip", ("2.13.0", "12.6")),
        (V100, "pip", ("2.13.0", "12.6")),
        (V100, "source", ("2.13.0", "12.6")),
        (RTX_3060, "pip", ("2.13.0", "12.9")),
        (H100, "source", ("2.13.0", "12.9")),
        (RTX_5090, "source", ("2.13.0", "12.9")),
    ],
)
def test_the_cuda_minor_is_one_that_has_code_for_the_card(from_tables, card, source, expected):
    assert from_tables([Build("a", source, cuda="12", torch="2.13")], card) == {"a": expected}


def test_latest_is_the_newest_torch_that_has_code_for_the_card(from_tables):
    assert from_tables([Build("a", cuda="12")], RTX_5090) == {"a": ("2.13.0", "12.9")}
    assert from_tables([Build("a", cuda="12.8")], V100) == {"a": ("2.10.0", "12.8")}


def test_cuda_13_means_the_stable_one_unless_another_is_named(from_tables):
    found = from_tables([Build("a", cuda="13"), Build("b", cuda="13.4")])
    assert [cuda for _, cuda in found.values()] == ["13.2", "13.4"]
    assert from_tables([Build("a", cuda="13", torch="2.13")])["a"][1] == "13.0"


def test_compared_builds_share_a_cuda_minor(from_tables):
    source = Build("source", "source", cuda="12", torch="2.13", cuda_archs="6.0;8.6")
    pip = Build("pip", cuda="12", torch="2.13")
    assert {cuda for _, cuda in from_tables([pip, source]).values()} == {"12.9"}
    assert {cuda for _, cuda in from_tables([pip, source], GTX_1070).values()} == {"12.6"}


def test_sources_that_ended_long_ago_do_not_hold_the_others_back(from_tables):
    builds = [
        Build(f"{cuda}-{source}", source, cuda=cuda)
        for cuda in (None, "11", "12")
        for source in ("pip", "conda", "source")
    ]
    found = {
        name: torch for name, (torch, _) in from_tables([*builds, Build("i", "intel")]).items()
    }
    assert {torch for name, torch in found.items() if name.startswith("11")} == {"2.5.1"}
    assert {torch for name, torch in found.items() if name[:2] in ("No", "12")} == {"2.13.0"}
    assert found["i"] == "2.8.0"


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    return toy_torch(tmp_path_factory.mktemp("repo"))


@pytest.mark.parametrize(
    ("card", "keys", "engine", "message"),
    [
        (RTX_5090, "cuda: 12.6", {}, "RTX 5090 (compute capability 12.0); choose cuda: 12.8"),
        (RTX_5090, "cuda: 11", {}, "no code for the NVIDIA GeForce RTX 5090"),
        (GTX_1070, "cuda: 13", {}, "(compute capability 6.1); choose cuda: 12.6"),
        (V100, "cuda: 12.8", {}, 'set cuda_archs: "7.0"'),
        (H100, "cuda: 12, cuda_archs: '8.6'", {}, 'set cuda_archs: "9.0"'),
        (H100, "cuda: 11, cuda_archs: '9.0;12.0'", {}, "CUDA 11.8 cannot compile for 12.0"),
        (replace(H100, driver="535.54.03"), "cuda: 13", {}, "needs driver 580 or newer"),
        (H100, "cuda: 12", {"memory_bytes": 4e9}, "needs 6 GB of memory"),
        (H100, "cuda: 12", {"free_bytes": 1e9}, "GB of disk"),
        (H100, "cuda: 12", {}, "it would start"),
        (replace(V100, driver="470.57.02"), "cuda: 11", {}, "it would start"),
    ],
)
def test_a_compile_that_could_not_work_is_not_started(
    matrix_of, monkeypatch, repo, card, keys, engine, message
):
    def install(*_):
        raise BuildError("it would start")

    plug_in(monkeypatch, card)
    matrix = matrix_of(f"builds: {{a: {{source: source, repo: '{repo}', ref: main, {keys}}}}}")
    builder = open_builder(matrix, matrix.builds, "local")
    monkeypatch.setattr(builder.engine, "install", install)
    for method, value in {"memory_bytes": 64e9, "free_bytes": 1e12, **engine}.items():
        monkeypatch.setattr(builder.engine, method, lambda value=value: value)
    [failed] = builder.prepare(matrix.builds)
    assert message in str(failed.error)


def test_what_a_node_without_a_gpu_found_is_not_taken_for_one_that_has_it(matrix_of, monkeypatch):
    matrix = matrix_of("builds: {a: {cuda: 12}}")

    def gpu_on(*cards):
        gpu_workers(monkeypatch, *cards)
        launcher = open_builder(matrix, matrix.builds, "local").launcher
        install = Install("place", "python", identity="the same")
        return probe(launcher, matrix.builds[0], install, fresh=False).fingerprint.gpu

    assert gpu_on() is None
    assert gpu_on(H100).name == H100.name
