"""What a worker sees of the user's folder."""

from pathlib import Path

import pytest

from support.cli import ROOT, bench, torchmatrix, write
from torchmatrix.matrix.load import load_matrix
from torchmatrix.measure.bundle import write_bundle
from torchmatrix.project import files
from torchmatrix.project.placing import find_project

PROJECT = {
    "pyproject.toml": '[project]\nname = "my-app"\nversion = "0.3"',
    "configs/prod.txt": "7",
    "src/app/__init__.py": "from .config import WIDTH",
    "src/app/config.py": """
        from importlib.metadata import version
        from pathlib import Path
        assert version("my-app") == "0.3"
        WIDTH = int(next(Path(__file__).parents[2].glob("con*/prod.*")).read_text())
        """,
    "src/app/tools/timing.py": """
        from .. import WIDTH
        def setup(device): return {"step": int, "samples": WIDTH}
        """,
    "benchmarks/serve.py": """
        import app
        def setup(device):
            return {"step": int, "samples": app.WIDTH + int(open("configs/prod.txt").read())}
        """,
    "benchmarks/script.py": "import app; assert app.WIDTH == 7",
}


@pytest.fixture
def pair(stand_in):
    return f"builds: {{a: {{{stand_in}}}, b: {{{stand_in}}}}}\n"


def copied(matrix):
    bundle = write_bundle(Path("../bundle").absolute(), matrix.workloads, mounts=matrix.mounts)
    [root] = bundle.folder.glob("workloads/*/_/work")
    return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}, bundle


@pytest.fixture
def work(tmp_path, monkeypatch):
    write("work/w.py", "def setup(device): ...")
    write("work/matrix.yaml", "workloads: w.py")
    monkeypatch.chdir("work")
    return lambda: load_matrix(Path("matrix.yaml"))


def test_a_project_is_importable_with_its_layout_version_and_config(pair):
    for name, text in PROJECT.items():
        write(name, text)
    workloads = "benchmarks/serve.py, src/app/tools/timing.py, script:benchmarks/script.py"
    write("matrix.yaml", f"{pair}workloads: [{workloads}]")
    result = bench()
    assert result.cell("b", "serve")["timing"]["work"]["samples"] == 14
    assert result.cell("b", "timing")["timing"]["work"]["samples"] == 7
    write("src/app/config.py", "WIDTH = 8")
    assert "has changed" in torchmatrix("bench", "--resume", "run", status=2)


@pytest.mark.parametrize(("folder", "project"), [("classifier", "classifier"), (".", None)])
def test_an_example_in_our_own_checkout_has_its_own_project_or_none(folder, project):
    here = ROOT / "examples" / folder
    assert find_project(here, here) == (project and here)


def test_the_whole_folder_goes_along_but_not_environments_and_results(work):
    for name in ("data/a.txt", "données.txt", ".venv/pyvenv.cfg", ".git/x", "r/rounds/0001.json"):
        write(name, "")
    Path("data/circle").symlink_to("..")
    Path("nowhere").symlink_to("gone")
    names, bundle = copied(work())
    assert (names, bundle.notes) == ({"w.py", "matrix.yaml", "data/a.txt", "données.txt"}, ())


def test_what_is_too_large_is_left_out_whole_and_named(work, monkeypatch):
    monkeypatch.setattr(files, "ROOM", files.Size(bytes=1000, files=100))
    write("w.py", "def setup(device): open('named.bin')")
    for name in ("images/1.bin", "images/2.bin", "lib/big.bin", "lib/more.bin"):
        write(name, "x" * 600)
    write("named.bin", "x" * 2000)
    write("lib/code.py", "")
    names, bundle = copied(work())
    assert {"named.bin", "lib/code.py"} <= names
    assert not any(name.startswith("images") for name in names)
    assert "does not see images, lib/more.bin" in bundle.notes[0]


def test_a_file_that_is_neither_imported_nor_named_does_not_change_the_workload(work, tmp_path):
    before = write_bundle(tmp_path / "1", work().workloads).codes
    write("notes.log", "new")
    assert write_bundle(tmp_path / "2", work().workloads).codes == before


def test_a_missing_mount_and_one_that_would_hide_the_build_are_refused(pair):
    write("matrix.yaml", pair)
    assert "it does not exist" in torchmatrix("bench", "--mount", "gone", status=2)
    assert "would hide a build's own files" in torchmatrix("bench", "--mount", "/usr", status=2)
