"""Watchers that say when a script has finished a step.

None uses torch's own hooks: a module that has one leaves its fast path, and so runs other kernels.
"""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from contextlib import contextmanager
from typing import Any, Callable, ContextManager, Iterator

import torch

from ..process import stopwatch
from . import generation, pools
from .graphs import is_capturing, when_run
from .threads import all_may_step, is_main, may_step

# An Around wraps a call. It is given the module and its arguments, and gives a list that will hold
# the result.
Around = Callable[[Any, Any], ContextManager["list[Any]"]]


# These are watched, and have not stepped yet.
idle_optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
_open_calls: list[Any] = []  # This has an entry for each running call of a watched model.
_thread = threading.local()
# An OnStep is given the call's result, and its start by the stopwatch.
OnStep = Callable[[Any, int], object]


def is_outermost() -> bool:
    return is_main() and not _open_calls


class Leader:
    """A Leader picks the first of several optimizers or models.

    Only that one's calls count, so that each pass of the loop is one step.
    """

    def __init__(self) -> None:
        self._chosen: Callable[[], Any] = lambda: None

    def forget(self) -> None:
        self._chosen = lambda: None

    def is_(self, candidate: Any) -> bool:
        if self._chosen() is None:  # None is chosen yet, or the script has dropped it.
            self._chosen = weakref.ref(candidate)
        return self._chosen() is candidate


def watch_optimizers(on_made: Callable[[Any], None], on_step: Callable[[], object]) -> None:
    leader, initialise = Leader(), torch.optim.Optimizer.__init__
    inside: list[Any] = []  # An optimizer may call another's step, or its parent class's.

    def watched(step: Any) -> Any:
        @_untraced
        def after(optimizer: Any) -> None:
            idle_optimizers.discard(optimizer)
            if not inside and is_main() and leader.is_(optimizer):
                when_run(on_step)

        @functools.wraps(step)
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            inside.append(self)
            try:
                result = step(self, *args, **kwargs)
            finally:
                inside.pop()
            after(self)
            return result

        vars(call)["is_watched"] = True
        return call

    @functools.wraps(initialise)
    def made(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        if not hasattr(type(self).step, "is_watched"):
            type(self).step = watched(type(self).step)
        leader.forget()  # The new optimizer may replace the one that has led so far.
        idle_optimizers.add(self)
        on_made(self)

    torch.optim.Optimizer.__init__ = made


def watch_backward(
    before: Callable[[Any, Any], None], first_scale: Callable[[], float | None] = lambda: None
) -> None:
    """Call `before` ahead of each backward pass.

    It is given the loss as it was before any GradScaler, and that scaler or None.
    """
    kind = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    backward, scale = torch.autograd.backward, kind.scale
    unscaled: list[tuple[Any, Any]] = []
    started: weakref.WeakSet[Any] = weakref.WeakSet()

    @functools.wraps(scale)
    def scaled(self: Any, outputs: Any) -> Any:
        if self.is_enabled():
            if self not in started and first_scale():
                self.load_state_dict({**self.state_dict(), "scale": first_scale()})
            started.add(self)
            unscaled[:] = [(outputs, self)]
        return scale(self, outputs)

    @_untraced
    def announce(loss: Any) -> None:
        if is_main():
            when_run(before, *(unscaled.pop() if unscaled else (loss, None)))

    @functools.wraps(backward)
    def call(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        announce(tensors)
        return backward(tensors, *args, **kwargs)

    torch.autograd.backward, kind.scale = call, scaled


class OutermostModules:
    """This watcher sees the calls of modules that no other module makes.

    It is too slow to stay in place while steps are timed.
    """

    def __init__(self, around: Around) -> None:
        self._is_on, self._is_inside = True, False
        self._usual = usual = torch.nn.Module.__call__

        # A script can bind this, as in `forward = model.__call__`, and call it at any later time.
        def call(module: Any, *args: Any, **kwargs: Any) -> Any:
            if _is_compiling() or not may_step() or self._is_inside:
                return usual(module, *args, **kwargs)
            if not is_main():
                return in_a_thread(module, args, kwargs)
            if not self._is_on:
                return module(*args, **kwargs)
            if is_capturing():
                with self._lifted():
                    captured = usual(module, *args, **kwargs)
                when_run(replayed, module, (args, kwargs), captured)
                return captured
            with around(module, (args, kwargs)) as result, self._lifted():
                result.append(usual(module, *args, **kwargs))
            return result[0]

        def in_a_thread(module: Any, args: Any, kwargs: Any) -> Any:
            """Watch a call from a thread other than the main one, one such call at a time.

            The watcher cannot be lifted meanwhile, since it serves the other threads.
            """
            if self in vars(_thread).setdefault("inside", set()):
                return usual(module, *args, **kwargs)
            with pools.lock:
                if self._is_on:
                    _thread.inside.add(self)
                    try:
                        with around(module, (args, kwargs)) as result:
                            result.append(usual(module, *args, **kwargs))
                    finally:
                        _thread.inside.remove(self)
                    return result[0]
            return module(*args, **kwargs)

        def replayed(module: Any, arguments: Any, captured: Any) -> None:
            with around(module, arguments) as result:
                result.append(captured)

        self._watcher = torch.nn.Module.__call__ = call

    def stop(self) -> None:
        if self._is_on:
            self._is_on, torch.nn.Module.__call__ = False, self._usual

    @contextmanager
    def _lifted(self) -> Iterator[None]:
        torch.nn.Module.__call__, self._is_inside = self._usual, True
        _open_calls.append(None)
        try:
            yield
        finally:
            _open_calls.pop()
            self._is_inside = False
            if self._is_on:
                torch.nn.Module.__call__ = self._watcher


def watch_model(name: str, on_step: OnStep, leader: Leader) -> None:
    """Call `on_step` after each call of the leading model whose class has this name.

    Once an outermost module of that class is called, only its class is watched.
    """

    @contextmanager
    def around(module: Any, _arguments: Any) -> Iterator[list[Any]]:
        is_found = type(module).__name__ == name and leader.is_(module)
        if is_found:
            search.stop()
            watch_class(type(module))
        result: list[Any] = []
        started = stopwatch.now()
        yield result
        if is_found:
            on_step(result[0], started)

    def watch_class(kind: Any) -> None:
        usual = kind.__call__

        def call(module: Any, *args: Any, **kwargs: Any) -> Any:
            is_step, started = leader.is_(module), stopwatch.now() if all_may_step() else 0
            _open_calls.append(None)
            try:
                result = usual(module, *args, **kwargs)
            finally:
                _open_calls.pop()
            if is_step and may_step():
                when_run(on_step, result, started)
            return result

        kind.__call__ = call

    search = OutermostModules(around)


def watch_generate(on_step: OnStep) -> None:
    def on_tokens(tokens: Any, request: generation.GenerateCall) -> None:
        if may_step():
            on_step(tokens, request.started)

    generation.listeners.append(on_tokens)


def _untraced(function: Callable[[Any], None]) -> Callable[[Any], None]:
    """Hide the function from torch's compiler.

    A script may compile its optimizer's step, and the compiler must not trace our code.
    """
    dynamo = sys.modules.get("torch._dynamo")
    return dynamo.disable(function) if dynamo else function


def _is_compiling() -> bool:
    compiler = getattr(torch, "compiler", None)
    return bool(compiler and hasattr(compiler, "is_compiling") and compiler.is_compiling())
