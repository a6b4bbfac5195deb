"""python programs.py DEVICE HOW: a training that is compiled, graphed or nondeterministic."""

import os
import random
import sys

import torch
from torch import nn

device, how = sys.argv[1:]
STEPS, WARM_UP = 200, 3
data, groups = torch.randn(STEPS, 256, 16).to(device), torch.randint(4, (256,)).to(device)
model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 1)).to(device)
forward = torch.compile(model) if how == "compile" else model
optimizer, x = torch.optim.SGD(model.parameters(), 0.01), data[0].clone()


def total(errors):
    """A GPU's atomics add up in another order each time. For a CPU, that order is drawn."""
    if how != "nondeterministic":
        return errors.sum()
    order = random.SystemRandom().sample(range(256), 256) if device == "cpu" else slice(None)
    return torch.zeros(4, device=device).index_add(0, groups[order], errors[order]).sum()


def step():
    loss = total((forward(x)[:, 0] - x.sum(1)).square()) / 256
    loss.backward()
    optimizer.step()
    return loss


if how == "graph":  # as in PyTorch's manual
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(WARM_UP):
            optimizer.zero_grad()
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    optimizer.zero_grad()
    with torch.cuda.graph(graph):
        loss = step()
for number in range(WARM_UP, STEPS):
    x.copy_(data[number] * (3 if "WRONG" in os.environ and number >= STEPS // 2 else 1))
    if how == "graph":
        graph.replay()
    else:
        optimizer.zero_grad()
        loss = step()
print("loss", loss.item())
