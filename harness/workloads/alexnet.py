"""Training of an AlexNet-like net on 3×32×32 images."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any, Iterable

import torch
from torch import nn
from torch.optim.sgd import sgd

from ..cases.prepare import EXTENSION
from .steps import Parts, Prepare, classifier_training


def net() -> Any:
    return nn.Sequential(
        *(nn.Conv2d(3, 64, 3, stride=2, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(64, 192, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(192, 384, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(384, 256, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(256, 256, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Dropout(0.5), nn.Linear(1024, 4096), nn.ReLU()),
        *(nn.Dropout(0.5), nn.Linear(4096, 4096), nn.ReLU()),
        nn.Linear(4096, 10),
    )


class Sgd:
    """The update of torch.optim.SGD, without the class, which imports a compiler for seconds."""

    def __init__(self, parameters: Iterable[Any], lr: float, momentum: float) -> None:
        self._parameters = list(parameters)
        self._momenta: list[Any] = [None] * len(self._parameters)
        self._settings = {"lr": lr, "momentum": momentum, "weight_decay": 0, "dampening": 0}

    def zero_grad(self, set_to_none: bool) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def step(self) -> None:
        tensors = self._parameters, [p.grad for p in self._parameters], self._momenta
        with torch.no_grad():
            sgd(*tensors, **self._settings, nesterov=False, maximize=False)


def setup(device: str, batch: int, prepare: Prepare, checking: bool) -> Parts:
    # Intel's extension rewrites the optimizer, so it needs the real class.
    kind = torch.optim.SGD if EXTENSION in sys.modules else Sgd
    optimizer = partial(kind, lr=0.01, momentum=0.9)
    loss, shape = nn.functional.cross_entropy, (batch, 3, 32, 32)
    return classifier_training(net(), optimizer, loss, shape, 50_000, device, prepare, checking)
