"""Follows a program through its full or shortened run: its loss, its output and its files.

It reads a value with the clock stopped, and never waits for the device during a turn.
"""

from __future__ import annotations

import array
import hashlib
import math
import sys
import weakref
from collections.abc import Mapping
from contextlib import contextmanager
from itertools import accumulate
from time import perf_counter_ns
from typing import Any, Callable, Iterable, Iterator

import torch

from ..cases.case import Roots, T
from ..cases.devices import Device
from ..hooks import boundaries, draws, dropout, generation, pools, read_back, threads, warned
from ..hooks.shortening import shorten_loaders, watch_loaders
from ..protocol import Alteration, Results
from .arrays import is_plain, raw_bytes
from .calls import Calls, has_storage
from .held import ReachableTensors
from .nudging import nudge
from .printing import LineLabels
from .progress import progress
from .values import is_tensor

# A step may be quicker than reading its value. So beyond this many, the gaps between readings grow.
_ALL_READ = 1 << 14
# A generated result that is longer than this is sent as a digest.
_MOST_TOKENS, _MOST_CHARACTERS = 40, 1000
_DEPTH = 3  # A step's result is searched this deep for a tensor.


class Follower:
    def __init__(self, alteration: Alteration, device: Device) -> None:
        self._alteration, self._device = alteration, device
        self.steps = self._backward_passes = 0
        self.paused = 0  # The clock has been stopped for this many nanoseconds.
        read_back.pause_listeners.append(self._add_pause)
        # These values may still be on their way from the device.
        self._pending: list[tuple[int, Any]] = []
        self._curve = array.array("q"), array.array("d")  # This has the steps, and their values.
        self._generated: list[tuple[int, str]] = []
        # Until a script's step is known, each call that may be one is counted as a step.
        self._calls: list[str] = []
        self._returned: list[tuple[str, int, Any]] = []  # This has the call, its number and value.
        self._steps_before = [0]  # This has the count of real steps before each of those calls.
        self._ticks = 0  # This counts those calls and the later steps, and labels printed lines.
        LineLabels.current_step = lambda: self._ticks + 1
        self._model_calls = Calls()
        self._has_scaler = self._has_loader = False
        self._nudged = ReachableTensors()
        self._models: weakref.WeakSet[Any] = weakref.WeakSet()
        boundaries.watch_backward(self._on_backward)
        generation.listeners.append(self._on_tokens)
        if alteration.shortening:
            shorten_loaders(alteration.shortening, lambda: self._backward_passes)
            dropout.turn_functions_off()
        else:
            watch_loaders(self._on_loader)
        is_nudged = alteration.weight_nudge or alteration.output_nudge
        if (
            alteration.shortening or is_nudged or alteration.has_common_draws
        ):  # These are never timed.
            boundaries.OutermostModules(self._around_model)

    def clock(self) -> int:
        return perf_counter_ns() - self.paused

    def _add_pause(self, nanoseconds: int) -> None:
        if threads.is_main():
            self.paused += nanoseconds

    def adopt(self, roots: Roots) -> None:
        """Nudge the roots' tensors if that was asked for. Call this before a step uses them."""
        if self._alteration.weight_nudge:
            nudge(self._nudged.add(roots).values(), self._alteration.weight_nudge)

    def around(self, step: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: self.end_step(step())

    def end_step(self, result: Any) -> Any:
        if not self._backward_passes and _is_read(self._step() - 1):
            self._read(result)
        self.steps += 1
        self._ticks += 1
        return result

    def end_possible_step(self, call: str, result: Any) -> None:
        if not self._backward_passes and (value := self._summary(result)) is not None:
            self._returned.append((call, self._step(), value))
        self._calls.append(call)
        self.end_step(None)

    def settle_on(self, step: str, *, in_threads: bool) -> None:
        """Number all that was recorded so far by the calls that have turned out to be steps."""
        steps_by_call = (1 if call == step else 0 for call in self._calls)
        self._steps_before = list(accumulate(steps_by_call, initial=0))
        self.steps = self._steps_before[-1]
        for call, number, value in self._returned:
            if call == step and not (self._backward_passes and _is_number(value)):
                self._pending.append((number, value))
        self._returned.clear()
        self._collect()
        if not in_threads:  # In threads, values have the numbers of their tasks.
            self._curve = array.array("q", map(self.step_at, self._curve[0])), self._curve[1]
            self._generated = [(self.step_at(tick), text) for tick, text in self._generated]

    def step_at(self, tick: int) -> int:
        """Return the step that was under way at this count of calls and later steps."""
        calls = min(tick - 1, len(self._steps_before) - 1)
        return self._steps_before[calls] + tick - calls

    def is_nan(self) -> bool:
        """Return whether the latest loss or output is NaN. Call this after a turn."""
        self._collect()
        return any(map(math.isnan, self._curve[1][-1:]))

    def results(self) -> Results:
        self._collect()
        return Results(
            steps=self.steps,
            curve=_in_order(zip(*self._curve)),
            is_loss=bool(self._backward_passes),
            has_scaler=self._has_scaler,
            generated=_in_order(self._generated),
            calls=tuple(self._model_calls.seen),
            stream=draws.position(self._device),
            warnings=tuple(warned.seen),
            has_loader=self._has_loader,
            progress=progress(),
        )

    def _collect(self) -> None:
        for step, value in self._pending:
            if _is_number(value):
                self._curve[0].append(step)
                self._curve[1].append(float(value))
            else:
                self._generated.append((step, _as_text(value)))
        self._pending.clear()

    def _on_loader(self) -> None:
        self._has_loader = True

    def _on_backward(self, loss: Any, scaler: Any) -> None:
        self._has_scaler = scaler is not None
        if not self._backward_passes:  # What came before the training is no part of its curve.
            self._collect()
            self._curve = array.array("q"), array.array("d")
        if _is_read(self._backward_passes):
            self._read(loss)
        self._backward_passes += 1

    def _read(self, result: Any) -> None:
        if (value := self._summary(result)) is not None:
            self._pending.append((self._step(), value))

    def _summary(self, result: Any) -> Any:
        """Return the value that stands for a result. The clock is stopped meanwhile."""
        started, value = perf_counter_ns(), _first_value(result, _DEPTH)
        if is_tensor(value) and value.is_floating_point():
            value = value.detach() if value.element_size() >= 4 else value.detach().float()
            value = value.sum() if value.numel() == 1 else torch.linalg.vector_norm(value)
        elif is_tensor(value):
            value = value.clone()
        # Otherwise work goes on meanwhile, so the clock must run on too.
        if threads.is_main() and not self._device.is_asynchronous:
            self.paused += perf_counter_ns() - started
        return value

    def _on_tokens(self, tokens: Any, _request: object) -> None:
        with pools.lock:
            self._pending.append((self._step(), tokens.clone()))

    def _step(self) -> int:
        """Return the number of the step that is under way.

        In a pool of threads it is the task's number, which is the same in each run.
        """
        return pools.task_number() or self.steps + 1

    @contextmanager
    def _around_model(self, module: Any, arguments: Any) -> Iterator[list[Any]]:
        if module not in self._models:
            self._models.add(module)
            self.adopt([("", list(module.parameters()))])
            if self._alteration.shortening:
                dropout.turn_off_in(module)
        before = self._alteration.has_common_draws and self._model_calls.before(module, arguments)
        result: list[Any] = []
        yield result
        if before:
            self._model_calls.after(self._step(), module, before, result)
        if self._alteration.output_nudge and not (module.training and torch.is_grad_enabled()):
            nudge(ReachableTensors().add([("", result)]).values(), self._alteration.output_nudge)


def _is_read(count: int) -> bool:
    """Return whether to read the value that comes after this many. All builds choose alike."""
    return count % (1 << (count // _ALL_READ).bit_length()) == 0


def _in_order(values: Iterable[tuple[int, T]]) -> list[tuple[int, T]]:
    """Return the values in the order of their steps, as far as a thread pool has left no gap."""
    last = pools.first_unfinished() or math.inf
    return sorted((entry for entry in values if entry[0] <= last), key=lambda entry: entry[0])


def _is_number(value: Any) -> bool:
    return isinstance(value, float) or (is_tensor(value) and value.is_floating_point())


def _first_value(result: Any, depth: int) -> Any:
    """Return the first tensor, float or text in the result, or None if there is none."""
    if is_tensor(result):
        has_values = type(result) is torch.Tensor and is_plain(result) and has_storage(result)
        return result if has_values and not result.is_complex() else None
    if isinstance(result, (float, str)):
        return result
    if not (depth and isinstance(result, (Mapping, list, tuple))):
        return None
    parts = result.values() if isinstance(result, Mapping) else result[:8]
    return next(
        (value for part in parts if (value := _first_value(part, depth - 1)) is not None), None
    )


def _as_text(value: Any) -> str:
    """Return a generated result as text. Tokens are shown by their end, where the new ones are."""
    if is_tensor(value):
        data, tokens = raw_bytes(value.cpu()), value.flatten()
        text, is_long = str(tokens[-_MOST_TOKENS:].tolist()), len(tokens) > _MOST_TOKENS
    else:  # A text is never sent in part, since the host could not mask a secret that was cut.
        data, is_long = value.encode(errors="replace"), len(value) > _MOST_CHARACTERS
        text = "" if is_long else str(value)
    return sys.intern(f"…{text} (sha1 {hashlib.sha1(data).hexdigest()[:12]})" if is_long else text)
