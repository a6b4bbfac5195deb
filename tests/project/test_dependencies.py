"""Dependencies as pip, uv, Poetry, conda and PowerShell write them."""

from pathlib import Path

import pytest

from support.cli import write
from torchmatrix.builder.layer import own_requirements
from torchmatrix.builder.packages import installer_input, package_notes
from torchmatrix.builder.pins import Base
from torchmatrix.model.build import Platform, Tree
from torchmatrix.model.dependencies import Target
from torchmatrix.model.errors import InputError
from torchmatrix.project.dependencies import dependencies_of

pytestmark = pytest.mark.usefixtures("unconfigured")
LINUX = Target("3.12", Platform())
HASH = "--hash=sha256:" + "0" * 64


@pytest.fixture
def read(matrix_of):
    def read(files, entry="{loop: train.py}", keys="", cuda=None):
        write("train.py", "def setup(device): ...")
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return dependencies_of(matrix_of(f"workloads: [{entry}]\n{keys}").workloads, cuda)

    return read


def lines(found, target=LINUX):
    def line(each):
        return each.url or (f"./{each.path.name}" if each.path else "") + each.text

    return [line(each) for each in found.on(target) if each.is_wanted]


def torch_of(found, target=LINUX):
    return [each.specifier for each in found.with_torch_on(target) if each.name == "torch"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("six==1.16.0\r\ntqdm\r\n".encode("utf-16"), ["six==1.16.0", "tqdm"]),
        ("six  # why\n".encode("utf-8-sig"), ["six"]),
        (f"# by uv\nsix==1.17.0 \\\n    {HASH} \\\n    {HASH}\n    # via x\n", ["six==1.17.0"]),
        ("-r more/base.txt\nsix", ["tqdm", "six"]),
        ("-c more/base.txt\nsix", ["six"]),
        ("six @ file:///build/six_1620240208055/src", ["six"]),
        ("-e .\nsix", ["six"]),
        ("./libs/foo[fast]", ["./foo[fast]"]),
        ("lib @ https://example.invalid/lib.zip", ["https://example.invalid/lib.zip"]),
        ('colorama==0.4.6; sys_platform == "win32"\nsix', ["six"]),
    ],
)
def test_a_requirements_file_reads_as_pip_reads_it(read, content, expected):
    found = read({"requirements.txt": content, "more/base.txt": "tqdm", "libs/foo/setup.py": ""})
    assert lines(found) == expected


def test_pytorchs_index_is_left_to_the_build_and_any_other_is_kept(read):
    text = """
        --extra-index-url https://download.pytorch.org/whl/cu124
        --find-links https://download.pytorch.org/whl/torch_stable.html
        --find-links https://data.example.invalid/whl/torch-2.6.0+cpu.html
        six
        """
    [index] = read({"requirements.txt": text}).indexes
    assert index.is_flat
    assert "example.invalid" in index.url


def test_every_pin_is_kept_but_those_that_come_with_torch_and_these_are_named(read):
    pins = "numpy==2.1.0 nvidia-cublas-cu12==12.8.4.1 torch==2.8.0+cpu triton==3.4.0"
    pins += " torchvision==0.23.0 torchmetrics==1.4 nvidia-cutlass-dsl==4.0"
    found = read({"requirements.txt": "\n".join(pins.split())})
    assert lines(found) == ["numpy==2.1.0", "torchmetrics==1.4", "nvidia-cutlass-dsl==4.0"]
    assert (torch_of(found), found.libraries) == (["==2.8.0+cpu"], ("torchvision",))
    pinned, other = Base(LINUX, {"torch": "2.8.0+cpu"}), Base(LINUX, {"torch": "2.13.0"})
    [note] = package_notes(found, [pinned])
    assert "ignores these pins: torchvision==0.23.0" in note
    [note] = package_notes(found, [pinned, other])
    assert "torch==2.8.0+cpu, torchvision==0.23.0, nvidia-cublas-cu12==12.8.4.1, triton" in note


@pytest.mark.parametrize("server", ["ssh://git@example.invalid", "https://example.invalid"])
def test_a_repository_is_fetched_by_the_host(read, server):
    text = f"lib[a] @ git+{server}/me/lib.git@v1#subdirectory=pkg"
    given = installer_input(read({"requirements.txt": text}).packages)
    assert given.trees == {"package-lib": Tree(f"{server}/me/lib.git", "v1")}
    assert given.text == "./package-lib/pkg\n"


@pytest.mark.parametrize("folder", ["libs", "blocknet"])
def test_an_editable_package_is_run_in_place_with_its_own_dependencies(read, folder):
    manifest = '[project]\nname = "core"\nversion = "1"\ndependencies = ["six"]'
    files = {f"{folder}/needs.txt": "-e core", f"{folder}/core/pyproject.toml": manifest}
    found = read(files, f"{{loop: train.py, requirements: {folder}/needs.txt}}")
    assert (lines(found), found.importable) == (["six"], (Path(folder, "core").absolute(),))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"requirements.txt": "six\n\nnumpy=2.0"}, 'requirements.txt:3: "numpy=2.0" is not a req'),
        ({"requirements.txt": "-r b.txt", "b.txt": "six\n./gone"}, "b.txt:2: gone does not exist"),
        ({"requirements.txt": "-r gone.txt"}, "requirements.txt:1: gone.txt does not exist"),
        ({"requirements.txt": "-r requirements.txt"}, "includes itself"),
        ({"requirements.txt": "ours @ file:///gone/ours"}, "ours does not exist"),
        (
            {"environment.yml": "channels: [https://example.invalid/c]\ndependencies: [ours]"},
            "channel of your own",
        ),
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


@pytest.mark.parametrize(
    "files",
    [
        {"environment.yml": "channels: [conda-forge, acme-corp]\ndependencies: [ours]"},
        {"environment.yml": "channels: [acme-corp/label/main]\ndependencies: [ours]"},
        {"environment.yml": "dependencies: ['acme-corp::ours']"},
        {"environment.yml": "dependencies: ['ours[channel=acme-corp]']"},
        {"environment.yml": "dependencies: ['https://conda.anaconda.org/acme-corp::ours']"},
        {
            "environment.yml": "dependencies: [ours]\n"
            "channels: ['https://conda.anaconda.org/t/hunter22/acme-corp']"
        },
        {"environment.yml": "dependencies: [ours]", "home/.condarc": "channels: [acme-corp]"},
        {"pixi.toml": '[workspace]\nchannels = ["acme-corp"]\n[dependencies]\nours = "*"'},
        {"pixi.toml": '[dependencies]\nours = {version = "*", channel = "acme-corp"}'},
    ],
)
def test_a_conda_channel_that_is_not_known_to_be_public_is_refused(read, files):
    with pytest.raises(
        InputError, match=r"acme-corp.* may be a conda channel of your own"
    ) as error:
        read(files)
    assert "hunter22" not in str(error.value)


def test_the_public_conda_channels_and_their_mirrors_are_taken(read):
    environment = """
        channels:
          - pytorch
          - nvidia/label/cuda-12.4.0
          - https://conda.anaconda.org/conda-forge/
          - https://repo.anaconda.com/pkgs/main
          - https://mirror.example.invalid/anaconda/cloud/pytorch/
          - https://mirror.example.invalid/conda/conda-forge
          - nodefaults
        dependencies: ["conda-forge/noarch::six"]
        """
    found = read({"environment.yml": environment, "home/.condarc": "channels: [acme-corp]"})
    assert lines(found) == ["six"]


@pytest.mark.parametrize(
    ("entry", "content", "expected"),
    [
        ("ruamel.yaml", None, ["ruamel-yaml"]),
        ("zope.interface", None, ["zope-interface"]),
        ("pdm.lock", '[[package]]\nname = "six"\nversion = "1.0"\ngroups = []', ["six==1.0"]),
        ("requirements.lock", "six==1.0", ["six==1.0"]),
        ("needs.pip", "six", ["six"]),
    ],
)
def test_a_workloads_requirement_is_a_file_if_there_is_one(matrix_of, entry, content, expected):
    write("train.py", "")
    if content:
        write(entry, content)
    matrix = matrix_of(f"workloads: {{loop: train.py, requirements: {entry}}}\nproject: none")
    wanted = dependencies_of(matrix.workloads) + own_requirements(matrix.workloads)
    assert lines(wanted) == expected


@pytest.mark.parametrize("entry", ["pdm.lock", "Pipfile.lock", "env.yaml", "needs.txt"])
def test_a_missing_file_of_requirements_does_not_become_a_package(read, entry):
    with pytest.raises(InputError, match=f'"{entry}" does not exist'):
        read({}, f"{{loop: train.py, requirements: {entry}}}")


def test_a_lock_that_cannot_be_read_is_named(read):
    with pytest.raises(InputError, match=r"Pipfile\.lock: torchmatrix cannot read such a file"):
        read({"Pipfile.lock": "{}"}, "{loop: train.py, requirements: Pipfile.lock}")


def test_a_setup_file_still_runs_beside_a_project_that_cannot_be_read(read):
    found = read({"requirements.txt": "a b"}, "train.py")
    assert not found.packages
    assert "requirements.txt:1" in found.notes[0]


OPTIONAL = """
    [project]
    name = "p"
    version = "1"
    dependencies = ["six"]
    [project.optional-dependencies]
    cu124 = ["torch", "torchaudio"]
    cpu = ["torch", "torchvision"]
    rocm = ["torch"]
    Plots = ["matplotlib"]
    all = ["p[plots]", "tqdm"]
    [dependency-groups]
    lint = ["ruff"]
    train = ["wandb", {include-group = "lint"}]
    """


@pytest.mark.parametrize(
    ("cuda", "keys", "libraries", "note"),
    [
        (None, "", ("torchvision",), 'the extra "cpu"'),
        ("12", "", ("torchaudio",), 'the extra "cu124"'),
        (None, "extras: rocm", (), None),
    ],
)
def test_where_torch_is_optional_the_extra_that_fits_the_build_is_taken(
    read, cuda, keys, libraries, note
):
    found = read({"pyproject.toml": OPTIONAL}, keys=keys, cuda=cuda)
    assert found.libraries == libraries
    assert [note in each for each in found.notes] == [True] * bool(note)


def test_extras_and_groups_are_chosen_by_name(read):
    files = {"pyproject.toml": OPTIONAL, "requirements.txt": "six"}
    found = read(files, keys="extras: all\ngroups: [train]")
    assert sorted(lines(found)) == ["matplotlib", "ruff", "six", "tqdm", "wandb"]
    with pytest.raises(InputError, match=r'unknown extra "plot" \(did you mean "plots"'):
        read(files, keys="extras: plot")


POETRY = """
    [tool.poetry]
    package-mode = false
    [tool.poetry.dependencies]
    python = "^3.13"
    six = "^1.15"
    torch = {version = "^2.8.0+cpu", source = "cpu", markers = "extra == 'cpu'"}
    torchvision = {version = ">=0.22", source = "cpu", markers = "extra == 'cpu'"}
    [tool.poetry.extras]
    cpu = ["torch", "torchvision"]
    [[tool.poetry.source]]
    name = "cpu"
    url = "https://download.pytorch.org/whl/cpu"
    priority = "explicit"
    """


def test_poetrys_own_spellings_are_read_without_a_lock(read):
    found = read({"pyproject.toml": POETRY})
    assert (lines(found), found.libraries) == (["six<2.0,>=1.15"], ("torchvision",))
    assert found.pythons == (">=3.13,<4.0",)


def test_an_old_lock_of_poetry_pins_what_its_project_asks_for(read):
    lock = "".join(
        f'[[package]]\nname = "{name}"\nversion = "{version}"\n'
        for name, version in (("six", "1.16.0"), ("torch", "2.8.0"), ("black", "24.1"))
    )
    found = read({"pyproject.toml": POETRY, "poetry.lock": lock})
    assert lines(found) == ["six<2.0,>=1.15"]
    assert [p.text for p in found.packages if not p.is_wanted] == ["six==1.16.0", "black==24.1"]
    assert "==2.8.0" in torch_of(found)


def test_pixis_manifest_gives_an_environments_packages_for_this_platform(read):
    manifest = """
        [workspace]
        channels = ["conda-forge"]
        [dependencies]
        python = "3.12.*"
        pytorch-cpu = "==2.8.0"
        einops = ">=0.8,<0.9"
        [target.win-64.dependencies]
        pywin32 = "*"
        [feature.train.pypi-dependencies]
        timm = {version = "==1.0.9"}
        [environments]
        train = ["train"]
        """
    found = read({"pixi.toml": manifest})
    assert (lines(found), torch_of(found)) == (["einops<0.9,>=0.8"], ["==2.8.0"])
    assert lines(read({}, keys="groups: train"))[1:] == ["timm==1.0.9"]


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
    assert torch_of(found) == ["==2.7.1+cpu"]
    assert [x.tree for x in found.on(LINUX)] == [Tree("https://example.invalid/lib.git", "abc123")]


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
    assert (torch_of(found), found.pythons) == (["==2.3.1"], ("==3.11.*",))
    assert found.not_python == ("libgcc-ng",)
