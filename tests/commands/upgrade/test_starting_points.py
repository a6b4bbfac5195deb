"""Where the old side of an upgrade comes from. torch is a stand-in, on an index in PyPI's place."""

import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.cli import Result, offered, torchmatrix, write
from support.machines import H100, V100, Described, plug_in
from support.repos import commit, git
from support.servers import package, served, wheel
from torchmatrix.project.files import files_digest

PYTHON = f"{sys.version_info.major}{sys.version_info.minor}"
SCRIPT = """
    import importlib, sys, torch
    print([importlib.import_module(name).VALUE for name in sys.argv[1:]])
    """


@pytest.fixture
def index(tmp_path, sandbox, monkeypatch):
    """In it, `addon` is made for one torch, and `hub` 2 breaks `reader` 1."""
    folder = tmp_path / "index"
    for number, version in enumerate(("2.5.1", "2.8.0"), 1):
        wheel(folder / "torch", version, python=PYTHON, blas="mkl")
        package(folder, "addon", f"{number}.0", "VALUE = 1", requires=[f"torch=={version}"])
        package(folder, "table", f"{number}.0", f"VALUE = {number}")
        package(folder, "hub", f"{number}.0")
        for name in ("reader", "models"):
            package(folder, name, f"{number}.0", "VALUE = 1", requires=[f"hub=={number}.0"])
    package(folder, "numpy", "2.0")
    write("app/train.py", SCRIPT)
    write("app/matrix.yaml", "builds: {own: {python: system}}")
    monkeypatch.chdir("app")
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    with served(folder) as url:
        monkeypatch.setenv("TORCHMATRIX_MIRROR_PYPI", url)
        yield folder


def environment(index, place=".venv"):
    """Make one with the first release of every package."""
    venv.create(place, symlinks=True)
    [packages] = Path(place).glob("lib/python*/site-packages")
    for path in (*index.glob("*/*-1.0-*.whl"), *index.glob("torch/torch-2.5.1-*")):
        with zipfile.ZipFile(path) as archive:
            archive.extractall(packages)
    return packages


def upgrade(*flags, imports="", status=0, engine="local"):
    words = *flags, f"--engine={engine}", "--no-timing", "--out=../run", "--", "python", "train.py"
    shutil.rmtree("../run", ignore_errors=True)
    return torchmatrix("upgrade", *words, *imports.split(), status=status)


def line(printed):
    return " ".join(printed.split())


def packages_of(side):
    return Result("../run").builds[side]["fingerprint"]["packages"]


def change(before, after):
    git(".", "init")
    for name, text in before.items():
        write(name, text)
    commit(".")
    for name, text in after.items():
        write(name, text)


def test_without_a_pin_the_error_offers_from_and_from_names_the_old_side(index):
    write("requirements.txt", "torch>=2")
    assert "--from 2.8.0, --from PATH/TO/VENV" in line(upgrade("--to=2.8.0", status=2))
    write("model.py", "def setup(): return lambda: 1.0")
    printed = line(upgrade("--from=2.5.1", "--to=2.8.0", "--workload=model.py"))
    assert "Torch: old has 2.5.1 (from --from), and new has 2.8.0 (from --to)." in printed
    assert "neither a version nor an environment" in upgrade("--from=nowhere", "--to=2.8", status=2)


def test_the_projects_environment_is_the_old_side_and_only_what_must_move_moves(index):
    packages = environment(index)
    before = files_digest([packages], packages)
    printed = line(upgrade("--to=2.8.0", imports="addon table"))
    assert "so the old side is the environment .venv" in printed
    assert "old has 2.5.1 (from the environment .venv)" in printed
    assert packages_of("new") == packages_of("old") | {"torch": "2.8.0", "addon": "2.0"}
    assert files_digest([packages], packages) == before

    code = "import torch, addon; print(torch.__version__, addon.__version__)"
    for side, expected in (("old", "2.5.1 1.0"), ("new", "2.8.0 2.0")):
        assert expected in torchmatrix("run", side, "--run=../run", "--", "python", "-c", code)
    torchmatrix("export", "new", "--run=../run", "--out=../export")
    assert "table==1.0" in Path("../export/requirements.txt").read_text()


def test_a_package_moves_in_the_active_environment_with_those_that_it_breaks(index, monkeypatch):
    environment(index, "../active")
    monkeypatch.setenv("VIRTUAL_ENV", str(Path("../active").resolve()))
    upgrade("--to=models==2.0", imports="models reader")
    moved = dict.fromkeys(("models", "hub", "reader"), "2.0")
    assert packages_of("new") == packages_of("old") | moved
    printed = upgrade("--from=../active", "--to=table==2.0", imports="table", status=4)
    found = torchmatrix(*offered(printed, "bisect", "--budget=2", "--metric=output"))
    assert "The cause is table 1.0 → 2.0" in line(found)


def test_a_package_of_the_users_own_is_never_replaced_by_one_from_an_index(index, tmp_path):
    packages = environment(index)
    shutil.rmtree(packages / "addon-1.0.dist-info")
    with zipfile.ZipFile(package(tmp_path, "addon", "0.7", requires=["torch==2.5.1"])) as archive:
        archive.extractall(packages)
    upgrade("--to=2.8.0")
    assert packages_of("new")["addon"] == "0.7"
    assert "may be a stranger's" in line(upgrade("--to=addon==2.0", status=4))


def test_what_is_not_pinned_follows_an_old_sides_package(index):
    write("requirements.txt", "torch==2.5.1\nreader\nmodels")
    upgrade("--from=models==1.0", "--to=table==1.0")
    assert {packages_of(side)["reader"] for side in ("old", "new")} == {"1.0"}


def test_a_scripts_header_is_the_project(index):
    header = '# /// script\n# dependencies = ["torch==2.5.1", "table==1.0"]\n# ///\n'
    Path("train.py").write_text(header + Path("train.py").read_text())
    assert "old has 2.5.1 (from train.py:2)" in line(upgrade("--to=2.8.0", imports="table"))


def test_of_several_lists_the_one_that_has_changed_is_taken(index):
    before = {f"{name}/requirements.txt": "torch==2.5.1\ntable==1.0" for name in ("env", "prod")}
    change({"requirements.txt": "torch\ntable", **before}, {})
    assert "name one with --requirements" in line(upgrade("--to=2.8.0", status=2))
    upgrade("--to=2.8.0", "--requirements=prod/requirements.txt", imports="table")
    write("env/requirements.txt", "torch==2.5.1\ntable==2.0")
    assert "(table 1.0 → 2.0)" in line(upgrade("--base=HEAD", imports="table", status=4))


def test_a_file_of_constraints_is_installed_only_when_the_user_names_it(index):
    before = {f"{name}/constraints.txt": "torch==2.5.1\nhub==1.0" for name in ("env", "prod")}
    change({"requirements.txt": "torch\ntable", **before}, {})
    write("env/constraints.txt", "torch==2.8.0\nhub==1.0")
    upgrade("--base=HEAD")
    assert "hub" not in packages_of("new")
    upgrade("--to=2.8.0", "--requirements=prod/constraints.txt")
    assert packages_of("new")["hub"] == "1.0"


def test_an_unused_file_that_moves_an_imported_package_is_not_shown(index):
    write("train.py", "import torch, hub")
    change(
        {"requirements.txt": "torch==2.5.1\nreader==1.0", "env/constraints.txt": "hub==1.0"},
        {"requirements.txt": "torch==2.8.0\nreader==1.0", "env/constraints.txt": "hub==2.0"},
    )
    assert "hub==2.0, which the workload imports" in line(upgrade("--base=HEAD", status=5))


def test_the_tag_of_a_dockerfiles_image_is_the_projects_torch(index):
    write("train.py", "import torch\nassert torch.__version__ < '2.6'")
    image = "FROM pytorch/pytorch:{}-cudnn9-runtime\nRUN pip install -r requirements.txt"
    change(
        {"requirements.txt": "torch", "Dockerfile": image.format("2.5.1-cuda12.4")},
        {"Dockerfile": image.format("2.8.0-cuda12.8")},
    )
    printed = line(upgrade("--base=HEAD", status=4))
    assert "old has 2.5.1 (from Dockerfile:1 at HEAD), and new has 2.8.0" in printed


@pytest.mark.parametrize("pins", [("2.7.1+cu126", "2.9.1+cu130"), ("2.10.0", "2.11.0")])
@pytest.mark.parametrize(
    ("card", "cause"),
    [
        (Described(H100.name, H100.capability, 80, driver="550.54"), "CUDA 13.0 needs driver 580"),
        (V100, "this CUDA 13.0 build has no code for the Tesla V100"),
    ],
)
def test_a_lock_whose_cuda_loses_the_gpu_is_not_safe(index, monkeypatch, pins, card, cause):
    for cuda, version in (("cpu", "2.7.1"), ("cu126", "2.7.1"), ("cu128", "2.10.0")):
        wheel(index / f"whl/{cuda}/torch", f"{version}+{cuda}")
    for version in ("2.9.1", "2.11.0"):
        wheel(index / "whl/cu130/torch", f"{version}+cu130")
    write("matrix.yaml", "builds: {gpu: {cuda: 12}}")
    change(*({"requirements.txt": f"torch=={pin}"} for pin in pins))
    plug_in(monkeypatch, card)
    with served(index / "whl") as url:
        monkeypatch.setenv("TORCHMATRIX_MIRROR_PYTORCH", url)
        printed = line(upgrade("--base=HEAD", status=4))
    assert f"Only the old side can use the GPU: {cause}" in printed


def test_a_lock_that_moves_to_the_wheel_for_the_cpu_loses_the_gpu(index, monkeypatch):
    for cuda in ("cpu", "cu126"):
        wheel(index / f"whl/{cuda}/torch", f"2.7.1+{cuda}")
    write("matrix.yaml", "builds: {gpu: {cuda: 12}}")
    change(*({"requirements.txt": f"torch==2.7.1+{label}"} for label in ("cu126", "cpu")))
    plug_in(monkeypatch, H100)
    with served(index / "whl") as url:
        monkeypatch.setenv("TORCHMATRIX_MIRROR_PYTORCH", url)
        printed = line(upgrade("--base=HEAD", status=4))
    assert "Only the old side can use the GPU: the new side's torch has no CUDA" in printed


def test_an_index_for_one_cuda_serves_its_own_wheels_and_not_its_copies_of_pypis(index):
    wheel(index / "torchs/whl/cu126/torch", "2.5.1+cu126", python=PYTHON)
    package(index / "torchs/whl/cu126", "addon", "0.9+cu126")
    package(index / "torchs/whl/cu126", "only-here", "1.0")
    package(index / "torchs/whl/cu126", "table", "1.0")
    package(index / "others/whl/cu124", "hub", "0.5")
    with served(index) as url:
        places = ("torchs/whl/cu126", "others/whl/cu124")
        lines = [f"--extra-index-url {url}/{place}" for place in places]
        write("requirements.txt", "\n".join([*lines, "torch==2.5.1\naddon==0.9+cu126\nonly-here"]))
        Path("requirements.txt").write_text(Path("requirements.txt").read_text() + "\ntable\nhub")
        upgrade("--to=2.8.0")
    expected = {"addon": "0.9+cu126", "only-here": "1.0", "table": "2.0", "hub": "0.5"}
    assert packages_of("new").items() >= expected.items()


BACKEND = """
    import os, zipfile

    def build_wheel(folder, *_, **__):
        import hub, torch

        name, info = "kernels-1.0-py3-none-any.whl", "kernels-1.0.dist-info"
        with zipfile.ZipFile(f"{folder}/{name}", "w") as archive:
            built_for = f"{torch.__version__} {os.environ['ARCH']}"
            archive.writestr("kernels.py", f"BUILT_FOR = {built_for!r}")
            archive.writestr(f"{info}/METADATA", open("PKG-INFO").read())
            archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
            archive.writestr(f"{info}/RECORD", "")
        return name
    """


def test_a_locked_package_whose_build_needs_torch_is_built_for_each_side(index, tmp_path):
    source = tmp_path / "kernels-1.0"
    write(source / "backend.py", BACKEND)
    write(source / "PKG-INFO", "Metadata-Version: 2.2\nName: kernels\nVersion: 1.0\n")
    system = 'requires = ["hub"]\nbuild-backend = "backend"\nbackend-path = ["."]'
    write(source / "pyproject.toml", f"[build-system]\n{system}")
    (index / "kernels").mkdir()
    with tarfile.open(index / "kernels/kernels-1.0.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)
    for name in ("setuptools", "wheel"):
        package(index, name, "1.0")
    manifest = """
        [project]
        name = "app"
        version = "0"
        dependencies = ["torch==2.5.1", "kernels"]
        [tool.uv]
        extra-build-dependencies.kernels = [{requirement = "torch", match-runtime = true}]
        extra-build-variables.kernels = {ARCH = "sm80"}
        """
    write("pyproject.toml", manifest)
    with served(index) as url:
        lock = [find_uv_bin(), "lock", f"--default-index={url}", f"--python={sys.executable}"]
        subprocess.run(lock, check=True)
        write("pyproject.toml", f'{manifest}required-version = ">=0.9, <0.10"')
        write(
            "train.py",
            "import kernels, torch\nassert kernels.BUILT_FOR == torch.__version__ + ' sm80'",
        )
        assert "Safe: torch 2.5.1 → 2.8.0" in upgrade("--to=2.8.0")
    assert "hub" not in packages_of("new")


def test_a_console_script_of_the_project_runs_alone_and_from_a_shell_script(index):
    manifest = '[project]\nname = "app"\nversion = "0"\ndependencies = ["torch==2.5.1"]\n'
    write("pyproject.toml", f'{manifest}scripts.our-trainer = "app.cli:main"')
    write("src/app/cli.py", "import torch\ndef main(): print('loss', torch.__version__ > '2.6')")
    write("train.sh", "our-trainer")
    for command in (["our-trainer"], ["sh", "train.sh"]):
        flags = "--to=2.8.0", "--engine=local", "--no-timing"
        printed = torchmatrix("upgrade", *flags, "--", *command, status=4)
        assert '"loss True" in new' in line(printed)


def test_a_script_without_a_project_sees_the_rest_of_its_repository(index, monkeypatch):
    git(".", "init")
    environment(index)
    write("lab/model.py", "")
    write("lab/task/train.py", "import sys; sys.path.append('../..'); import torch, lab.model")
    monkeypatch.chdir("lab/task")
    assert "Safe" in upgrade("--from=../../.venv", "--to=2.8.0")
