"""Steps that are checked and not timed: their outputs, gradients and weights."""

from __future__ import annotations

import functools
import math
import os
from typing import Any

import torch

from ..cases.case import Case, Roots, Steps
from ..hooks import boundaries, draws, observing, seeding, warned
from ..hooks.graphs import when_run
from ..protocol import CheckedStep, CheckStep, ReadPieces, Request
from .arrays import dtype_name, sample
from .held import ReachableTensors
from .nudging import nudge
from .values import Reader

_LOW_PRECISIONS = ("float16", "bfloat16")


class OutputCheck:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._held = ReachableTensors()
        self._reader = Reader()
        self._steps = 0
        self._nudge = 0.0
        self._inputs: dict[str, tuple[float, ...]] = {}
        self._trainable: dict[str, Any] = {}
        self._gradients: dict[str, Any] = {}  # These are the gradients of this step.
        self._read: set[str] = set()  # The gradients of these tensors need not be collected again.
        # This has the first values of each tensor that has had a gradient.
        self._initial: dict[str, Any] = {}
        self._is_scaled = False
        self._scales: list[float] = []
        self._first_scale: float | None = None
        if case.request.is_users:
            boundaries.watch_backward(self._on_backward, lambda: self._first_scale)

    def answer(self, request: Request[Any]) -> Steps[object]:
        if isinstance(request, ReadPieces):
            return self._reader.shelf.read(request)
        assert isinstance(request, CheckStep)
        return (yield from self._step(request))

    def _step(self, request: CheckStep) -> Steps[CheckedStep]:
        case, is_first = self._case, self._steps == 0
        self._steps += 1
        self._reader = Reader()  # This frees the outputs of the step before.
        if is_first:
            self._nudge, self._first_scale = request.nudge, request.loss_scale
            case.reset()
            case.offer_roots(self._adopt)
        # The last step's gradients stand in for the weights where nothing updates those.
        if request.last and not self._has_moved():
            self._read.clear()
        self._gradients, self._scales = {}, []
        tf32: list[str] = []
        with draws.watching_tf32(case.device, case.request.watches_tf32, tf32):
            result = yield from case.one_step()
        self._drop_overflow()
        record = observing.record
        positions = [draws.position(case.device), *(record.lines("positions") if record else ())]
        self._reader.read("output", case.compared(result))
        if case.work["optimised"] and self._initial:
            self._reader.unread.append("the gradients and weights (in Intel's own layout)")
        else:
            self._read_gradients(is_first)
            if request.last:
                self._read_weights()
        return CheckedStep(
            leaves=tuple(self._reader.leaves),
            unread=tuple(self._reader.unread),
            inner=tuple(self._reader.inner),
            inputs=self._inputs if is_first else {},
            precisions=self._precisions() if is_first else (),
            stream=" ".join(positions),
            seeds=seeding.seeds_in(record) if record and request.last else {},
            warnings=tuple(warned.seen),
            idle_optimizers=len(boundaries.idle_optimizers),
            loss_scales=tuple(self._scales),
            ran_tf32=bool(tf32),
        )

    def _adopt(self, roots: Roots) -> None:
        tensors = self._held.add(roots)
        if not self._case.is_built_in:  # Built-in workloads make the same inputs in every build.
            self._inputs.update({name: sample(tensor) for name, tensor in tensors.items()})
        if self._nudge:
            nudge(tensors.values(), self._nudge)
        for name, tensor in tensors.items():
            if tensor.requires_grad and tensor.is_leaf:
                self._trainable[name] = tensor
                tensor.register_hook(functools.partial(when_run, self._on_gradient, name))
                # A gradient from setup means that the step may be only an update.
                if tensor.grad is not None:
                    self._initial[name] = _copy(tensor)

    def _on_gradient(self, name: str, gradient: Any) -> None:
        """Collect a gradient as it is computed.

        This is a hook, since a step may clear its gradients before it returns.
        """
        if name not in self._initial:
            self._initial[name] = _copy(self._trainable[name])
        if name not in self._read and gradient is not None:
            earlier = self._gradients.get(name)
            self._gradients[name] = _copy(gradient) if earlier is None else earlier + gradient.cpu()

    def _on_backward(self, _loss: Any, scaler: Any) -> None:
        self._drop_overflow()
        self._is_scaled = scaler is not None
        self._scales += [scaler.get_scale()] if self._is_scaled else []

    def _drop_overflow(self) -> None:
        """Drop the step's gradients if they have overflowed under a GradScaler.

        GradScaler overflows on purpose while it finds its scale, and skips those updates.
        """
        if self._is_scaled and not all(map(_is_finite, self._gradients.values())):
            self._gradients = {}

    def _read_gradients(self, is_first: bool) -> None:
        """Read the first gradient of each tensor, at whichever step it comes."""
        for name, tensor in self._trainable.items():
            from_setup = tensor.grad if is_first and not self._is_scaled else None
            gradient = self._gradients.get(name, from_setup)
            if gradient is not None:
                self._reader.read(name, gradient, "gradient", _norm(gradient))
                self._read.add(name)

    def _has_moved(self) -> bool:
        return any(_norm(self._weight(name) - initial) for name, initial in self._initial.items())

    def _weight(self, name: str) -> Any:
        return self._trainable[name].detach().cpu()

    def _read_weights(self) -> None:
        """Read the weights and buffers, but only if training has moved any weight."""
        # The subtraction is in place, since this is the last use of the copies.
        moved = {name: _norm(old.sub_(self._weight(name))) for name, old in self._initial.items()}
        if not any(moved.values()):
            return
        for name, distance in moved.items():
            self._reader.read(name, self._trainable[name], "weight", distance)
        for name, buffer in self._held.saved_buffers().items():
            self._reader.read(name, buffer, "weight", _norm(buffer))

    def _precisions(self) -> tuple[str, ...]:
        """Return the precisions below float32 that the workload or the build has chosen."""
        weights = [
            tensor
            for tensor in self._held.tensors.values()
            if isinstance(tensor, torch.nn.Parameter)
        ]
        precisions = {*map(dtype_name, weights), *self._case.autocasts()} & set(_LOW_PRECISIONS)
        if any(".quantized" in type(module).__module__ for module in self._held.modules.values()):
            precisions.add("int8")
        if os.environ.get("ONEDNN_DEFAULT_FPMATH_MODE", "").upper() == "BF16":
            precisions.add("bfloat16")
        if self._case.device.may_use_tf32():
            precisions.add("tf32")
        return tuple(sorted(precisions))


def _copy(tensor: Any) -> Any:
    return tensor.detach().to("cpu", copy=True)


def _norm(tensor: Any) -> float:
    values = tensor.detach().coalesce().values() if tensor.is_sparse else tensor.detach()
    if not values.is_complex() and values.dtype != torch.float64:
        values = values.float()
    return float(torch.linalg.vector_norm(values))


def _is_finite(tensor: Any) -> bool:
    return math.isfinite(_norm(tensor))
