"""Pins that lie elsewhere than in a project's usual files."""

from pathlib import Path

import pytest

from support.cli import write
from torchmatrix.matrix.load import load_matrix, with_workloads
from torchmatrix.project.code import reach_of
from torchmatrix.project.dependencies import dependencies_of, undecided_lists
from torchmatrix.system.paths import asset


def workload(script=""):
    Path("train.py").write_bytes(script.encode())
    return with_workloads(load_matrix(asset("matrix.yaml")), ["loop:train.py"], ()).workloads[0]


def listed(script=""):
    found = dependencies_of([workload(script)])
    return {f"{each.role} {each.text}" for each in (*found.packages, *found.with_torch)}


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_scripts_header_is_its_project(start, newline):
    write("requirements.txt", "torch==2.1.2\nsix")
    lines = ["# /// script", "# dependencies = [", '#   "torch==2.8.0", "rich",', "# ]", "# ///"]
    assert listed(start + newline.join([*lines, "import torch"])) == {
        "requirement torch==2.8.0",
        "requirement rich",
    }


def test_the_header_of_a_packages_own_script_does_not_bring_the_published_package():
    write("pyproject.toml", '[project]\nname = "lab"\nversion = "0"\ndependencies = ["six"]')
    assert listed('# /// script\n# dependencies = ["lab"]\n# ///') == {"requirement six"}


def test_files_in_a_folder_complete_a_list_without_pins():
    write("requirements.txt", "torch\npandas")
    write("env/requirements.txt", "-c constraints.txt\npandas==2.3.3")
    write("env/constraints.txt", "torch==2.8.0")
    write("docs/requirements.txt", "torch==1.13.1")
    write("other/requirements.txt", "torch==2.0.1")
    write("other/main.py", "")
    assert listed() >= {"requirement pandas==2.3.3", "constraint torch==2.8.0"}
    assert undecided_lists(workload(), None) == []


def test_several_files_that_pin_torch_are_left_to_the_user():
    write("requirements/cpu.txt", "torch==2.8.0")
    write("requirements/gpu.txt", "torch==2.7.1")
    write("requirements/dev.txt", "-r cpu.txt\nruff")
    assert [path.name for path in undecided_lists(workload(), None)] == ["cpu.txt", "gpu.txt"]
    assert listed() == set()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("FROM pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime", {"requirement torch==2.5.1+cu124"}),
        (
            "ARG TORCH=2.6.0\nFROM pytorch/pytorch:${TORCH}-cuda12.6-cudnn9-devel AS base",
            {"requirement torch==2.6.0+cu126"},
        ),
        (
            "FROM pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime\nENV V=2.7.1\n"
            "RUN apt-get install -y git && \\\n  pip3 install -U pip torch==$V 'six==1.16.0' \\\n"
            "  --index-url https://download.pytorch.org/whl/cu118 > /dev/null",
            {"requirement torch==2.7.1", "constraint six==1.16.0", "constraint pip"},
        ),
        (
            "FROM python:3.11\nCOPY deploy/prod.txt /tmp/\nRUN uv pip install -r /tmp/prod.txt",
            {"requirement torch==2.4.1"},
        ),
    ],
)
def test_a_dockerfile_gives_the_torch_of_a_list_without_pins(text, expected):
    write("requirements.txt", "six")
    write("deploy/prod.txt", "torch==2.4.1")
    write("Dockerfile", text)
    assert listed() == {"requirement six", *expected}


def test_a_list_that_pins_torch_needs_no_other():
    write("requirements.txt", "torch==2.8.0")
    write("Dockerfile", "FROM pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime")
    assert listed() == {"requirement torch==2.8.0"}


def test_a_suite_at_the_top_of_a_project_does_not_reach_into_its_environment():
    write("test_it.py", "import six")
    write(".venv/pyvenv.cfg", "")
    write(".venv/lib/package.py", "import numpy")
    [suite] = with_workloads(load_matrix(asset("matrix.yaml")), ["tests:-q"], ()).workloads
    assert reach_of(suite).modules == {"six"}
