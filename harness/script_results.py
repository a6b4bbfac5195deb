"""What is compared of a script's step: its losses, and what its models return."""

from __future__ import annotations

from collections import Counter, deque
from contextlib import contextmanager
from typing import Any, Callable, Iterator

import torch

from . import boundaries
from .case import Roots

_MOST_CALLS = 16  # of one step, the last ones. The first step may hold a whole evaluation.
_RATES = ("dropout", "dropout_p", "attention_dropout")  # as recurrent and attention layers have
_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d")


class ScriptResults:
    """Builds draw dropout's masks differently, so it turns dropout off."""

    def __init__(self, take_roots: Callable[[Roots], None], on_call: Callable[[Any], None]) -> None:
        self._take_roots, self._on_call = take_roots, on_call
        self._names: dict[Any, str] = {}  # by model
        self._optimizers: list[Any] = []  # whose parameters have not been offered yet
        self._losses: deque[tuple[str, Any]] = deque(maxlen=_MOST_CALLS)
        self._returned: deque[tuple[str, Any]] = deque(maxlen=_MOST_CALLS)
        boundaries.watch_backward(self._on_backward)
        boundaries.OutermostModules(self._around)
        for name in _DROPOUTS:
            if hasattr(torch, "nn") and hasattr(torch.nn.functional, name):
                setattr(torch.nn.functional, name, _no_dropout)

    def add_optimizer(self, optimizer: Any) -> None:
        self._optimizers.append(optimizer)

    def add(self, name: str, value: Any) -> None:
        if value is not None:
            self._returned.append((name, value))

    def taken(self) -> dict[str, Any] | None:
        """All since the last call of this."""
        results = {}
        counts: Counter[str] = Counter()
        for name, value in (*self._losses, *self._returned):
            counts[name] += 1
            results[name if counts[name] == 1 else f"{name} {counts[name]}"] = value
        self._losses.clear()
        self._returned.clear()
        return results or None

    def _on_backward(self, loss: Any) -> None:
        while self._optimizers:  # they may hold tensors that belong to no module
            groups = self._optimizers.pop().param_groups
            self._take_roots([("parameters", [t for group in groups for t in group["params"]])])
        self._losses.append(("loss", loss))

    @contextmanager
    def _around(self, module: Any, arguments: Any) -> Iterator[list[Any]]:
        is_model = any(True for _ in module.parameters()) or any(True for _ in module.children())
        if is_model and module not in self._names:
            name = self._names[module] = type(getattr(module, "_orig_mod", module)).__name__
            _turn_dropout_off(module)
            self._take_roots([(name, module), (f"{name}'s input", [*arguments[0], arguments[1]])])
        result: list[Any] = []
        yield result
        if is_model:
            self.add(self._names[module], result[0])
        self._on_call(module)


def _turn_dropout_off(model: Any) -> None:
    for layer in model.modules():
        for name in _RATES:
            if isinstance(vars(layer).get(name), float):
                setattr(layer, name, 0.0)


def _no_dropout(
    input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> torch.Tensor:
    return input if inplace else input.clone()
