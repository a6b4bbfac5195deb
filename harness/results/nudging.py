"""Changes tensors by a little more than rounding does, to see what comes of it."""

from __future__ import annotations

import weakref
from contextlib import suppress
from typing import Any, Iterable

import torch

from .arrays import is_plain


def nudge(tensors: Iterable[Any], share: float) -> None:
    generator = torch.Generator().manual_seed(1)

    def noise(like: Any) -> Any:
        values = torch.rand(like.shape, generator=generator, dtype=torch.float32, device="cpu")
        return values.sub_(0.5).mul_(2 * share).to(like.device)

    for tensor in tensors:
        if not (is_plain(tensor) and tensor.is_floating_point()):
            continue
        with suppress(RuntimeError):  # An expanded tensor cannot be written to.
            values = tensor.data
            # A whole number is a mask or a label, which no rounding changes.
            is_whole = values == values.round()
            values.add_(noise(values).mul_(values).masked_fill_(is_whole, 0))
            if tensor.is_leaf and tensor.grad is not None:
                tensor.grad.add_(noise(values) * tensor.grad.abs().mean())


def nudge_at_first_call(share: float) -> None:
    """Nudge each module's weights before it first runs, in a process whose steps we do not see."""
    nudged: weakref.WeakSet[Any] = weakref.WeakSet()

    def before_call(module: Any, _inputs: Any) -> None:
        if module not in nudged:
            nudged.update(module.modules())
            nudge(
                (
                    weight
                    for weight in module.parameters()
                    if not torch.nn.parameter.is_lazy(weight)
                ),
                share,
            )

    torch.nn.modules.module.register_module_forward_pre_hook(before_call)
