"""Upgrades from a real environment or image, and from pins as real projects keep them."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import COMMAND, ROOT, Result, torchmatrix, write
from support.repos import commit, git
from support.users import WITHOUT

pytestmark = pytest.mark.slow
TRAINING = """
    import torch
    layer, x = torch.nn.Linear(16, 16), torch.ones(8, 16)
    optimizer = torch.optim.SGD(layer.parameters(), 0.01)
    for _ in range(20):
        optimizer.zero_grad(); layer(x).square().mean().backward(); optimizer.step()
    """
REST = "--no-timing", "--out=run", "--", "python", "train.py"


def versions(name):
    return [side["fingerprint"]["packages"].get(name) for side in Result("run").builds.values()]


def test_an_image_gets_a_layer_with_what_moves(image):
    write("train.py", TRAINING)
    printed = torchmatrix("upgrade", f"--from=image:{image}", "--to=sympy==1.13.3", *REST)
    assert "Safe: sympy" in printed
    assert versions("sympy")[0] != versions("sympy")[1] == "1.13.3"
    assert len(set(versions("numpy"))) == 1


def test_a_conda_environment_moves_to_condas_torch(interpreters):
    write("train.py", TRAINING)
    prefix = Path(interpreters["mkl"]).parents[1]
    printed = torchmatrix("upgrade", f"--from={prefix}", "--to=2.8.0", "--engine=local", *REST)
    assert "installed anew" in " ".join(printed.split())
    assert versions("conda:pytorch")[1].startswith("2.8.0 cpu_mkl")
    assert len(set(versions("numpy"))) == 1


def test_a_host_that_cannot_isolate_installs_the_same_packages_in_docker(interpreters, client):
    write("train.py", TRAINING)
    words = "upgrade", f"--from={interpreters['openblas']}", "--to=sympy==1.13.3", *REST
    confined = [sys.executable, "-c", WITHOUT, str(ROOT), "1", *COMMAND, *words]
    done = subprocess.run(confined, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "so the same packages go into Docker" in done.stderr
    assert Result("run").run["host"]["engine"].startswith("docker")


def test_an_older_transformers_holds_back_the_packages_that_are_not_pinned():
    write("train.py", TRAINING)
    write("requirements.txt", "torch\ndatasets>=4\ntransformers>=4.50")
    old = "--from=2.8.0", "--from=transformers==4.57.3"
    torchmatrix("upgrade", "cpu-conda", *old, "--to=transformers==5.5.0", "--engine=local", *REST)
    assert versions("transformers") == ["4.57.3", "5.5.0"]


def test_pins_in_a_folder_show_that_pandas_3_counts_time_in_other_units():
    times = 'import pandas\nprint("at", pandas.to_datetime(["2025-03-01"]).astype("int64")[0])\n'
    write("train.py", TRAINING)
    Path("train.py").write_text(Path("train.py").read_text() + times)
    write("requirements.txt", "torch\npandas")
    write("env/requirements.txt", "torch==2.8.0\npandas==2.3.3")
    git(".", "init")
    commit(".")
    write("env/requirements.txt", "torch==2.8.0\npandas==3.0.0")
    printed = torchmatrix("upgrade", "cpu-conda", "--base=HEAD", "--engine=local", *REST, status=4)
    assert "pandas 2.3.3 → 3.0.0" in " ".join(printed.split())
