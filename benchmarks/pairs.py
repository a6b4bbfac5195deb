"""Workloads whose two sides differ in ways that a short, tuned measurement would get wrong.

Run as a script, it is the truth: one side in a plain process, with nothing of torchmatrix.
usage: SIDE=a|b python pairs.py PAIR
"""

import gc
import itertools
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

Step = Callable[[], Any]
WARM_UP_SECONDS, TIMED_SECONDS = 1.0, 2.5


def sampling(_is_b: bool) -> Step:
    weights = torch.rand(8, 8000) + 0.01
    return lambda: torch.multinomial(weights, 1, generator=torch.Generator().manual_seed(7))


def attention(_is_b: bool) -> Step:
    q, k, v = (torch.rand(4, 512, 32).bfloat16() for _ in range(3))
    return lambda: nn.functional.scaled_dot_product_attention(q, k, v)


def blas(_is_b: bool) -> Step:
    net = nn.Sequential(*(nn.Linear(512, 512) for _ in range(4))).requires_grad_(False)
    x = torch.rand(64, 512)
    return lambda: net(x)


def temporaries(is_b: bool) -> Step:
    x, y, out = (torch.ones(10_000_000) for _ in range(3))
    return lambda: torch.add(x, y, out=None if is_b else out)[:8]


def accumulation(is_b: bool) -> Step:
    net = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 512))
    optimizer, x = torch.optim.Adam(net.parameters(), lr=1e-6), torch.rand(4, 512)
    calls, every = itertools.count(1), 48 if is_b else 4

    def step() -> Any:
        loss = net(x).square().mean()
        loss.backward()
        if next(calls) % every == 0:
            optimizer.step()
            optimizer.zero_grad()
        return loss

    return step


def collection(is_b: bool) -> Step:
    x, calls = torch.rand(384, 384), itertools.count(1)

    def step() -> Any:
        if is_b and next(calls) % 100 == 0:
            gc.collect()
        return x @ x

    return step


class Images(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return 256

    def __getitem__(self, index: int) -> Any:
        return torch.full((3, 64, 64), index / 256).sin().sort().values


def loader(is_b: bool) -> Step:
    """Each epoch starts its workers anew."""
    epoch = torch.utils.data.DataLoader(Images(), batch_size=16, num_workers=2 if is_b else 0)
    batches = (batch for _ in itertools.count() for batch in epoch)
    return lambda: next(batches).mean()


def _gate(x: torch.Tensor, h: torch.Tensor) -> torch.Tensor:
    for _ in range(20):
        h = torch.tanh(x * h + 0.5) * torch.sigmoid(h - x)
    return h


def torchscript(is_b: bool) -> Step:
    x, run = torch.rand(8, 64), torch.jit.script(_gate) if is_b else _gate
    return lambda: run(x, x)


def identical(_is_b: bool) -> Step:
    layers = [nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3)]
    net, x = nn.Sequential(*layers).requires_grad_(False), torch.rand(4, 3, 64, 64)
    return lambda: net(x)


def setup(device: str, pair: str) -> Step:
    return globals()[pair](os.environ["SIDE"] == "b")


def _mean_seconds(step: Step, seconds: float) -> float:
    started, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        step()
        count += 1
    return elapsed / count


def plain_seconds(step: Step) -> float:
    for _ in range(5):  # TorchScript optimises during these, however long that takes
        step()
    _mean_seconds(step, WARM_UP_SECONDS)
    return _mean_seconds(step, TIMED_SECONDS)


if __name__ == "__main__":
    print(plain_seconds(setup("cpu", sys.argv[1])))
