"""Steps that are checked and not timed: their outputs, gradients and weights."""

from __future__ import annotations

import functools
import os
from contextlib import nullcontext, suppress
from typing import Any

import torch

from . import draws, warned
from .arrays import dtype_name, is_plain, sample
from .case import Case, Roots, Steps
from .held import Held
from .protocol import CheckedStep, CheckStep, ReadPieces, Request
from .results import Reader

_LOW_PRECISIONS = ("float16", "bfloat16")


class Check:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._held = Held()
        self._reader = Reader()
        self._steps = 0
        self._nudge = 0.0
        self._inputs: dict[str, tuple[float, ...]] = {}
        self._trainable: dict[str, Any] = {}
        self._gradients: dict[str, Any] | None = None  # while they are collected
        self._initial: dict[str, Any] = {}  # of each tensor that has had a gradient

    def answer(self, request: Request[Any]) -> Steps[object]:
        if isinstance(request, ReadPieces):
            return self._reader.shelf.read(request)
        assert isinstance(request, CheckStep)
        return (yield from self._step(request))

    def _step(self, request: CheckStep) -> Steps[CheckedStep]:
        case, is_first = self._case, self._steps == 0
        self._steps += 1
        self._reader = Reader()  # frees the outputs of the step before
        if is_first:
            self._nudge = request.nudge
            case.reset()
            case.offer_roots(self._adopt)
        # The last step's gradients stand in for the weights where nothing updates those.
        needs_gradients = is_first or (request.last and not self._has_moved())
        self._gradients = {} if needs_gradients else None
        stream = draws.Stream(case.device)
        drawn: list[tuple[float, ...]] = []
        with draws.watched(case.device, drawn) if request.watch_draws else nullcontext():
            result = yield from case.one_step()
        position = stream.position_if_moved()
        self._reader.read("output", case.compared(result))
        if case.work["optimised"] and self._initial:
            self._reader.unread.append("the gradients and weights (in Intel's own layout)")
        elif is_first or request.last:
            has_moved = request.last and self._read_weights()
            if is_first or (needs_gradients and not has_moved):
                self._read_gradients()
        return CheckedStep(
            leaves=tuple(self._reader.leaves),
            unread=tuple(self._reader.unread),
            inputs=self._inputs if is_first else {},
            precisions=self._precisions() if is_first else (),
            stream=position,
            draws=tuple(drawn),
            warnings=tuple(warned.seen),
            setup_drew=case.setup_drew,
        )

    def _adopt(self, roots: Roots) -> None:
        tensors = self._held.add(roots)
        if not self._case.is_built_in:  # those make theirs alike in every build
            self._inputs.update({name: sample(tensor) for name, tensor in tensors.items()})
        if self._nudge:
            _nudge(list(tensors.values()), self._nudge)
        for name, tensor in tensors.items():
            if tensor.requires_grad and tensor.is_leaf:
                self._trainable[name] = tensor
                tensor.register_hook(functools.partial(self._on_gradient, name))
                if tensor.grad is not None:  # from setup, so the step may be an update alone
                    self._initial[name] = _copy(tensor)

    def _on_gradient(self, name: str, gradient: Any) -> None:
        """A hook, since a step may clear its gradients before it returns."""
        if name not in self._initial:
            self._initial[name] = _copy(self._trainable[name])
        if self._gradients is not None and gradient is not None:
            earlier = self._gradients.get(name)
            self._gradients[name] = _copy(gradient) if earlier is None else earlier + gradient.cpu()

    def _read_gradients(self) -> None:
        for name, tensor in self._trainable.items():
            gradient = (self._gradients or {}).get(name, tensor.grad)
            if gradient is not None:
                self._reader.read(name, gradient, "gradient", _norm(gradient))

    def _has_moved(self) -> bool:
        return any(_norm(self._weight(name) - initial) for name, initial in self._initial.items())

    def _weight(self, name: str) -> Any:
        return self._trainable[name].detach().cpu()

    def _read_weights(self) -> bool:
        """Only if training has moved any. Gives whether it has."""
        # In place, since this is the last use of the copies.
        moved = {name: _norm(old.sub_(self._weight(name))) for name, old in self._initial.items()}
        if not any(moved.values()):
            return False
        for name, distance in moved.items():
            self._reader.read(name, self._trainable[name], "weight", distance)
        for name, buffer in self._held.buffers().items():
            self._reader.read(name, buffer, "weight", _norm(buffer))
        return True

    def _precisions(self) -> tuple[str, ...]:
        """Those below float32 that the workload or the build has chosen."""
        weights = [t for t in self._held.tensors.values() if isinstance(t, torch.nn.Parameter)]
        found = {dtype_name(tensor) for tensor in weights} & set(_LOW_PRECISIONS)
        if any(".quantized" in type(module).__module__ for module in self._held.modules.values()):
            found.add("int8")
        if os.environ.get("ONEDNN_DEFAULT_FPMATH_MODE", "").upper() == "BF16":
            found.add("bfloat16")
        if self._case.device.may_use_tf32():
            found.add("tf32")
        return tuple(sorted(found))


def _copy(tensor: Any) -> Any:
    return tensor.detach().to("cpu", copy=True)


def _norm(tensor: Any) -> float:
    values = tensor.detach().coalesce().values() if tensor.is_sparse else tensor.detach()
    if not values.is_complex() and values.dtype != torch.float64:
        values = values.float()
    return float(torch.linalg.vector_norm(values))


def _nudge(tensors: list[Any], share: float) -> None:
    """Changes weights and inputs by a little more than rounding does, to see what comes of it."""
    generator = torch.Generator().manual_seed(1)

    def noise(like: Any) -> Any:
        values = torch.rand(like.shape, generator=generator, dtype=torch.float32, device="cpu")
        return values.sub_(0.5).mul_(2 * share).to(like.device)

    for tensor in tensors:
        if not (is_plain(tensor) and tensor.is_floating_point()):
            continue
        with suppress(RuntimeError):  # an expanded tensor cannot be written to
            values = tensor.data
            is_whole = values == values.round()  # a mask or a label, which no rounding changes
            values.add_(noise(values).mul_(values).masked_fill_(is_whole, 0))
            if tensor.is_leaf and tensor.grad is not None:
                tensor.grad.add_(noise(values) * tensor.grad.abs().mean())
