import json
from pathlib import Path

import pytest

from support.cli import bench, torchmatrix, write
from support.servers import closed_url
from torchmatrix.cli import main


def test_list_gives_every_build_or_its_reason_with_no_engine():
    printed = torchmatrix("list", "--json", env={"DOCKER_HOST": "unix:///nonexistent"})
    rows = {row["name"]: row for row in json.loads(printed)}
    assert (rows["cuda11-source"]["available"], rows["cuda11-source"]["reason"]) == (True, None)
    assert not rows["cpu-pip-openblas"]["available"]
    assert "MKL" in rows["cpu-pip-openblas"]["reason"]
    assert "ended at 2.8" in torchmatrix("list", "cpu-intel")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["bnech"], 'did you mean "bench"'),
        (["bench", "--engine", "dokcer"], 'did you mean "docker"'),
        (["gate", "a", "b"], "unknown argument b"),
        (["bench", "cpu-cnda"], 'did you mean "cpu-conda"'),
        (["bench", "cpu-pip-openblas"], "cannot exist"),
        (["bench", "--workload", "matmull"], 'did you mean "matmul"'),
        (["bench", "--sweep", "thread=1"], 'did you mean "threads"'),
        (["bench", "--budget", "-1"], "above 0"),
        (["bench", "--margin", "0.05"], "ambiguous"),
        (["bench", "cpu-pip", "--baseline", "cpu-conda"], "is not selected"),
        (["bench", "--repo", "x"], "go with --ref"),
        (["list", "--matrix", "absent.yaml"], "absent.yaml: No such file"),
        (["report"], "no run under results/"),
    ],
)
def test_bad_input_is_one_clear_line_and_exit_2(capsys, args, message):
    assert main(args) == 2
    lines = capsys.readouterr().err.splitlines()
    [line] = [line for line in lines if not line.startswith("Reading ")]
    assert message in line


def test_an_unreachable_repository_is_reported_with_how_to_use_a_mirror(own_cache):
    printed = torchmatrix("bench", "cuda11-source", "--engine", "local", status=3)
    assert "cannot reach" in printed
    assert "set mirrors.git" in printed


def test_init_writes_a_starter_that_runs_and_overwrites_nothing(interpreters):
    torchmatrix("init")
    result = bench("cpu-conda", "cpu-conda-openblas", "--engine", "local")
    assert result.cell("cpu-conda-openblas", "batch=32")["agreement"]["kind"] == "agree"
    write("my_model.py", "mine")
    assert "exist already" in torchmatrix("init", status=2)
    assert Path("my_model.py").read_text() == "mine"


def test_doctor_checks_each_subject_and_says_how_to_fix_a_problem(engine):
    printed = torchmatrix(
        "doctor", "--engine", engine, status=3, env={"TORCHMATRIX_MIRROR_PYPI": closed_url()}
    )
    subjects = ["engine", "driver", "disk", "CPU quota", "governor", "conda-forge"]
    for subject in subjects + ["GPU runtime"] * (engine == "docker"):
        assert f" {subject} " in printed
    assert "problem  PyPI" in printed
    assert "set mirrors.pypi" in printed


def test_an_ascii_locale_and_a_name_with_a_dash_are_no_trouble():
    write("matrix.yaml", "builds: {-x: {}, café: {}, other: {}}")
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = torchmatrix("list", "caf*", "--engine", "local", "--", "-x", env=env)
    assert [line.split()[0] for line in printed.splitlines()[1:]] == ["caf\\xe9", "-x"]


def test_windows_gets_a_message(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr("os.name", "nt")
        status = main(["list"])
    assert status == 3 and "WSL" in capsys.readouterr().err
