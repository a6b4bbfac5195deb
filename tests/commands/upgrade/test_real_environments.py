"""Projects as people lay them out, and bumps of many packages, with real PyTorch."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.cli import Result, bench, offered_last, torchmatrix, write
from support.repos import commit, git

pytestmark = pytest.mark.slow
TRAINING = """
    import IMPORTS, torch
    layer, x = torch.nn.Linear(16, 16), torch.ones(8, 16)
    optimizer = torch.optim.SGD(layer.parameters(), 0.01)
    for _ in range(200):
        optimizer.zero_grad(); layer(x * SCALE).square().mean().backward(); optimizer.step()
    """
HEAD = '[project]\nname = "lab"\nversion = "0"\nrequires-python = ">=3.11,<3.13"\n'
# What else a project might have, none of it at fault.
OTHERS = (
    "attrs babel cachetools click cloudpickle einops humanize jmespath loguru more-itertools "
    "platformdirs psutil pygments pyparsing pytz tabulate termcolor tomlkit toolz tzdata wrapt"
)


def script(imports, scale="1"):
    write("train.py", TRAINING.replace("IMPORTS", imports).replace("SCALE", scale))
    write("matrix.yaml", "matrix: {source: conda}\ngate: {threshold: 900%, memory: 900%}")


def uv(*words):
    subprocess.run([find_uv_bin(), *words, "--quiet"], check=True)


def upgrade(*flags, status, engine="local", workload="loop:train.py"):
    flags = f"--workload={workload}", f"--engine={engine}", "--budget=15", *flags
    return " ".join(torchmatrix("upgrade", "cpu-conda", *flags, status=status).split())


def bisected(printed):
    """The conclusion of the bisection that it offers, and how many trials that took."""
    words = offered_last(printed, "bisect", "--budget=20", "--out=cause")
    conclusion = torchmatrix(*words).rpartition("Conclusion")[2]
    print(conclusion, trials := len(list(Path("cause").glob("*/run.json"))))
    assert trials >= len(json.loads(Path("cause/bisection.json").read_text())["steps"])
    return " ".join(conclusion.split()), trials


def test_a_uv_workspace_with_an_override_installs_as_it_is_locked(engine):
    manifest = """
        dependencies = ["torch==2.8.0", "tensorboardX==2.5.1", "lab-client"]
        [tool.uv]
        override-dependencies = ["protobuf==3.20.3"]
        sources = {lab-client = {workspace = true}}
        workspace = {members = ["packages/*"]}
        """
    write("pyproject.toml", HEAD + manifest)
    member = HEAD.replace("lab", "lab-client") + 'dependencies = ["einops"]\n'
    write("packages/client/pyproject.toml", member + '[build-system]\nrequires = ["hatchling"]')
    write("packages/client/src/lab_client/__init__.py", "import einops")
    script("tensorboardX, lab_client")
    uv("lock")
    assert "Safe: torch 2.8.0 → 2.13.0" in upgrade(
        "--to=2.13.0", "--out=run", status=0, engine=engine
    )
    builds = Result("run").builds.values()
    assert {each["fingerprint"]["packages"]["protobuf"] for each in builds} == {"3.20.3"}


def test_a_project_with_only_a_setup_py_gets_its_dependencies_and_stays_as_it_was():
    needs = '["torch==2.8.0", "cloudpickle"]'
    write(
        "setup.py",
        f'import setuptools\nsetuptools.setup(name="a", py_modules=[], install_requires={needs})',
    )
    write("pyproject.toml", "[tool.ruff]")
    script("cloudpickle")
    result = bench("--torch=2.8.0", "--workload=loop:train.py", "--engine=local")
    assert result.cell("cpu-conda-torch2.8.0")["timing"]
    assert not list(Path().glob("*.egg-info"))


def test_xformers_is_named_as_what_holds_torch_back():
    index = "--extra-index-url https://download.pytorch.org/whl/cu124"
    write("requirements.txt", f"{index}\ntorch==2.6.0+cu124\nxformers==0.0.29.post3")
    script("xformers")
    printed = upgrade("--to=2.8.0", status=4)
    assert "xformers 0.0.29.post3 needs torch 2.6.0" in printed
    assert "building" not in printed


def test_a_change_in_pdms_lock_alone_is_checked():
    write("pyproject.toml", HEAD + 'dependencies = ["torch", "six"]')
    script("six")
    for version in ("1.16.0", "1.17.0"):
        write("limits.txt", f"six=={version}\ntorch==2.8.0")
        write(".pdm-python", sys.executable)
        subprocess.run(
            [
                find_uv_bin(),
                "tool",
                "run",
                "--from=pdm[locked]",
                "pdm",
                "lock",
                "--override=limits.txt",
            ],
            check=True,
        )
        Path("limits.txt").unlink()
        if version == "1.16.0":
            git(".", "init")
            commit(".")
    assert "Safe: the change of the lock (six 1.16.0 → 1.17.0)" in upgrade("--base=HEAD", status=0)


def test_a_commit_that_changes_the_results_is_the_cause(engine):
    write("requirements.txt", "torch==2.8.0")
    script("os")
    git(".", "init")
    commit(".")
    write("requirements.txt", "torch==2.8.0\ntqdm")
    script("tqdm", scale="4")
    printed = upgrade("--base=HEAD", status=4, engine=engine)
    assert "Not safe: the change since HEAD (the code, tqdm" in printed
    assert "The cause is the code." in bisected(printed)[0]


def bump(package, old, new):
    """With the other packages as they were years ago, and then at their newest."""

    def lock(version, *flags):
        needs = ["torch==2.8.0", f"{package}=={version}", *OTHERS.split()]
        write("pyproject.toml", HEAD + f"dependencies = {json.dumps(needs)}")
        uv("lock", *flags)

    dated = (f"--exclude-newer-package={name}=2023-06-01" for name in OTHERS.split())
    lock(old, *dated)
    git(".", "init")
    commit(".")
    lock(new, *(f"--upgrade-package={name}" for name in OTHERS.split()))


def changed_versions():
    old, new = (build["fingerprint"]["packages"] for build in Result("run").builds.values())
    return sum(new.get(name, version) != version for name, version in old.items())


def test_numpy_is_named_among_twenty_packages():
    script("numpy", scale="float(numpy.full(2, 254, numpy.uint8).max() + 100) / 300")
    bump("numpy", "1.26.4", "2.2.6")
    printed = upgrade("--base=HEAD", "--out=run", status=4)
    conclusion, trials = bisected(printed)
    assert changed_versions() >= 20
    assert "The cause is numpy 1.26.4 → 2.2.6. Its first bad release is numpy 2.0.0" in conclusion
    assert "With numpy==1.26.4, the rest of the upgrade is safe" in conclusion
    assert trials <= 12


def test_transformers_is_named_among_twenty_packages_with_its_first_bad_release():
    code = """
        import tempfile, torch, transformers

        def setup(device):
            config = transformers.BertConfig(vocab_size=99, hidden_size=24, num_hidden_layers=1)
            made, source = transformers.BertModel(config), torch.Generator().manual_seed(0)
            for _, weight in sorted(made.named_parameters()):
                weight.data.normal_(generator=source)
            with tempfile.TemporaryDirectory() as folder:
                made.half().save_pretrained(folder)
                model = transformers.AutoModel.from_pretrained(folder).eval()
            return lambda: model(torch.arange(9)[None]).last_hidden_state.mean(1)
        """
    script("os")
    write("embed.py", code)
    bump("transformers", "4.57.3", "5.0.0")
    printed = upgrade("--base=HEAD", "--out=run", status=4, workload="embed.py")
    conclusion, trials = bisected(printed)
    assert changed_versions() >= 20
    assert "The cause is transformers 4.57.3 → 5.0.0." in conclusion
    assert "Its first bad release is transformers 5.0.0" in conclusion
    assert "the rest of the upgrade is safe" in conclusion
    assert trials <= 12
