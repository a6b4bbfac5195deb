"""A training script for the stand-in GPU. Run plainly, it prints a step's time.

usage: SIDE=a|b queued.py kernels|launches|loading     (b's host code is 1.5 times as slow)
"""

import os
import sys
import time

import torch
from sitecustomize import CYCLES_PER_NANOSECOND

STEPS = 30
SLOWER = 1.5 if os.environ["SIDE"] == "b" else 1


def host(milliseconds: float) -> None:
    end = time.perf_counter() + SLOWER * milliseconds / 1e3
    while time.perf_counter() < end:
        pass


def kernel(milliseconds: float) -> None:
    torch.cuda._sleep(milliseconds * 1e6 * CYCLES_PER_NANOSECOND)


def kernels() -> None:
    for _ in range(10):
        host(0.5)
        kernel(6)


def launches() -> None:
    for _ in range(200):
        host(0.15)
        kernel(0.02)


def loading() -> None:
    host(30)
    weight.sum().item()  # waits for the step before, as the copy of a batch does
    kernel(60)


weight = torch.ones(1, device="cuda", requires_grad=True)
optimizer, started = torch.optim.SGD([weight], 0.1), 0.0
for number in range(STEPS + 1):
    globals()[sys.argv[1]]()
    optimizer.step()
    if not number:
        torch.cuda.synchronize()
        started = time.perf_counter()
torch.cuda.synchronize()
print((time.perf_counter() - started) / STEPS, file=sys.stderr)
