"""Dependencies as pip, uv, Poetry, conda and PowerShell write them."""

import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.cli import write
from torchmatrix.builder.packages import culprits, package_notes, pip_input, unmet_pins_note
from torchmatrix.model.build import Tree
from torchmatrix.model.errors import InputError
from torchmatrix.project.dependencies import dependencies_of

HASH = "--hash=sha256:" + "0" * 64


@pytest.fixture
def read(matrix_of):
    def read(files, entry="{loop: train.py}"):
        write("train.py", "def setup(device): ...")
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return dependencies_of(matrix_of(f"workloads: [{entry}]").workloads)

    return read


def lines(found):
    return pip_input(found, ()).texts["requirements.txt"].splitlines()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("six==1.16.0\r\ntqdm\r\n".encode("utf-16"), ["six==1.16.0", "tqdm"]),
        ("six  # why\n".encode("utf-8-sig"), ["six"]),
        (f"# by uv\nsix==1.17.0 \\\n    {HASH} \\\n    {HASH}\n    # via x\n", ["six==1.17.0"]),
        ("-r more/base.txt\nsix", ["tqdm", "six"]),
        ("six @ file:///build/six_1620240208055/src", ["six"]),
        ("-e .\nsix", ["six"]),
        ("./libs/foo[fast]", ["./package-0/foo[fast]"]),
        ("lib @ git+https://example.invalid/m.git@v1#subdirectory=pkg/lib", None),
        ('colorama==0.4.6; sys_platform == "win32"', None),
        ("--extra-index-url https://example.invalid/simple\nsix", ["six", 0]),
        ("--extra-index-url https://download.pytorch.org/whl/cpu\ntorch==2.8.0+cpu\nsix", ["six"]),
    ],
)
def test_a_requirements_file_reads_as_pip_reads_it(read, content, expected):
    found = read({"requirements.txt": content, "more/base.txt": "tqdm", "libs/foo/setup.py": ""})
    own = [content.splitlines()[each] if each == 0 else each for each in expected or [content]]
    assert lines(found) == own


def test_every_pin_is_kept_but_those_that_come_with_torch_and_these_are_named(read):
    pins = "numpy==2.1.0 nvidia-cublas-cu12==12.8.4.1 torch==2.8.0+cpu triton==3.4.0"
    pins += " torchvision==0.23.0 torchmetrics==1.4 nvidia-ml-py==12.0"
    found = read({"requirements.txt": "\n".join(pins.split())})
    assert lines(found) == ["numpy==2.1.0", "torchmetrics==1.4", "nvidia-ml-py==12.0"]
    assert (found.torch, found.libraries) == ("2.8.0", ("torchvision",))
    [note] = package_notes(found)
    assert "torch==2.8.0+cpu, torchvision==0.23.0, nvidia-cublas-cu12==12.8.4.1, triton" in note
    assert "numpy 2.3.0 in place of ==2.1.0" in unmet_pins_note(found, {"numpy": "2.3.0"})
    assert unmet_pins_note(found, {"numpy": "2.1.0"}) is None


def test_a_repository_behind_ssh_is_fetched_by_the_host(read):
    text = "lib[a] @ git+ssh://git@example.invalid/me/lib.git@v1#subdirectory=pkg"
    given = pip_input(read({"requirements.txt": text}), ())
    assert given.trees == {"package-0": Tree("ssh://git@example.invalid/me/lib.git", "v1")}
    assert given.texts["requirements.txt"] == "./package-0/pkg[a]\n"


def test_an_editable_package_is_run_in_place_with_its_own_dependencies(read):
    manifest = '[project]\nname = "core"\nversion = "1"\ndependencies = ["six"]'
    found = read({"requirements.txt": "-e libs/core", "libs/core/pyproject.toml": manifest})
    assert (lines(found), found.importable) == (["six"], (Path("libs/core").absolute(),))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"requirements.txt": "six\n\nnumpy=2.0"}, 'requirements.txt:3: "numpy=2.0" is not a req'),
        ({"requirements.txt": "-r b.txt", "b.txt": "six\n./gone"}, "b.txt:2: gone does not exist"),
        ({"requirements.txt": "-r gone.txt"}, "requirements.txt: Could not open"),
        (
            {"requirements.txt": "a @ https://me:hunter22@example.invalid/a.whl"},
            "txt:1: a password",
        ),
        ({"pyproject.toml": '[project]\ndependencies = [\n"six",\n"a b"]'}, "pyproject.toml:4: "),
        ({"pyproject.toml": "[project\n"}, "pyproject.toml: not valid TOML: Expected ']'"),
        ({"environment.yml": "dependencies:\n- pip:\n  - a b"}, "environment.yml:3: "),
        ({"pylock.toml": "[[packages]]\nversion = '1'"}, "pylock.toml: an entry is not as"),
    ],
)
def test_a_mistake_names_its_file_and_line(read, files, message):
    with pytest.raises(InputError) as caught:
        read(files)
    assert message in str(caught.value)
    assert "hunter22" not in str(caught.value)


def test_what_pip_cannot_find_is_traced_to_its_line(read):
    found = read({"requirements.txt": "six\nNo_Such==1"})
    printed = "ERROR: No matching distribution found for no-such==1"
    assert culprits(found, printed) == "requirements.txt:2 (no-such)"


def test_a_setup_file_still_runs_beside_a_project_that_cannot_be_read(read):
    found = read({"requirements.txt": "a b"}, "train.py")
    assert not found.packages
    assert "requirements.txt:1" in found.notes[0]


def test_uv_reads_its_own_lock(read, tmp_path):
    for name, version in (("torch", "2.6.0"), ("helper", "1.2")):
        write(f"wheels/{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any")
        about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        write(f"wheels/{name}-{version}.dist-info/METADATA", about)
        packing = ["-m", "zipfile", "-c", f"{name}-{version}-py3-none-any.whl"]
        subprocess.run(
            [sys.executable, *packing, f"{name}-{version}.dist-info"], cwd="wheels", check=True
        )
    write(
        "pyproject.toml",
        '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.10"\n'
        'dependencies = ["torch", "helper>=1"]',
    )
    flags = "--offline", "--no-index", "--no-cache", "--find-links=wheels"
    subprocess.run([find_uv_bin(), "lock", *flags], check=True)
    found = read({})
    assert (lines(found), found.torch, found.python) == (["helper==1.2"], "2.6.0", ">=3.10")
    file, number = found.packages[0].origin.split(":")
    assert Path(file).read_text().splitlines()[int(number) - 1] == 'name = "helper"'


def test_poetrys_lock_pins_what_its_project_asks_for(read):
    manifest = """
        [tool.poetry]
        name = "p"
        version = "1"
        [tool.poetry.dependencies]
        python = "^3.10"
        torch = "^2.4"
        six = "^1.15"
        """
    lock = "".join(
        f'[[package]]\nname = "{name}"\nversion = "{version}"\n'
        for name, version in (("six", "1.16.0"), ("torch", "2.6.0"), ("black", "24.1"))
    )
    found = read({"pyproject.toml": manifest, "poetry.lock": lock})
    assert (lines(found), found.torch) == (["six<2.0,>=1.15"], "2.6.0")
    assert pip_input(found, ()).texts["pins.txt"].split() == ["six==1.16.0", "black==24.1"]


def test_the_standard_lock_keeps_its_markers_and_commits(read):
    lock = """
        [[packages]]
        name = "torch"
        version = "2.7.1+cpu"
        [[packages]]
        name = "colorama"
        version = "0.4.6"
        marker = "sys_platform == 'win32'"
        [[packages]]
        name = "lib"
        vcs = {type = "git", url = "https://example.invalid/lib.git", commit-id = "abc123"}
        """
    found = read({"pylock.toml": lock})
    assert found.torch == "2.7.1"
    assert lines(found) == [
        'colorama==0.4.6; sys_platform == "win32"',
        "lib @ git+https://example.invalid/lib.git@abc123",
    ]


def test_a_conda_environment_gives_its_python_packages_under_their_names_on_pypi(read):
    environment = """
        dependencies:
          - python=3.11
          - pytorch::pytorch=2.3.1
          - numpy=1.26.4=py311h08b1b3b_0
          - libgcc-ng=11.2.0=h1234567_1
          - matplotlib-base>=3.8
          - six
          - pip
          - pip:
              - einops==0.8.0
              - -r extra.txt
        """
    found = read({"environment.yml": environment, "extra.txt": "tqdm"})
    assert lines(found) == ["numpy==1.26.4", "matplotlib>=3.8", "six", "einops==0.8.0", "tqdm"]
    assert (found.torch, found.python, found.not_python) == ("2.3.1", "==3.11.*", ("libgcc-ng",))
