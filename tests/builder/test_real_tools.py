"""Our packages beside those that the project's own tool installs. PyTorch's index is a stand-in."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from support.cli import bench, write
from support.needs import missing
from support.servers import package, served
from torchmatrix.builder.builder import open_builder
from torchmatrix.matrix.load import load_matrix
from torchmatrix.matrix.selection import chosen_builds

pytestmark = pytest.mark.slow
UV = find_uv_bin()
PYTHON = "{}.{}".format(*sys.version_info)
LIST = """
import importlib.metadata, json
print(json.dumps({each.name: each.version for each in importlib.metadata.distributions()}))
"""
NEEDS = '"requests[socks]<2.32", "einops==0.8.0", "colorama; os_name == \'nt\'", "ours"'
PROJECT = f"""
    [project]
    name = "lab"
    version = "1"
    requires-python = ">=3.10,<4"
    dependencies = [{NEEDS}]
    [project.optional-dependencies]
    cpu = ["torch==2.8.0+cpu"]
    plots = ["cycler"]
    logs = ["loguru"]
    [dependency-groups]
    dev = ["iniconfig"]
    """
TABLES = {
    "uv": """
        [tool.uv]
        override-dependencies = ["idna==2.4"]
        sources = {torch = {index = "cpu"}, ours = {index = "own"}}
        index = [{name = "cpu", url = "URL/whl/cpu", explicit = true},
                 {name = "own", url = "URL/own", explicit = true}]
        """,
    "poetry": """
        [tool.poetry]
        package-mode = false
        dependencies = {torch = {source = "cpu"}, ours = {source = "own"}}
        group.docs = {optional = true, dependencies = {mdurl = "*"}}
        source = [{name = "cpu", url = "URL/whl/cpu", priority = "explicit"},
                  {name = "own", url = "URL/own", priority = "explicit"}]
        """,
    "pdm": """
        [tool.pdm]
        distribution = false
        source = [{name = "cpu", url = "URL/whl/cpu", include_packages = ["torch"]},
                  {name = "own", url = "URL/own", include_packages = ["ours"]}]
        """,
}
SOURCES = {"pdm": "pdm[locked]"}  # at the versions that it was released with
COMMANDS = {
    "uv": ["lock", "sync --frozen --extra cpu --extra plots"],
    "poetry": ["lock", "install --extras cpu --extras plots"],
    "pdm": ["lock -G :all", "sync -G cpu -G plots"],
}


def installed(python):
    found = json.loads(subprocess.check_output([python, "-c", LIST]))
    return {canonicalize_name(name): version for name, version in found.items()}


def ours(keys, *flags):
    write("w.py", "def setup(device): return int")
    write("matrix.yaml", f"builds: {{a: {{{keys}}}}}\nworkloads: w.py\nproject: .")
    packages = bench(*flags).builds["a"]["fingerprint"]["packages"]
    return {canonicalize_name(name): v for name, v in packages.items() if ":" not in name}


@pytest.fixture
def index(tmp_path, monkeypatch):
    package(tmp_path / "index/whl/cpu", "torch", "2.8.0+cpu")
    package(tmp_path / "index/own", "ours", "1.0", requires=["six"])
    Path("lab").mkdir()
    monkeypatch.chdir("lab")
    with served(tmp_path / "index") as url:
        yield url


def run_tool(tool, *commands, python=sys.executable):
    subprocess.run([UV, "venv", "--quiet", f"--python={python}"], check=True)
    env = {**os.environ, "VIRTUAL_ENV": str(Path(".venv").absolute())}
    env |= {"POETRY_KEYRING_ENABLED": "false", "PDM_CHECK_UPDATE": "false"}
    # Poetry would remember the hash of an earlier run's wheel under the same name.
    env["POETRY_CACHE_DIR"] = str(Path("../poetry-cache").absolute())
    for words in commands:
        command = (
            [UV] if tool == "uv" else [UV, "tool", "run", f"--from={SOURCES.get(tool, tool)}", tool]
        )
        subprocess.run([*command, *words.split()], env=env, check=True)


@pytest.mark.parametrize("tool", COMMANDS)
def test_a_lock_installs_what_its_tool_does(index, stand_in, tool):
    write("pyproject.toml", PROJECT + TABLES[tool].replace("URL", index))
    run_tool(tool, *COMMANDS[tool])
    theirs = installed(".venv/bin/python")
    assert {"ours", "six", "pysocks", "cycler", "iniconfig"} <= theirs.keys()
    assert ours(stand_in, "--extra=plots") == theirs | {"torch": "2.8.0"}


def test_pixis_lock_gives_the_versions_that_pixi_installs(stand_in, tmp_path):
    conda = Path(__file__).parents[2] / "docker/scripts/conda.py"
    env = {
        **os.environ,
        "PREFIX": str(tmp_path / "tools"),
        "DOWNLOADS": str(tmp_path / "downloads"),
    }
    if subprocess.run([sys.executable, conda, "pixi"], env=env).returncode:
        missing("pixi cannot be installed")
    manifest = f"""
        [workspace]
        channels = ["conda-forge"]
        platforms = ["linux-64"]
        [dependencies]
        python = "{PYTHON}.*"
        einops = "<0.8.1"
        jinja2 = "*"
        markupsafe = "<3.0.3"
        zstd = "*"
        """
    write("pixi.toml", manifest)
    subprocess.run([tmp_path / "tools/bin/pixi", "install"], check=True)
    write("pixi.toml", manifest.replace('"<3.0.3"', '"*"').replace('"<0.8.1"', '"*"'))
    theirs = installed(".pixi/envs/default/bin/python")
    assert {"einops", "jinja2", "markupsafe"} <= theirs.keys()
    assert ours(stand_in) == theirs | {"torch": "2.8.0"}


def test_poetrys_lock_brings_the_extra_with_torch_and_the_projects_python(index, tmp_path):
    package(tmp_path / "index/whl/cpu", "torchvision", "0.23.0+cpu", requires=["torch"])
    manifest = f"""
        [tool.poetry]
        package-mode = false
        [tool.poetry.dependencies]
        python = "^3.13"
        einops = "^0.8"
        torch = {{version = "^2.8.0+cpu", source = "cpu", markers = "extra == 'cpu'"}}
        torchvision = {{version = ">=0.22", source = "cpu", markers = "extra == 'cpu'"}}
        [tool.poetry.extras]
        cpu = ["torch", "torchvision"]
        [[tool.poetry.source]]
        name = "cpu"
        url = "{index}/whl/cpu"
        priority = "explicit"
        """
    write("pyproject.toml", manifest)
    write("w.py", "import einops, torchvision\ndef setup(device): return int")
    write("matrix.yaml", "builds: {a: {source: conda, torch: 2.8.0}}\nworkloads: w.py\nproject: .")

    def check():
        result = bench("--engine=local")
        assert result.builds["a"]["fingerprint"]["python"].startswith("3.13.")
        assert 'the extra "cpu" was installed' in result.markdown

    check()
    matrix = load_matrix(Path("matrix.yaml"))
    [ready] = open_builder(matrix, matrix.builds, "local").prepare_all(chosen_builds(matrix, ()))
    run_tool("poetry", "lock", python=ready.install.python)
    shutil.rmtree("run")
    check()
