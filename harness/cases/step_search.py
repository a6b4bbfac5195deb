"""Finds a script's step, by watching every kind of call that could be one until that is plain."""

from __future__ import annotations

import functools
import sys
from collections import Counter, defaultdict
from contextlib import contextmanager
from time import monotonic
from typing import Any, Callable, Iterator

from ..hooks import boundaries, functions, generation, pools, threads
from ..process import stopwatch
from ..protocol import GENERATE, IN_THREADS, OPTIMIZER

_LEAST_CALLS = 3
# A script may evaluate before it trains, so we sit through its model's calls for a while. Each
# limit is in seconds and in calls. Ranks count calls, because they must all stop at the same one.
_WITH_OPTIMIZER, _MENTIONS_TRAINING, _OTHERWISE = (120.0, 2000), (15.0, 50), (0.5, 0)

OnCall = Callable[[str, Any, int], object]  # It gets the kind of call, its result and its start.


class StepSearch:
    """The search counts a script's calls by kind, until it is clear which kind is the step.

    A kind of call is spelled as a step is: "optimizer", "module Net" or "function f".
    """

    def __init__(self, named: str | None, may_train: bool, on_call: OnCall) -> None:
        self._named, self._may_train, self._on_call = named, may_train, on_call
        self._calls: Counter[str] = Counter()
        self._seconds: dict[str, float] = defaultdict(float)  # This is the time in each module.
        self._leaders: dict[str, boundaries.Leader] = defaultdict(boundaries.Leader)
        self._models: set[str] = set()  # These are the modules that have parameters.
        self._first_call = self._backward_passes = 0.0
        self._has_optimizer = False
        self._in_threads: set[str] = set()
        threads.let_all_step()
        boundaries.watch_generate(functools.partial(self._count, GENERATE))
        boundaries.watch_optimizers(self._on_optimizer, functools.partial(self._count, OPTIMIZER))
        boundaries.watch_backward(self._on_backward)
        self._modules = boundaries.OutermostModules(self._around)
        if named:
            functions.listeners.append(functools.partial(self._count, f"function {named}"))

    def found(self, *, has_ended: bool) -> str | None:
        step = self._step(has_ended)
        return f"{step}{IN_THREADS}" if step in self._in_threads else step

    def modules_called(self) -> tuple[str, ...]:
        return tuple(self._seconds)

    def keep_to(self, step: str) -> None:
        """Stop watching every module, which is too slow for the steps that are still to come."""
        self._modules.stop()
        if not step.endswith(IN_THREADS):
            threads.let_only_main_step()
        step = step.partition(IN_THREADS)[0]
        kind, _, name = step.partition(" ")
        if kind == "module":
            on_model = functools.partial(self._on_call, step)
            boundaries.watch_model(name, on_model, self._leaders[step])

    def why_none(self) -> str:
        if self._named:
            seen = ", ".join(step.split()[-1] for step in self._calls) or "none"
            return (
                f'the script ended with no call of "{self._named}"; name a function of its own, '
                f"or an outermost module or optimizer (seen: {seen})"
            )
        return (
            "the script ended with no optimizer's step and no repeated call of a module; "
            'name a function with "step", or time it whole with script:'
        )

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

    def _has_waited_enough(self) -> bool:
        seconds, calls = _MENTIONS_TRAINING if self._may_train else _OTHERWISE
        if self._has_optimizer:
            seconds, calls = _WITH_OPTIMIZER
        elif self._backward_passes > 1:  # It updates its weights by hand.
            return True
        if _is_rank():
            return max(self._calls.values()) >= calls
        return monotonic() - self._first_call > seconds

    def _on_optimizer(self, _optimizer: Any) -> None:
        self._has_optimizer = True

    def _on_backward(self, _loss: Any, _scaler: Any) -> None:
        self._backward_passes += 1

    def _count(self, step: str, result: Any = None, started: int = 0) -> None:
        with pools.lock:
            self._calls[step] += 1
            if not threads.is_main():
                self._in_threads.add(step)
            self._on_call(step, result, started)

    @contextmanager
    def _around(self, module: Any, _arguments: Any) -> Iterator[list[Any]]:
        step, started = f"module {type(module).__name__}", monotonic()
        # A quantised or frozen model has no parameters, but it has parts. A transform has neither.
        if any(True for _ in module.parameters()) or any(True for _ in module.children()):
            self._models.add(step)
            self._first_call = self._first_call or started
        result: list[Any] = []
        by_stopwatch = stopwatch.now()
        yield result
        self._seconds[step] += monotonic() - started
        if self._leaders[step].is_(module):
            self._count(step, result[0], by_stopwatch)


def _is_rank() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())
