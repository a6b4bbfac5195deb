"""Finds a script's step, by watching it once until that is plain."""

from __future__ import annotations

from collections import Counter, defaultdict
from contextlib import contextmanager
from time import monotonic
from typing import Any, Callable, Iterator

from . import boundaries, generation, pools
from .protocol import GENERATE, IN_THREADS, OPTIMIZER, Failure, misuse

_LEAST_CALLS = 3
# Seconds of a model's calls to sit through, since a script may evaluate before it trains.
_WITH_OPTIMIZER, _MENTIONS_TRAINING, _OTHERWISE = 120.0, 15.0, 0.5


class Scout:
    def __init__(
        self, named: str | None, folder: str, may_train: bool, resume: Callable[[], object]
    ) -> None:
        self._named, self._may_train, self._resume = named, may_train, resume
        self._calls: Counter[str] = Counter()  # by step: "optimizer", "module Net", "function f"
        self._seconds: dict[str, float] = defaultdict(float)  # in each module
        self._models: set[str] = set()  # the modules that have parameters
        self._first_call = self._backward_passes = 0.0
        self._has_optimizer = False
        self._in_threads: set[str] = set()
        boundaries.let_threads_step()
        boundaries.watch_generate(lambda *_: self._count(GENERATE))
        boundaries.watch_optimizers(self._on_optimizer, lambda: self._count(OPTIMIZER))
        boundaries.watch_backward(self._on_backward)
        boundaries.OutermostModules(self._around)
        if named:
            boundaries.watch_function(named, folder, lambda *_: self._count(f"function {named}"))

    def found(self, *, has_ended: bool) -> str | None:
        step = self._step(has_ended)
        return f"{step}{IN_THREADS}" if step in self._in_threads else step

    def _step(self, has_ended: bool) -> str | None:
        if self._named:
            spellings = f"function {self._named}", f"module {self._named}", self._named
            return next((step for step in spellings if step in self._calls), None)
        if OPTIMIZER in self._calls:
            return OPTIMIZER
        if self._calls[GENERATE] >= _LEAST_CALLS and (has_ended or self._has_waited_enough()):
            return GENERATE
        if not has_ended and (GENERATE in self._calls or generation.is_under_way()):
            return None
        repeated = [step for step in self._seconds if self._calls[step] > 1]
        models = [step for step in repeated if step in self._models]
        if has_ended:
            return max(models or repeated, key=self._seconds.__getitem__, default=None)
        step = max(models, key=self._seconds.__getitem__, default=None)
        is_plain = step and self._calls[step] >= _LEAST_CALLS and self._has_waited_enough()
        return step if is_plain else None

    def nothing_found(self) -> Failure:
        if self._named:
            seen = ", ".join(step.split()[-1] for step in self._calls) or "none"
            return misuse(
                f'the script ended with no call of "{self._named}"; name a function of its own, '
                f"or an outermost module or optimizer (seen: {seen})"
            )
        return misuse(
            "the script ended with no optimizer's step and no repeated call of a module; "
            'name a function with "step", or time it whole with script:'
        )

    def _has_waited_enough(self) -> bool:
        patience = _MENTIONS_TRAINING if self._may_train else _OTHERWISE
        if self._has_optimizer:
            patience = _WITH_OPTIMIZER
        elif self._backward_passes > 1:  # it updates its weights by hand
            patience = 0
        return monotonic() - self._first_call > patience

    def _on_optimizer(self, _optimizer: Any) -> None:
        self._has_optimizer = True

    def _on_backward(self, _loss: Any, _scaler: Any) -> None:
        self._backward_passes += 1

    def _count(self, step: str) -> None:
        with pools.lock:
            self._calls[step] += 1
            if not boundaries.is_main():
                self._in_threads.add(step)
            self._resume()

    @contextmanager
    def _around(self, module: Any, _arguments: Any) -> Iterator[list[Any]]:
        step, started = f"module {type(module).__name__}", monotonic()
        # A quantised or frozen model has no parameters, but it has parts. A transform has neither.
        if any(True for _ in module.parameters()) or any(True for _ in module.children()):
            self._models.add(step)
            self._first_call = self._first_call or started
        yield []
        self._seconds[step] += monotonic() - started
        self._count(step)
