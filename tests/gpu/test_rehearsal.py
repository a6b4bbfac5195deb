"""The packed GPU checks on the CPU, in an interpreter that has nothing but PyTorch."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    path = tmp_path_factory.mktemp("pack") / "checks.pyz"
    subprocess.run([sys.executable, ROOT / "tests/gpu/pack.py", "3.12", "--out", path], check=True)
    return path


def test_the_pack_is_small_enough_to_carry(pack):
    assert pack.stat().st_size < 60e6


def test_every_group_passes_its_rehearsal(pack, interpreters):
    command = [interpreters["openblas"], pack, "--device=cpu", "--seconds=1800"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    checks = json.loads(Path("gpu-checks.json").read_text())["checks"]
    assert sum(check["state"] == "passed" for check in checks) > 20
