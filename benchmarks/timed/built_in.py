"""Prints the seconds of a default workload's step, from a plain loop."""

import importlib
import sys
from pathlib import Path

import torch

sys.path += [str(folder) for folder in Path(__file__).parents[1:3]]
from pairs import plain_seconds

from harness.cases.prepare import Preparer

name = sys.argv[1]
params = {"matmul": {"size": 512}, "crnn": {"batch": 1}, "alexnet": {"batch": 8, "checking": False}}
torch.set_grad_enabled(name != "crnn")
module = importlib.import_module(f"harness.workloads.{name}")
print(plain_seconds(module.setup("cpu", prepare=Preparer({}, False), **params[name])["step"]))
