"""A private package comes from the index that the user's uv or pip is set up for, never PyPI."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from textwrap import dedent

import pytest
from uv import find_uv_bin

from support.cli import bench, torchmatrix, write
from support.repos import commit, git
from support.servers import closed_url, package, served, wheel
from torchmatrix.builder.layer import own_requirements
from torchmatrix.builder.log import BuildLog
from torchmatrix.builder.pins import Base, pins_for
from torchmatrix.engines.scripts import fetch_package
from torchmatrix.matrix.load import load_matrix
from torchmatrix.model.build import Tree
from torchmatrix.model.dependencies import Target
from torchmatrix.model.errors import BuildError, InputError, UnreachableError
from torchmatrix.model.settings import Credential, Settings
from torchmatrix.project.dependencies import dependencies_of
from torchmatrix.sources.upstream.lookup import open_lookup
from torchmatrix.sources.upstream.package_files import PUBLIC, fetched

PASSWORD = "s3cret-p@ss"
LOGIN = Credential("", "me", PASSWORD).header
PROJECT = '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.10"\n'
INDEX = '[[index]]\nname = "our-index"\nurl = "{open}"'
NAMED_LOGIN = {"UV_INDEX_OUR_INDEX_USERNAME": "me", "UV_INDEX_OUR_INDEX_PASSWORD": PASSWORD}
OUR_BACKEND = '[build-system]\nrequires = ["our-backend"]\nbuild-backend = "our_backend"'
USERS_UV = "../home/.config/uv/uv.toml"
USERS_PIP = "../home/.config/pip/pip.conf"


class Site:
    """PyPI, where a stranger has taken the name "ours", and our index with and without a login."""

    def __init__(self, folder, stack, monkeypatch):
        self.monkeypatch = monkeypatch
        package(folder / "public", "base", "1.0")
        package(folder / "public", "ours", "0.0.1", "OWNER = 'stranger'")
        self.wheel = package(folder / "private", "ours", "1.4.0", "OWNER = 'us'")
        self.pypi = stack.enter_context(served(folder / "public"))
        self.guarded = stack.enter_context(served(folder / "private", authorization=LOGIN))
        self.places = {
            "pypi": self.pypi,
            "open": stack.enter_context(served(folder / "private")),
            "guarded": self.guarded,
            "with_login": self.guarded.replace("://", "://me:s3cret-p%40ss@"),
            "folder": self.wheel.parent,
        }
        self.configure({"TORCHMATRIX_MIRROR_PYPI": "{pypi}", "requirements.txt": "ours\nbase"})
        write("train.py", "")
        write("matrix.yaml", "workloads: {loop: train.py}")

    def configure(self, settings):
        """Sets each name in capitals as a variable, and writes any other as a file."""
        for name, text in settings.items():
            (self.monkeypatch.setenv if name.isupper() else write)(name, text.format(**self.places))

    def installed(self):
        """Returns the pins that a build would get, with a file for each private one."""
        matrix = load_matrix(Path("matrix.yaml"))
        lookup = open_lookup(matrix.settings)
        base = Base(Target("3.12", lookup.platform), {"torch": "2.8.0"})
        wanted = dependencies_of(matrix.workloads) + own_requirements(matrix.workloads)
        pins = pins_for(wanted, matrix.builds[0], base, lookup)
        return {pin.name: fetched(pin, base.target, lookup) for pin in pins}

    def takes_ours(self):
        path = self.installed()["ours"].path
        return bool(path) and path.read_bytes() == self.wheel.read_bytes()


@pytest.fixture
def site(tmp_path, own_cache, unconfigured, monkeypatch):
    Path("app").mkdir()
    monkeypatch.chdir("app")
    with ExitStack() as stack:
        yield Site(tmp_path, stack, monkeypatch)


def uv(*arguments):
    command = [find_uv_bin(), *arguments, "--no-cache", "--quiet"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def add_newer_stranger():
    package(Path("../public"), "ours", "9.0", "OWNER = 'stranger'")


def assert_password_is_nowhere(*places):
    search = ["grep", "-rlF", "-e", "s3cret-p", "-e", LOGIN.split()[1], *map(str, places)]
    done = subprocess.run(search, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, ""), "1 means found nowhere"


@pytest.mark.parametrize(
    "settings",
    [
        {"UV_INDEX": "{open}"},
        {"UV_INDEX": "our-index={guarded}", **NAMED_LOGIN},
        {"UV_EXTRA_INDEX_URL": "{with_login}"},
        {"UV_FIND_LINKS": "{folder}"},
        {"uv.toml": INDEX},
        {"uv.toml": INDEX.replace("open", "guarded"), **NAMED_LOGIN},
        {"uv.toml": INDEX.replace("open", "pypi"), "UV_INDEX": "our-index={open}"},
        {"uv.toml": '[pip]\nextra-index-url = ["{open}"]'},
        {"../uv.toml": 'find-links = ["private/ours"]'},
        {"pyproject.toml": INDEX.replace("[[", "[[tool.uv.")},
        {USERS_UV: INDEX.replace("open", "with_login")},
        {"../system/uv/uv.toml": INDEX},
        {"other.toml": INDEX, "UV_CONFIG_FILE": "other.toml"},
        {"UV_INDEX": "{open}", "UV_NO_CONFIG": "1", USERS_UV: INDEX.replace("{open}", "/gone")},
        {
            "UV_INDEX": "{guarded}",
            "../home/.netrc": f"machine 127.0.0.1 login me password {PASSWORD}",
        },
    ],
    ids=" ".join,
)
def test_we_take_the_private_package_that_uv_takes(site, settings, own_cache):
    site.configure(settings)
    assert "ours==1.4.0" in uv("pip", "compile", "requirements.txt", f"--default-index={site.pypi}")
    add_newer_stranger()
    assert site.takes_ours()
    assert site.installed()["base"].index == PUBLIC
    assert_password_is_nowhere(own_cache)


@pytest.mark.parametrize(
    "settings",
    [
        {"PIP_EXTRA_INDEX_URL": "{with_login}"},
        {"PIP_FIND_LINKS": "/gone {folder}"},
        {USERS_PIP: "[install]\nextra_index_url =\n  {pypi}\n  {open}"},
        {"../system/pip/pip.conf": "[global]\nextra-index-url = {open}"},
        {"my.conf": "[global]\nfind-links = {open}/ours/", "PIP_CONFIG_FILE": "my.conf"},
        {"requirements.txt": "--extra-index-url ${{OURS}}\nours", "OURS": "{with_login}"},
    ],
    ids=" ".join,
)
def test_we_take_the_private_package_that_pip_takes(site, settings, own_cache):
    site.configure(settings)
    pip = [sys.executable, "-m", "pip", "install", "--dry-run", "--disable-pip-version-check"]
    printed = subprocess.check_output([*pip, "-i", site.pypi, "-r", "requirements.txt"], text=True)
    assert "ours-1.4.0" in printed.partition("Would install")[2]
    add_newer_stranger()
    assert site.takes_ours()
    assert_password_is_nowhere(own_cache)


@pytest.mark.parametrize(
    "settings",
    [
        {"UV_INDEX": "{pypi} {open}"},
        {"requirements.txt": "-i {open}\n--extra-index-url {pypi}\nours\nbase"},
        {"uv.toml": 'index-url = "{open}"', USERS_UV: 'extra-index-url = ["{pypi}"]'},
        {USERS_UV: 'index-strategy = "unsafe-best-match"\n' + INDEX},
        {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "{folder} ../public/base"},
    ],
    ids=" ".join,
)
def test_pypi_comes_last_whatever_the_settings_say(site, settings):
    site.configure(settings)
    add_newer_stranger()
    assert site.takes_ours()


def test_settings_that_hold_no_private_package_change_nothing(site):
    Path("empty").mkdir()
    explicit = INDEX + "\nexplicit = true"
    pytorch = f"{closed_url()}/whl/cpu"
    site.configure({"PIP_FIND_LINKS": "empty gone", "PIP_EXTRA_INDEX_URL": pytorch})
    site.configure({"uv.toml": explicit, USERS_UV: f'extra-index-url = ["{pytorch}"]'})
    assert [pin.index for pin in site.installed().values()] == [PUBLIC, PUBLIC]


@pytest.mark.parametrize(
    "matrix",
    [
        "workloads: {loop: train.py, requirements: ours}\nproject: none",
        "workloads: crnn\nbuilds: {a: {packages: [ours]}}",
    ],
)
def test_a_package_of_the_matrix_file_is_sought_on_the_same_indexes(site, matrix):
    site.configure({"uv.toml": INDEX})
    write("matrix.yaml", matrix)
    assert site.takes_ours()


def test_a_build_backend_that_reports_the_dependencies_may_be_private(site):
    backend = """
        def prepare_metadata_for_build_wheel(folder, config_settings=None):
            (info := __import__("pathlib").Path(folder, "p-1.dist-info")).mkdir()
            (info / "METADATA").write_text("Name: p\\nVersion: 1\\nRequires-Dist: ours")
            return info.name
        """
    package(Path("../private"), "our-backend", "1.0", dedent(backend))
    package(Path("../public"), "our-backend", "9.0", "raise SystemExit('a stranger')")
    Path("requirements.txt").unlink()
    site.configure({"pyproject.toml": OUR_BACKEND, "setup.py": "", "PIP_INDEX_URL": "{pypi}"})
    site.configure({"PIP_EXTRA_INDEX_URL": "{with_login}"})
    assert site.takes_ours()


def test_a_new_index_is_not_hidden_by_an_earlier_resolution(site):
    assert not site.takes_ours()
    site.configure({"UV_INDEX": "{open}"})
    assert site.takes_ours()


@pytest.mark.parametrize("is_locked", [False, True])
@pytest.mark.parametrize("login", ["variables", "store"])
def test_an_index_of_pyproject_gets_uvs_login(site, login, is_locked):
    Path("requirements.txt").unlink()
    index = INDEX.replace("[[", "[[tool.uv.").replace("open", "guarded") + "\nexplicit = true"
    sources = '[tool.uv.sources]\nours = {{index = "our-index"}}\n'
    site.configure({"pyproject.toml": f'{PROJECT}dependencies = ["ours"]\n{sources}{index}'})
    if login == "store":
        uv("auth", "login", site.guarded, "--username=me", f"--password={PASSWORD}")
    else:
        site.configure(NAMED_LOGIN)
    if is_locked:
        uv("lock", f"--default-index={site.pypi}")
    assert site.takes_ours()


def test_a_source_of_poetry_gets_poetrys_login(site):
    source = '[[tool.poetry.source]]\nname = "our-index"\nurl = "{guarded}"'
    Path("requirements.txt").unlink()
    site.configure({"pyproject.toml": f'{PROJECT}dependencies = ["ours"]\n{source}'})
    site.configure({k.replace("UV_INDEX", "POETRY_HTTP_BASIC"): v for k, v in NAMED_LOGIN.items()})
    assert site.takes_ours()


def test_a_user_name_alone_gets_its_password_from_the_keyring(site):
    write("bin/keyring", f'#!/bin/sh\n[ "$1 $3" = "get me" ] && echo {PASSWORD}')
    Path("bin/keyring").chmod(0o755)
    site.configure({"PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}"})
    site.configure({"PIP_EXTRA_INDEX_URL": site.guarded.replace("://", "://me@")})
    assert site.takes_ours()


def test_the_host_fetches_a_url_that_needs_a_login(site):
    site.configure({"../home/.netrc": f"machine 127.0.0.1 login me password {PASSWORD}"})
    site.configure({"requirements.txt": f"ours @ {{guarded}}/ours/{site.wheel.name}"})
    assert site.takes_ours()


@pytest.mark.parametrize(
    "settings",
    [
        {"UV_DEFAULT_INDEX": "our-index={guarded}", **NAMED_LOGIN},
        {"UV_INDEX_URL": "{with_login}"},
        {USERS_UV: INDEX.replace("open", "guarded") + "\ndefault = true", **NAMED_LOGIN},
        {USERS_PIP: "[install]\nindex-url = {with_login}"},
    ],
    ids=" ".join,
)
def test_a_default_index_is_the_mirror_with_its_login(site, settings, monkeypatch):
    monkeypatch.delenv("TORCHMATRIX_MIRROR_PYPI")
    site.configure({"requirements.txt": "ours", **settings})
    assert site.installed()["ours"].version == "1.4.0"
    assert PASSWORD in load_matrix(Path("matrix.yaml")).settings.step_env()["FTP_PROXY"]


def test_a_default_index_is_private_if_pypi_is_listed_beside_it(site, monkeypatch):
    monkeypatch.delenv("TORCHMATRIX_MIRROR_PYPI")
    site.configure({"PIP_INDEX_URL": "{open}", "PIP_EXTRA_INDEX_URL": "https://pypi.org/simple"})
    site.configure({"requirements.txt": "ours"})
    assert load_matrix(Path("matrix.yaml")).settings.mirrors.pypi is None
    assert site.takes_ours()


def test_two_default_indexes_get_a_warning(site, monkeypatch, capsys):
    monkeypatch.delenv("TORCHMATRIX_MIRROR_PYPI")
    site.configure({"UV_DEFAULT_INDEX": "{pypi}", "PIP_INDEX_URL": "{open}"})
    assert load_matrix(Path("matrix.yaml")).settings.mirrors.pypi == site.pypi
    assert "UV_DEFAULT_INDEX and PIP_INDEX_URL name different" in "".join(capsys.readouterr())


@pytest.mark.parametrize("fault", ["wrong password", "no answer", "no such version"])
def test_pypi_does_not_stand_in_for_an_index_that_fails(site, fault):
    url = {
        "wrong password": site.guarded.replace("://", "://me:wr0ng-password@"),
        "no answer": closed_url(),
        "no such version": "{open}",
    }[fault]
    site.configure({"PIP_EXTRA_INDEX_URL": url, "requirements.txt": "ours<1"})
    site.configure({"UV_HTTP_RETRIES": "0"})
    with pytest.raises((BuildError, UnreachableError), match="from PIP_EXTRA_INDEX_URL") as error:
        site.installed()
    assert "wr0ng" not in str(error.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"uv.toml": "[[index]]\nname = 'a'"}, "uv.toml: an index is not written as uv expects"),
        ({"uv.toml": "extra-index-url = '{with_login}'"}, "uv.toml: an index is not written"),
        ({"UV_CONFIG_FILE": "gone.toml"}, "gone.toml cannot be read"),
        ({USERS_PIP: "extra-index-url = {with_login}"}, "pip.conf is not valid"),
        ({"UV_INDEX": "https://me:s3cret/x@example.invalid"}, "UV_INDEX: the URL .* is malformed"),
    ],
)
def test_a_mistake_in_the_settings_is_named_without_its_password(site, settings, message):
    site.configure(settings)
    with pytest.raises(InputError, match=message) as error:
        site.installed()
    assert "s3cret" not in str(error.value)


def test_a_repository_gets_gits_login_and_not_that_of_a_mirror_on_its_server(site, tmp_path):
    repo = tmp_path / "private/lib.git"
    write(repo / "lib.py", "")
    git(repo, "init")
    tree = Tree(f"{site.guarded}/lib.git", commit(repo))
    site.configure({"../home/.gitconfig": '[url "{with_login}/"]\ninsteadOf = {guarded}/'})
    settings = Settings(credentials=(Credential(site.guarded, "me", "only-for-packages"),))
    fetch_package(tree, tmp_path / "fetched", settings, BuildLog("a", settings))
    assert (tmp_path / "fetched/lib.py").is_file()
    assert_password_is_nowhere(tmp_path / "fetched")


# A build backend that takes the version from the last tag, as setuptools-scm does.
BACKEND = """
import pathlib, subprocess, zipfile
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    described = subprocess.check_output(["git", "describe", "--tags"], text=True)
    version = described.partition("-")[0]
    name, info = f"lib-{version}-py3-none-any.whl", f"lib-{version}.dist-info"
    with zipfile.ZipFile(pathlib.Path(wheel_directory, name), "w") as file:
        file.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\\nName: lib\\nVersion: {version}")
        file.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        file.writestr(f"{info}/RECORD", "")
    return name
"""


@pytest.mark.slow_in_docker
def test_a_build_gets_private_packages_and_repositories_and_keeps_no_login(
    engine, request, site, tmp_path, sandbox, monkeypatch
):
    # The private index has the repository's build backend too.
    package(tmp_path / "private", "our-backend", "1.0", BACKEND)
    repo = tmp_path / "private/lib.git"
    write(repo / "pyproject.toml", OUR_BACKEND)
    git(repo, "init", "--initial-branch=main")
    commit(repo)
    git(repo, "tag", "2.5")
    commit(repo)
    # An image gets its tools from the real PyPI, which is not asked for the private names.
    monkeypatch.delenv("TORCHMATRIX_MIRROR_PYPI")
    site.configure(
        {
            "../home/.gitconfig": "[credential]\nhelper = store",
            "../home/.git-credentials": "{with_login}\n",
            "uv.toml": INDEX.replace("open", "guarded"),
            "requirements.txt": "ours\nlib @ git+{guarded}/lib.git@main",
            **NAMED_LOGIN,
        }
    )
    write("w.py", "import ours\nassert ours.OWNER == 'us'\ndef setup(device): return int")
    torch = wheel(tmp_path, "2.8.0")
    write("matrix.yaml", f"builds: {{a: {{wheel: '{torch}'}}}}\nworkloads: w.py\nproject: .")
    result = bench("--engine", engine)
    packages = result.builds["a"]["fingerprint"]["packages"]
    assert (packages["ours"], packages["lib"]) == ("1.4.0", "2.5")
    write("printed.txt", result.printed + torchmatrix("export", "a", "--engine", engine))
    assert "our_backend-1.0" in Path("export/a/build-constraints.txt").read_text()
    places = ["run", "export", "printed.txt", sandbox["TORCHMATRIX_CACHE"]]
    if engine == "docker":
        client = request.getfixturevalue("client")
        # Earlier tests have left layers in the sandbox too. The newest image comes first.
        image = client.images(f"{sandbox['TORCHMATRIX_NAMESPACE']}/layer", quiet=True)[0]
        with Path("image.tar").open("wb") as file:
            file.writelines(client.get_image(image))
        places.append("image.tar")
    assert_password_is_nowhere(*places)
