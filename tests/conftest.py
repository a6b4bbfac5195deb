import os
import shutil
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

import pytest
from hypothesis import settings

from support.cli import torchmatrix
from support.needs import missing
from support.servers import closed_url, wheel
from torchmatrix.builder.builder import open_builder
from torchmatrix.builder.prepared import ReadyBuild
from torchmatrix.engines.docker.client import LABEL, connect
from torchmatrix.engines.docker.images import host_debian_mirror
from torchmatrix.matrix.load import load_matrix
from torchmatrix.system import credentials

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

# The fixtures that need an engine, a download, PyTorch or a browser. `nox -s unit` has none.
REAL_THINGS = {"client", "engine", "interpreters", "sandbox", "browser"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("slow_in_docker") and item.callspec.params["engine"] == "docker":
            item.add_marker(pytest.mark.slow)
        if REAL_THINGS & set(item.fixturenames):
            item.add_marker(pytest.mark.integration)


@pytest.fixture(scope="session", autouse=True)
def side_by_side():
    """Tests that run in parallel time nothing, so they need not wait for each other's locks."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        yield
        return
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        Path(folder).chmod(0o1777)  # Some tests run as another user.
        patch.setenv("TORCHMATRIX_LOCKS", folder)
        yield


@pytest.fixture(autouse=True)
def apart(tmp_path, monkeypatch):
    """Each test runs in its own folder, where PyTorch's index and git server refuse at once."""
    monkeypatch.chdir(tmp_path)
    # A worker is given the user's Hugging Face models, and a test must not depend on having any.
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    for name in ("TORCHMATRIX_MATRIX", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("PYTORCH", "GIT"):
        monkeypatch.setenv(f"TORCHMATRIX_MIRROR_{name}", "http://127.0.0.1:1/closed")


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHMATRIX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def unconfigured(tmp_path, monkeypatch):
    """A user in home/ who has set nothing for pip, uv, conda or git, and has no logins."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_", "XDG_", "CONDA", "NETRC", "GIT_CONFIG")):
            monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "system"))
    # Another test's server may have had the same port.
    monkeypatch.setattr(credentials, "_index_logins", {})


@pytest.fixture
def discarded(own_cache):
    """Removes what the test has built. Together, the large builds would fill the disk."""
    client = connect()
    ours = {"label": f"{LABEL}={os.environ.get('TORCHMATRIX_NAMESPACE', 'torchmatrix')}"}

    def images():  # the newest first
        return client.images(quiet=True, filters=ours) if client else []

    earlier = images()
    yield
    shutil.rmtree(own_cache, ignore_errors=True)
    for image in images():
        if image not in earlier and image in images():  # a parent may go with its child
            client.remove_image(image, force=True)


@pytest.fixture
def matrix_of(tmp_path):
    def load(text):
        (tmp_path / "matrix.yaml").write_text(text)
        return load_matrix((tmp_path / "matrix.yaml").relative_to(tmp_path))

    return load


@pytest.fixture(scope="session")
def client():
    found = connect()
    if found is None:
        missing("no Docker engine is running")
    return found


@pytest.fixture(params=["docker", "local"])
def engine(request):
    if request.param == "docker":
        request.getfixturevalue("client")
    return request.param


def _ready(engine, folder, blas):
    (folder / "matrix.yaml").write_text(f"matrix: {{source: conda, blas: {blas}}}")
    matrix = load_matrix(folder / "matrix.yaml")
    prepared = open_builder(matrix, matrix.builds, engine).prepare(matrix.builds)
    assert all(isinstance(build, ReadyBuild) for build in prepared), prepared
    return {ready.build.blas: ready.install for ready in prepared}


@pytest.fixture(scope="session")
def interpreters(tmp_path_factory):
    """Real PyTorch on MKL and on OpenBLAS, kept in the user's cache between runs."""
    installs = _ready("local", tmp_path_factory.mktemp("real"), "[mkl, openblas]")
    return {blas: install.python for blas, install in installs.items()}


@pytest.fixture(scope="session")
def image(client, tmp_path_factory):
    """Real PyTorch in Docker."""
    return _ready("docker", tmp_path_factory.mktemp("real"), "openblas")["openblas"].place


@pytest.fixture
def real(engine, request):
    """The keys of a build that is real PyTorch, already installed on this engine."""
    if engine == "docker":
        return f"source: existing, image: '{request.getfixturevalue('image')}'"
    return f"source: existing, python: '{request.getfixturevalue('interpreters')['openblas']}'"


@pytest.fixture(scope="session")
def sandbox_env(tmp_path_factory):
    env = {
        "TORCHMATRIX_CACHE": str(tmp_path_factory.mktemp("cache")),
        "TORCHMATRIX_NAMESPACE": f"torchmatrix-tests-{os.getpid()}",
    }
    if sys.platform == "linux" and host_debian_mirror():
        env["TORCHMATRIX_BASE_IMAGE"] = (
            f"{closed_url().removeprefix('http://')}/debian:bookworm-slim"
        )
    yield env
    torchmatrix("clean", "--yes", "--all", env=env)


@pytest.fixture
def sandbox(sandbox_env, monkeypatch):
    """A cache and a namespace that start empty, with a registry that refuses, for small builds."""
    for name, value in sandbox_env.items():
        monkeypatch.setenv(name, value)
    return sandbox_env


@pytest.fixture
def quick(interpreters):
    """Real PyTorch where the engine does not matter."""
    return f"source: existing, python: '{interpreters['openblas']}'"


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """The keys of a build whose torch is a version number, for workloads that need no more."""
    folder = tmp_path_factory.mktemp("stand-in")
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/python*/site-packages")
    with zipfile.ZipFile(wheel(folder, "2.8.0")) as archive:
        archive.extractall(packages)
    return f"source: existing, python: '{folder}/bin/python'"
