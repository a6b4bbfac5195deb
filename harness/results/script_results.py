"""What is compared of a script's step: its losses, and what its models return."""

from __future__ import annotations

from collections import Counter, deque
from contextlib import contextmanager
from typing import Any, Callable, Iterator

import torch

from ..cases.case import Roots
from ..hooks import boundaries, dropout
from ..isolation.protection import can_hold_writes
from .arrays import dtype_name

# Only this many of a step's last calls are kept, since the first step may hold a whole evaluation.
_MOST_CALLS = 16


class ScriptResults:
    def __init__(
        self, take_roots: Callable[[Roots], None], step: str, on_call: Callable[[Any], None]
    ) -> None:
        self._take_roots, self._step, self._on_call = take_roots, step, on_call
        self.autocasts: set[str] = set()  # Its models were called in these dtypes.
        self._names: dict[Any, str] = {}  # These are by model.
        self._optimizers: list[Any] = []  # Their parameters have not been offered yet.
        self._losses: deque[tuple[str, Any]] = deque(maxlen=_MOST_CALLS)
        self._returned: deque[tuple[str, Any]] = deque(maxlen=_MOST_CALLS)
        boundaries.watch_backward(self._on_backward)
        boundaries.OutermostModules(self._around)
        # Without dropout it is another program, whose writes must not reach the user's files.
        self._drops_nothing = can_hold_writes()
        if self._drops_nothing:
            dropout.turn_functions_off()

    def add_optimizer(self, optimizer: Any) -> None:
        self._optimizers.append(optimizer)

    def add(self, name: str, value: Any) -> None:
        if value is not None:
            self._returned.append((name, value))

    def taken(self) -> dict[str, Any] | None:
        """Return and forget all the results since the last call, or None if there are none."""
        results = {}
        counts: Counter[str] = Counter()
        for name, value in (*self._losses, *self._returned):
            counts[name] += 1
            results[name if counts[name] == 1 else f"{name} {counts[name]}"] = value
        self._losses.clear()
        self._returned.clear()
        return results or None

    def _on_backward(self, loss: Any, _scaler: Any) -> None:
        while self._optimizers:  # An optimizer may hold tensors that belong to no module.
            groups = self._optimizers.pop().param_groups
            self._take_roots([("parameters", [t for group in groups for t in group["params"]])])
        self._losses.append(("loss", loss))

    @contextmanager
    def _around(self, module: Any, arguments: Any) -> Iterator[list[Any]]:
        is_model = any(True for _ in module.parameters()) or any(True for _ in module.children())
        is_model |= self._step == f"module {type(module).__name__}"
        if is_model and module not in self._names:
            name = self._names[module] = type(getattr(module, "_orig_mod", module)).__name__
            if self._drops_nothing:
                dropout.turn_off_in(module)
            self._take_roots([(name, module), (f"{name}'s input", [*arguments[0], arguments[1]])])
        self.autocasts.update(_autocasts())
        result: list[Any] = []
        yield result
        if is_model:
            self.add(self._names[module], result[0])
        self._on_call(module)


def _autocasts() -> Iterator[str]:
    """Yield the dtype that autocast gives on each device.

    It is found by computing a product, since the functions that tell change between releases.
    """
    for device in ("cpu", "cuda") if torch.cuda.is_initialized() else ("cpu",):
        empty = torch.empty((0, 0), dtype=torch.float32, device=device)
        yield dtype_name(empty @ empty)
