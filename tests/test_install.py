"""The product as a newcomer gets it."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.actions import checkout
from support.cli import ROOT, bench, write
from support.repos import commit, git

pytestmark = pytest.mark.slow
NOBODY = 65534


@pytest.fixture(scope="module")
def python310():
    """The oldest Python that the host may have, in a folder that every user can read."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        script = ROOT / "docker/scripts/conda.py"
        env = {**os.environ, "PREFIX": f"{folder}/python", "DOWNLOADS": f"{folder}/downloads"}
        subprocess.run([sys.executable, script, "python 3.10.*"], env=env, check=True)
        yield Path(folder, "python/bin/python")


@pytest.mark.parametrize("route", ["sdist", "git"])
def test_a_new_install_runs_in_an_empty_folder_as_a_plain_user(python310, tmp_path, route):
    project, home = checkout(tmp_path / "project"), python310.parents[2] / route
    if route == "git":
        git(project, "init")
        commit(project)
        wanted = f"git+{project.as_uri()}"
    else:  # uv builds the wheel from the sdist
        subprocess.run(
            [find_uv_bin(), "build", "--quiet", "--out-dir", "dist", project], check=True
        )
        [wanted] = Path("dist").glob("*.whl")
    subprocess.run([python310, "-m", "venv", home / "venv"], check=True)
    subprocess.run([home / "venv/bin/pip", "install", "--quiet", wanted], check=True)
    shutil.rmtree(project)
    (home / "work").mkdir()
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    for folder in (home, home / "work") if user else ():
        os.chown(folder, NOBODY, NOBODY)
    env = {**os.environ, "HOME": str(home), "PATH": f"{home}/venv/bin:{os.defpath}"}
    script = "torchmatrix init && torchmatrix bench --budget 1 --engine local"
    subprocess.run(["sh", "-c", script], cwd=home / "work", env=env, check=True, **user)
    [page] = home.glob("work/results/*/report.html")
    assert "my_model" in page.read_text()
    shutil.rmtree(home)


def test_the_harness_runs_on_python_38_with_torch_113_and_no_numpy(python310, tmp_path):
    script, prefix = ROOT / "docker/scripts/conda.py", tmp_path / "old"
    env = {
        **os.environ,
        "PREFIX": str(prefix),
        "DOWNLOADS": str(python310.parents[2] / "downloads"),
    }
    subprocess.run([sys.executable, script, "python 3.8.*"], env=env, check=True)
    install = [find_uv_bin(), "pip", "install", "--quiet", "--compile-bytecode", "--python"]
    subprocess.run([*install, prefix / "bin/python", "torch==1.13.1"], check=True)
    build = f"source: existing, python: '{prefix}/bin/python'"
    write("matrix.yaml", f"builds: {{a: {{{build}}}, b: {{{build}, env: {{SIZE: 2000}}}}}}")
    result = bench("--workload", "full")
    assert "numpy" not in result.builds["a"]["fingerprint"]["packages"]
    assert all(cell["timing"] for cell in result.comparison["cells"])
    assert {
        cell["agreement"]["kind"] for cell in result.comparison["cells"] if cell["agreement"]
    } == {"agree"}
    write(
        "sized.py",
        """
        import os, torch

        def setup(device):
            x = torch.ones(int(os.environ.get("SIZE", 200)), 200)
            return lambda: (x.T @ x, None)[1]
        """,
    )
    assert (
        "of the gap is in aten::mm"
        in bench("--workload", "sized.py", budget=30, out="two").markdown
    )
