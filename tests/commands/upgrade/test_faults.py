"""A seeded sample of the table of traits and faults. `nox -s faults` runs all of it."""

import random
import runpy
from pathlib import Path

import pytest

from support.cli import ROOT

TABLE = runpy.run_path(str(ROOT / "benchmarks/faults.py"))
_chooser = random.Random(0)
TOGETHER = [trial for trial in TABLE["HARMLESS"] if len(trial.traits) > 1]
SAMPLE = [*_chooser.sample(TOGETHER, 2), *_chooser.sample(TABLE["PLANTED"], 2)]


@pytest.mark.integration
@pytest.mark.parametrize("trial", SAMPLE, ids=str)
def test_a_planted_fault_is_not_safe_and_a_trait_alone_is(trial):
    found, printed = TABLE["answer"](trial, Path.cwd())
    assert found == ("safe" if trial.fault == "none" else "not safe"), printed
