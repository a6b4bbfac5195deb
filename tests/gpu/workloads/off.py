"""One layer, whose result is multiplied by $OFF."""

import os

import torch


def setup(device, layer):
    sizes = (64, 64, 3) if layer == "Conv1d" else (64, 64)
    model = getattr(torch.nn, layer)(*sizes).to(device).requires_grad_(False)
    x, factor = torch.randn(8, 64, 64).to(device), float(os.environ.get("OFF", 1))
    return lambda: model(x) * factor
