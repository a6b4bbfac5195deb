import subprocess

from support.cli import ROOT


def test_torch_has_the_private_names_that_the_harness_reads(interpreters):
    command = [interpreters["openblas"], ROOT / "tests/support/private_names.py"]
    done = subprocess.run(command, env={"PYTHONPATH": ROOT}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
