"""A training script whose step takes 1 ms by the clock. Run plainly, it prints a step's time.

usage: train.py optimizer|module
"""

import sys
import time
from collections.abc import Callable
from itertools import pairwise
from statistics import median
from typing import Any

import torch

STEPS, TURN = 3000, 30


class Model(torch.nn.Linear):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return wait(super().forward, x)


class Optimizer(torch.optim.Optimizer):
    def step(self) -> None:
        pass


def wait(function: Callable[..., Any], *arguments: Any) -> Any:
    """Whatever the machine's speed, so that only what happens between two calls can show."""
    end = time.perf_counter() + 0.001
    result = function(*arguments)
    while time.perf_counter() < end:
        pass
    return result


model, x = Model(8, 8), torch.ones(8)
optimizer = Optimizer(model.parameters(), {}) if sys.argv[1] == "optimizer" else None
marks = []
for _ in range(STEPS):
    model(x)
    if optimizer:
        optimizer.step()
    marks.append(time.perf_counter())
print(median(later - earlier for earlier, later in pairwise(marks[::TURN])) / TURN)
