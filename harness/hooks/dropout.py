"""Turns dropout off in a script that is not timed, since builds draw its masks differently."""

from __future__ import annotations

from typing import Any

import torch

# Recurrent and attention layers keep their rate of dropout in these attributes.
_RATES = ("dropout", "dropout_p", "attention_dropout")
_FUNCTIONS = ("dropout", "dropout1d", "dropout2d", "dropout3d")


def turn_functions_off() -> None:
    for name in _FUNCTIONS:
        setattr(torch.nn.functional, name, _no_dropout)


def turn_off_in(model: Any) -> None:
    for layer in model.modules():
        for name in _RATES:
            if isinstance(vars(layer).get(name), float):
                setattr(layer, name, 0.0)


def _no_dropout(
    input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> torch.Tensor:
    return input if inplace else input.clone()
