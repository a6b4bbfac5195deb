"""What `upgrade --base` takes for a change, and what `bisect` finds in it. torch is a stand-in."""

import base64
from pathlib import Path

import pytest

from support.cli import bench, offered_last, torchmatrix, write
from support.repos import commit, git
from support.servers import package, served, wheel

WORK = """
    import importlib, pathlib

    def setup(device):
        names = pathlib.Path("names").read_text().split()
        values = {name: importlib.import_module(name).__version__ for name in names}
        return lambda: float(FAULT)
    """
HEAD = '[project]\nname = "d"\nversion = "0"\n'


@pytest.fixture
def index(tmp_path, sandbox, monkeypatch):
    """Gives the line that names it."""
    for version in ("2.1.2", "2.2.2"):
        wheel(tmp_path / "index/torch", version, python="311")
    for name in "abcdef":
        for version in range(1, 6):
            package(tmp_path / "index", f"lib_{name}".replace("_", "-"), f"{version}.0")
    package(tmp_path / "index", "kernels", "1.0", requires=["torch==2.1.2"])
    write("app/names", "")
    write("app/work.py", WORK.replace("FAULT", "0"))
    monkeypatch.chdir("app")
    with served(tmp_path / "index") as url:
        write("matrix.yaml", f"builds: {{own: {{index: '{url}'}}}}\nworkloads: work.py")
        yield f"--extra-index-url {url}\n"


def change(before, after):
    git(".", "init")
    for files in (before, after):
        if files is after:
            commit(".")
        for name, text in files.items():
            write(name, text)


def run(*words, status):
    return " ".join(torchmatrix(*words, "--engine=local", "--budget=2", status=status).split())


def upgrade(*flags, status):
    return run("upgrade", "--base=HEAD", *flags, status=status)


def follow(printed):
    """Gives the conclusion of the bisection that it offers."""
    words = offered_last(printed, "bisect", "--budget=4")
    return " ".join(torchmatrix(*words).split()).rpartition("Conclusion")[2]


@pytest.mark.slow
def test_only_the_torch_of_this_platform_counts(index):
    text = 'torch==2.0.1; sys_platform == "darwin"\ntorch=={}; sys_platform == "linux"'
    change({"requirements.txt": text.format("2.1.2")}, {"requirements.txt": text.format("2.2.2")})
    assert "Safe: the change of the lock (torch 2.1.2 → 2.2.2)" in upgrade(status=0)


def test_bisect_finds_the_release_of_a_package_in_which_its_memory_grew(index, tmp_path):
    for version in range(1, 6):
        ballast = f"table = b'x' * {150_000_000 if version >= 4 else 1}"
        package(tmp_path / "index", "hungry", f"{version}.0", ballast)
    write("names", "hungry lib_a")
    text = index + "torch==2.1.2\nhungry=={0}\nlib-a=={0}"
    change({"requirements.txt": text.format(1)}, {"requirements.txt": text.format(5)})
    found = run("bisect", "--base=HEAD", "--metric=memory", status=0).rpartition("Conclusion")[2]
    assert "MB more memory. The cause is hungry" in found
    assert "Its first bad release is hungry 4.0, the one after 3.0." in found


def test_a_change_within_an_extra_is_checked(index):
    text = HEAD + 'dependencies = ["torch==2.1.2"]\noptional-dependencies.train = ["lib-a=={}"]\n'
    text += f'[[tool.uv.index]]\nurl = "{index.split()[1]}"'
    change({"pyproject.toml": text.format(1)}, {"pyproject.toml": text.format(2)})
    printed = upgrade("--no-timing", status=0)
    assert "(lib-a 1.0 → 2.0). Speed and memory were not compared." in printed
    assert "Speedup" not in printed
    assert 'Both sides have the extra "train"' in printed


@pytest.mark.parametrize(
    ("name", "before", "after", "message"),
    [
        (
            "pyproject.toml",
            HEAD + 'dependencies = ["torch==2.1.2"]',
            HEAD + 'dependencies = ["torch==2.2.2"]',
            "pyproject.toml and requirements.txt disagree",
        ),
        ("requirements.txt", "torch==2.1.2", "torch=2.2", 'requirements.txt:1: "torch=2.2" is not'),
        (
            "pyproject.toml",
            HEAD + 'optional-dependencies.gpu = ["torch==2.1.2"]',
            HEAD + 'optional-dependencies.gpu = ["torch==2.2.2"]',
            'torch==2.2.2 in the extra "gpu", which is not installed',
        ),
        ("Pipfile.lock", "{}", "{ }", "Pipfile.lock has changed, and torchmatrix cannot read"),
        ("requirements-gpu.txt", "six", "six==", "requirements-gpu.txt has changed, and cannot be"),
        ("requirements-dev.txt", "six", "six==1", "has changed six==1, which is not installed"),
        (
            "requirements.txt",
            "torch==2.1.2+cu118\nnvidia-cudnn-cu12==9.1.0.70",
            "torch==2.1.2+cu121\nnvidia-cudnn-cu12==9.5.1.17",
            "cannot show CUDA 11.8 → CUDA 12.1",
        ),
    ],
)
def test_a_change_that_neither_side_reflects_is_not_shown(index, name, before, after, message):
    change({"requirements.txt": "torch==2.1.2", name: before}, {name: after})
    assert message in upgrade(status=5)


def test_nor_is_it_safe_beside_a_change_that_was_checked(index):
    before = {"requirements.txt": "torch==2.1.2", "Pipfile.lock": "{}"}
    change(before, {"requirements.txt": "torch==2.2.2", "Pipfile.lock": "{ }"})
    printed = upgrade("--no-timing", "--out=run", status=5)
    assert "Results Identical." in printed
    assert "Pipfile.lock" in torchmatrix("gate", "run", status=4)


@pytest.mark.slow
def test_a_lock_that_is_not_yet_added_is_a_change(index):
    lock = '[[packages]]\nname = "torch"\nversion = "2.2.2"'
    change({"requirements.txt": "torch==2.1.2"}, {"pylock.toml": lock})
    assert "torch 2.1.2 → 2.2.2" in upgrade(status=0)


def test_a_conflict_is_named_before_anything_is_installed(index):
    write("requirements.txt", f"{index}torch==2.1.2\nkernels==1.0")
    printed = run("upgrade", "--to=2.2.2", status=4)
    assert "It cannot be installed: kernels 1.0 needs torch 2.1.2, not 2.2.2" in printed
    assert "built in" not in printed
    assert "up to date" not in printed


def test_the_old_side_runs_the_old_code_and_the_bisection_names_the_code(index):
    work = "import helper, untracked\ndef setup(device): return lambda: helper.VALUE"
    before = {"requirements.txt": f"{index}torch==2.1.2", "helper.py": "VALUE = 1.0"}
    after = {"helper.py": "import lib_a\nVALUE = 4.0", "work.py": work, "untracked.py": ""}
    Path("work.py").unlink()
    change(before, {**after, "requirements.txt": f"{index}torch==2.1.2\nlib-a"})
    git(".", "add", "work.py")
    state = git(".", "status", "--porcelain")
    printed = upgrade("--out=../run", status=4)
    assert "Changed: the code (helper.py, work.py), lib-a 5.0 (new)." in printed
    assert (Path("helper.py").read_text().strip(), git(".", "status", "--porcelain")) == (
        after["helper.py"],
        state,
    )
    conclusion = follow(printed)
    assert (
        "The cause is the code. With the code as it was, the rest of the upgrade is safe"
        in conclusion
    )
    assert "ignores these pins" not in printed  # both sides have the torch that is pinned
    assert "fails already" in upgrade("--lock-only", status=5)


def test_code_that_is_really_written_to_is_never_taken_back(index):
    change({"requirements.txt": "torch==2.1.2"}, {"names": "torch"})
    assert "names has changed, and the old side cannot" in upgrade("--writable=.", status=5)
    assert Path("names").read_text().strip() == "torch"


def bump(index, fault):
    write("names", " ".join(f"lib_{name}" for name in "abcdef"))
    write("work.py", WORK.replace("FAULT", fault))
    before, after = (
        {
            "requirements.txt": index
            + "\n".join(["torch==2.1.2", *(f"lib-{x}=={version}" for x in "abcdef")])
        }
        for version in (1, 5)
    )
    change(before, after)


@pytest.mark.slow
def test_the_package_at_fault_is_named_with_its_first_bad_release_and_a_pin(index):
    bump(index, "values['lib_d'] >= '3'")
    conclusion = follow(upgrade(status=4))
    assert "The cause is lib-d 1.0 → 5.0. Its first bad release is lib-d 3.0" in conclusion
    assert "With lib-d==2.0, the rest of the upgrade is safe" in conclusion
    resumed = " ".join(torchmatrix("bisect", "--resume", "--budget=1").split())
    assert "Trying" not in resumed
    assert "lib-d 3.0" in resumed


@pytest.mark.slow
def test_a_fault_that_needs_two_packages_names_both(index):
    bump(index, "1 / (values['lib_b'] < '2' or values['lib_e'] < '2')")
    conclusion = follow(upgrade(status=4))
    assert "began to fail. The cause is lib-b 1.0 → 5.0 together with lib-e 1.0 → 5.0" in conclusion
    assert "With lib-b==1.0, the rest of the upgrade is safe" in conclusion


@pytest.mark.slow
def test_a_slowdown_is_traced_to_the_package_that_brings_another_along(index, tmp_path):
    for version in ("1.0", "5.0"):
        package(tmp_path / "index", "lib-a", version, requires=[f"lib-f=={version}"])
    bump(index, "__import__('time').sleep(0.004 if values['lib_a'] > '5' else 0.001) or 0")
    conclusion = " ".join(
        torchmatrix("bisect", "--base=HEAD", "--engine=local", "--budget=10").split()
    )
    assert "slower. The cause is lib-a 1.0 → 5.0. It can only move along with lib-f." in conclusion


@pytest.mark.slow
def test_any_package_can_be_moved_to_and_is_an_axis(index):
    write("names", "lib_a")
    write("work.py", WORK.replace("FAULT", "values['lib_a'] >= '3'"))
    write("requirements.txt", f"{index}torch==2.1.2\nlib-a==2")
    printed = run("upgrade", "--to=lib-a==3.0", status=4)
    assert "Not safe: lib-a 2.0 → 3.0." in printed
    assert "first bad release is lib-a 3.0" in follow(printed)
    own = f"index: '{index.split()[1]}', torch: 2.1.2"
    write(
        "matrix.yaml",
        f"builds: {{a: {{{own}}}, b: {{{own}, packages: lib-a==1}}}}\nworkloads: work.py",
    )
    builds = bench("--engine=local").builds
    assert [builds[name]["fingerprint"]["packages"]["lib-a"] for name in "ab"] == ["2.0", "1.0"]
    assert builds["a"]["recipe"] == builds["b"]["recipe"]


def test_packages_cross_with_the_other_axes(matrix_of):
    text = "matrix: {source: [pip, conda], packages: {transformers: [4.57.3, 5.0.0]}}\n"
    builds = matrix_of(text + "exclude: [{source: pip, packages: {transformers: 5.0.0}}]").builds
    assert {build.name: build.packages for build in builds} == {
        "cpu-pip-transformers4.57.3": ("transformers==4.57.3",),
        "cpu-conda-transformers4.57.3": ("transformers==4.57.3",),
        "cpu-conda-transformers5.0.0": ("transformers==5.0.0",),
    }


@pytest.mark.slow
def test_a_pip_build_takes_nvidias_library_over_torchs_pin(index, tmp_path):
    for version in ("9.1", "9.5"):
        package(tmp_path / "index", "nvidia-cudnn-cu12", version)
    wheel(tmp_path / "index/torch", "2.3.1", python="311", requires="nvidia-cudnn-cu12==9.1")
    write("requirements.txt", "torch==2.3.1")
    printed = run("upgrade", "--to=nvidia-cudnn-cu12==9.5", status=0)
    assert "Safe: nvidia-cudnn-cu12 9.1 → 9.5" in printed


@pytest.mark.slow
def test_a_private_package_is_fetched_with_the_hosts_login_and_exported_as_a_file(
    engine, tmp_path, monkeypatch
):
    package(tmp_path / "own", "ours", "1.0", "SAMPLES = 7")
    write("netrc", "machine 127.0.0.1 login me password hunter22")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    write(
        "app/w.py", "import ours\ndef setup(device): return {'step': int, 'samples': ours.SAMPLES}"
    )
    monkeypatch.chdir("app")
    write(
        "matrix.yaml", "builds: {a: {source: conda, blas: openblas}}\nworkloads: w.py\nproject: ."
    )
    login = "Basic " + base64.b64encode(b"me:hunter22").decode()
    with served(tmp_path / "own", authorization=login) as url:
        write("requirements.txt", f"--extra-index-url {url}\nours")
        assert bench(f"--engine={engine}").cell("a")["timing"]["work"]["samples"] == 7
        torchmatrix("export", "a", f"--engine={engine}")
    assert "./ours-1.0-py3-none-any.whl" in Path("export/a/Dockerfile").read_text()
    assert Path("export/a/ours-1.0-py3-none-any.whl").exists()
    assert "ours==" not in Path("export/a/Dockerfile").read_text()
