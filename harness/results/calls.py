"""A few numbers about each call of a model, which tell where two runs of a program part."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from ..protocol import ModelCall
from .arrays import is_plain
from .held import ReachableTensors

_MOST_CALLS = 20_000
_MOST_TENSORS = 8  # This many of a call's inputs are read, and as many of its outputs.
_SAMPLED = 64  # About this many values of each weight are read.


class Calls:
    def __init__(self) -> None:
        self.seen: list[ModelCall] = []
        self._weights: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def before(self, model: Any, arguments: Any) -> tuple[float, float] | None:
        """Return the size of the inputs, and how far the weights have moved since the last call."""
        weights = [weight.detach() for weight in model.parameters() if _has_values(weight)]
        if not weights or len(self.seen) >= _MOST_CALLS:
            return None
        parts = (weight.reshape(-1)[:: weight.numel() // _SAMPLED + 1] for weight in weights)
        sample = torch.cat([part.cpu().double() for part in parts])
        earlier, self._weights[model] = self._weights.get(model, sample), sample
        update = float((sample - earlier).norm()) if earlier.shape == sample.shape else 0.0
        return _size(arguments), update

    def after(self, step: int, model: Any, before: tuple[float, float], result: Any) -> None:
        mode = "train" if model.training else "eval"
        # A layer in the other mode matters only if it has a rate of dropout or running statistics.
        layers = (
            layer
            for layer in model.modules()
            if hasattr(layer, "p") or hasattr(layer, "running_mean")
        )
        if any(layer.training != model.training for layer in layers):
            mode = "mixed"
        inputs, update = before
        self.seen.append(ModelCall(step, mode, inputs, _size(result), update))


def _size(value: Any) -> float:
    """Return a sum of the values' sizes, weighted so that another order gives another sum."""
    tensors = [
        tensor for tensor in ReachableTensors().add([("", value)]).values() if _has_values(tensor)
    ]
    total = 0.0
    for tensor in tensors[:_MOST_TENSORS]:
        sizes = tensor.detach().reshape(-1).cpu().double().abs()
        total += float(sizes @ torch.linspace(1, 2, len(sizes), dtype=torch.float64, device="cpu"))
    return total


def _has_values(tensor: Any) -> bool:
    is_ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter) and is_plain(tensor)
    return is_ordinary and not tensor.is_complex() and has_storage(tensor)


def has_storage(tensor: Any) -> bool:
    """Return whether the tensor has memory behind it.

    An export or a transform such as vmap calls the model on tensors that have no values.
    """
    try:
        return bool(tensor.data_ptr())
    except RuntimeError:
        return False
