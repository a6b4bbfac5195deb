"""The four steps that every tool times. UNITS=11 plants 10% more work than the default of 10."""

import gc
import os
from collections.abc import Callable
from typing import Any

# Our workers import it this way, and the peers are not to lose by that.
gc.disable()
import torch  # noqa: E402
from torch import nn  # noqa: E402

gc.enable()
gc.collect()

Step = Callable[[], Any]


def _matmul() -> Step:
    a, b = torch.rand(256, 256), torch.rand(256, 256)
    return lambda: a @ b


def _conv() -> Step:
    layers = [nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)]
    net, x = nn.Sequential(*layers).requires_grad_(False), torch.rand(4, 3, 32, 32)
    return lambda: net(x)


def _lstm() -> Step:
    net, x = nn.LSTM(64, 64).requires_grad_(False), torch.rand(16, 4, 64)
    return lambda: net(x)[0]


def _mlp() -> Step:
    net = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    x, y = torch.rand(32, 64), torch.arange(32) % 10

    def train() -> None:
        # By hand: torch.optim would double every process's start-up, for every tool.
        nn.functional.cross_entropy(net(x), y).backward()
        for parameter in net.parameters():
            parameter.data.sub_(parameter.grad, alpha=1e-4)
            parameter.grad = None

    return train


def setup(device: str, step: str) -> Step:
    torch.manual_seed(0)
    unit = {"matmul": _matmul, "conv": _conv, "lstm": _lstm, "mlp": _mlp}[step]()
    units = range(int(os.environ.get("UNITS", 10)))

    def run() -> None:
        for _ in units:
            unit()

    return run
