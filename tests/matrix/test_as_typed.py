"""Values as people type them."""

import os
import re
import shlex
from pathlib import Path

import pytest

from support.cli import called, write
from torchmatrix.cli import COMMANDS, main, parse_command
from torchmatrix.model.errors import InputError


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        ("torch", "2.8.0+cpu", "2.8.0"),
        ("torch", "v2.8.0", "2.8.0"),
        ("torch", "==2.8.0", "2.8.0"),
        ("torch", "2.8.*", "2.8"),
        ("cuda", "12.4.1", "12.4"),
        ("python", "3.12.3", "3.12"),
    ],
)
def test_a_version_is_read_as_it_is_meant(matrix_of, key, typed, meant):
    for text in (f"matrix: {{{key}: '{typed}'}}", f"builds: {{a: {{{key}: '{typed}'}}}}"):
        assert getattr(matrix_of(text).builds[0], key) == meant


@pytest.mark.parametrize(
    ("text", "fix"),
    [("nightly", "index: .*/nightly/cpu"), ("2.8.0+cu126", '"torch: 2.8.0" and "cuda: cu126"')],
)
def test_what_is_no_version_says_what_to_write(matrix_of, text, fix):
    with pytest.raises(InputError, match=fix):
        matrix_of(f"matrix: {{torch: {text}}}")


@pytest.mark.parametrize(
    ("typed", "seconds"), [("5m", 300), ("90s", 90), ("2:30", 150), ("1h", 3600)]
)
def test_a_budget_takes_a_unit(typed, seconds):
    assert parse_command(["bench", "--budget", typed]).args[0].budget == seconds


@pytest.mark.parametrize(("typed", "size"), [("16G", 16e9), ("16 GiB", 16 << 30), ("500mb", 5e8)])
def test_memory_takes_any_unit(matrix_of, typed, size):
    assert matrix_of(f"memory: {typed}").memory == size


def test_gpu_is_the_cuda_device(matrix_of):
    typed, meant = (matrix_of(f"workloads: {{name: matmul, device: {d}}}") for d in ("gpu", "cuda"))
    assert typed.workloads == meant.workloads


@pytest.mark.parametrize("typed", ["venv", "$HOME/venv", "~/venv/bin/python", "${HOME}/venv/"])
def test_an_interpreter_is_found_from_its_folder_or_from_home(matrix_of, monkeypatch, typed):
    write("venv/bin/python", "")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    [build] = matrix_of(f"builds: {{a: {{source: existing, python: '{typed}'}}}}").builds
    assert build.python == str(Path("venv/bin/python").absolute())


def test_the_home_of_no_user_is_a_path_like_any_other(matrix_of):
    with pytest.raises(InputError, match="is not a torch wheel"):
        matrix_of("builds: {a: {wheel: ~no-such-user/torch.whl}}")
    assert matrix_of("builds: {a: {source: existing, python: ~no-such-user/bin/python}}").builds


def test_matrix_yml_is_read_and_named(capsys):
    assert "the matrix that ships" in called(capsys, "list", stderr=True)
    write("matrix.yml", "builds: {mine: {}}")
    printed = called(capsys, "list", stderr=True)
    assert "Reading matrix.yml" in printed and "mine" in printed and "cpu-conda" not in printed


def test_the_limits_hold_for_named_builds_and_in_list(capsys):
    write("matrix.yaml", f"builds: {{{', '.join(f'b{n}: {{}}' for n in range(2001))}}}")
    assert "more than" in called(capsys, "list", status=2, stderr=True)
    sizes = list(range(1, 101))
    write("w.py", "def setup(device, a, b): return int")
    write("matrix.yaml", f"workloads: {{file: w.py, params: {{a: {sizes}, b: {sizes}}}}}")
    assert "cases" in called(capsys, "list", status=2, stderr=True)


def test_version(capsys):
    assert re.fullmatch(r"torchmatrix \d\S+", called(capsys, "--version"))


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_has_an_example_that_parses(capsys, monkeypatch, command):
    monkeypatch.setitem(os.environ, "COLUMNS", "300")
    with pytest.raises(SystemExit):
        main([command, "--help"])
    example = capsys.readouterr().out.partition("Example: torchmatrix ")[2]
    assert parse_command(shlex.split(example)).args
