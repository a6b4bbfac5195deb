"""Set UPDATE_GOLDEN=1 to rewrite the files in golden/ after a deliberate change."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from support.cli import ROOT, torchmatrix
from torchmatrix.engines.docker.dockerfile import build_dockerfile
from torchmatrix.model.build import Build, Resolved, Tree
from torchmatrix.model.secrets import secrets_in
from torchmatrix.model.settings import PYTORCH_GIT, PYTORCH_INDEX, Settings
from torchmatrix.sources import recipe_for

GOLDEN = Path(__file__).with_name("golden")
CLOSED = "http://127.0.0.1:1"


@pytest.fixture
def rendered(own_cache):
    """Every build of the shipped matrix, with no network and no engine."""
    env = {
        f"TORCHMATRIX_MIRROR_{name.upper()}": f"{CLOSED}/{name}"
        for name in ("pypi", "conda", "pytorch", "git")
    }
    torchmatrix("render", "*", "--out", "out", env={**env, "DOCKER_HOST": "unix:///nonexistent"})
    return sorted(Path("out").iterdir())


def test_every_build_renders_offline_as_its_golden_file_with_a_complete_context(rendered):
    defaults = {f"{CLOSED}/pytorch": PYTORCH_INDEX, f"{CLOSED}/git": PYTORCH_GIT}
    defaults |= {f'="{CLOSED}/pypi"': "", f'="{CLOSED}/conda"': ""}
    for folder in rendered:
        text = (folder / "Dockerfile").read_text()
        text = re.sub(r"(?<=namespace=)\S+", "torchmatrix", text)
        for mirror, default in defaults.items():
            text = text.replace(mirror, default)
        if os.environ.get("UPDATE_GOLDEN"):
            (GOLDEN / f"{folder.name}.Dockerfile").write_text(text)
        assert text == (GOLDEN / f"{folder.name}.Dockerfile").read_text()
        copies = [line.split()[1:-1] for line in text.splitlines() if line.startswith("COPY ")]
        for name in (name for names in copies if not names[0].startswith("--") for name in names):
            assert (folder / name).exists()
    assert [f"{folder.name}.Dockerfile" for folder in rendered] == sorted(
        (path.name for path in GOLDEN.iterdir()), key=lambda name: Path(name).stem
    )


def test_the_scripts_pass_shellcheck():
    scripts = [*ROOT.glob("docker/**/*.sh"), *ROOT.glob(".github/**/*.sh"), ROOT / ".ci/run"]
    done = subprocess.run([shutil.which("shellcheck"), *scripts], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@given(st.text())
def test_a_users_text_stays_one_argument(text):
    assume(not secrets_in(text))
    build = Build("b", "source", build_env={"CFLAGS": text}, pre_build=text)
    trees = {"torch": Tree("https://example.org/torch", text)}
    recipe = recipe_for(Resolved(build, "2.8.0", "3.12", trees=trees), Settings())
    lines = build_dockerfile(recipe, "base", "base", Settings()).replace("\\\n", "").splitlines()
    commands = [json.loads(line[4:]) for line in lines if line.startswith("RUN ")]
    fetch, compile_ = commands[-3:-1]
    assert (fetch[5], compile_[4], compile_[-1]) == (text, text, f"CFLAGS={text}")
    assert len(commands) == 7
