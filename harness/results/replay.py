"""Answers the requests of `explain --outputs`: records a step, and runs one of its calls again."""

from __future__ import annotations

import base64
from contextlib import nullcontext
from typing import Any

import torch

from .. import protocol
from ..cases.case import Case, Roots, Steps
from .arrays import TensorArray, is_plain, raw_bytes
from .call_source import source_of
from .held import ReachableTensors
from .recording import Call, Recorder, Saved, instances_in, mapped, results_of
from .values import Reader

_STEP = 1e-6  # This is the step of a finite difference, as a share of a typical input.


class Replayer:
    """A Replayer records a step, and runs its calls again.

    Make it before the case is opened, as its recorder needs.
    """

    def __init__(self, case: Case) -> None:
        self._recorder = Recorder(case.device)
        self.case = case
        self._held: ReachableTensors | None = None
        self._reader = Reader()
        self._received: dict[str, bytes] = {}

    def answer(self, request: protocol.Request[Any]) -> Steps[object]:
        if isinstance(request, protocol.ReadPieces):
            return self._reader.shelf.read(request)
        if isinstance(request, protocol.PutPiece):
            self._received[request.digest] = base64.b64decode(request.data)
            return protocol.Done()
        self._reader = Reader()
        if isinstance(request, protocol.RecordStep):
            return (yield from self._record())
        if isinstance(request, protocol.ReadCall):
            return self._describe(*self._recorder.events[request.event])
        assert isinstance(request, protocol.Replay)
        return self._replay(request, *self._recorder.events[request.event])

    def _name_modules(self, roots: Roots) -> None:
        assert self._held
        self._held.add(roots)
        modules = self._held.modules.items()
        self._recorder.module_names = {id(module): name for name, module in modules}

    def _record(self) -> Steps[protocol.Recorded]:
        if (self.case.request.found_step or "").endswith(protocol.IN_THREADS):
            raise protocol.misuse("calls in a pool of threads cannot be recorded")
        self._received = {}
        if not self._held:
            self._held = ReachableTensors()
            self.case.reset()
            self.case.offer_roots(self._name_modules)
        with self._recorder.recording():
            yield from self.case.one_step()
        events = [
            protocol.Event(
                number, call.name, is_backward, call.module, call.place, call.code, call.is_tf32
            )
            for number, (call, is_backward) in enumerate(self._recorder.events)
        ]
        return protocol.Recorded(tuple(events))

    def _describe(self, call: Call, is_backward: bool) -> protocol.CallDetails:
        inputs = _inputs(call, is_backward)
        for number, tensor in enumerate(inputs):
            self._reader.read(f"input {number}", tensor)
        expression, definitions = source_of(call)
        return protocol.CallDetails(
            inputs=tuple(self._reader.leaves) if all(map(is_plain, inputs)) else None,
            devices=tuple(saved.device for saved in call.inputs),
            requires_grad=tuple(saved.requires_grad for saved in call.inputs),
            differentiated=tuple(sorted(call.gradients)) if is_backward else (),
            expression=expression,
            definitions=definitions,
            autocast=tuple(map(str, call.autocast or ())),
        )

    def _replay(self, request: protocol.Replay, call: Call, is_backward: bool) -> protocol.Replayed:
        if request.inputs is None and not (is_backward or request.in_float64):
            return protocol.Replayed(self._leaves("its result", call.outputs))
        inputs = _inputs(call, is_backward)
        if request.inputs is not None:
            inputs = [self._filled(*pair) for pair in zip(inputs, request.inputs)]
        if request.in_float64:
            inputs = [
                tensor.double() if tensor.is_floating_point() else tensor for tensor in inputs
            ]
        run = _Run(call, inputs, in_float64=request.in_float64)
        states = self.case.device.random_states()
        try:
            torch.manual_seed(0)
            seeded = list(map(raw_bytes, self.case.device.random_states()))
            results = run.backward() if is_backward else run.forward(run.arguments())
            has_drawn = seeded != list(map(raw_bytes, self.case.device.random_states()))
            error = run.finite_difference_error(results) if is_backward and run.in_float64 else None
        finally:  # The next step goes on as if nothing had been replayed.
            self.case.device.restore_random_states(states)
        return protocol.Replayed(
            leaves=self._leaves("its gradient" if is_backward else "its result", results),
            is_random=has_drawn or bool(instances_in(call.arguments, torch.Generator)),
            finite_difference_error=error,
        )

    def _leaves(self, name: str, tensors: list[Any]) -> tuple[protocol.Leaf, ...]:
        for number, tensor in enumerate(tensors):
            self._reader.read(f"{name} {number}" if len(tensors) > 1 else name, tensor)
        return tuple(self._reader.leaves)

    def _filled(self, like: Any, digests: list[str]) -> Any:
        """Return a tensor with the other build's values, in this build's layout."""
        tensor = like.clone()
        target = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        if digests:
            data = bytearray().join(self._received[digest] for digest in digests)
            values = torch.frombuffer(data, dtype=getattr(torch, TensorArray(like).stored))
            target.copy_(values.view(target.shape))
        return tensor


def _inputs(call: Call, is_backward: bool) -> list[Any]:
    """Return the call's inputs, and for a backward pass also the gradients of its outputs."""
    gradients = [gradient for _, gradient in sorted(call.gradients.items())] if is_backward else []
    return [*(saved.values for saved in call.inputs), *gradients]


class _Run:
    def __init__(self, call: Call, inputs: list[Any], in_float64: bool) -> None:
        self._call, self.in_float64 = call, in_float64
        self._values, self._gradients = inputs[: len(call.inputs)], inputs[len(call.inputs) :]

    def arguments(self) -> list[Any]:
        return [
            values.to(saved.device, copy=True).requires_grad_(saved.requires_grad)
            for values, saved in zip(self._values, self._call.inputs)
        ]

    def forward(self, tensors: list[Any]) -> list[Any]:
        # The call gets copies, since it may write to its arguments.
        call, copies = self._call, (tensor.clone() for tensor in tensors)
        is_out = "out" in call.arguments[1]  # Autograd refuses a call that has `out`.
        cast = call.autocast and not self.in_float64
        with torch.set_grad_enabled(not is_out):
            args, kwargs = mapped(call.arguments, Saved, lambda _: next(copies))
            with torch.autocast(*call.autocast) if call.autocast and cast else nullcontext():
                return results_of(call.name, args, call.function(*args, **kwargs))

    def _weighted_outputs(self, tensors: list[Any]) -> tuple[list[Any], list[Any]]:
        results = self.forward(tensors)
        outputs = [results[number] for number in sorted(self._call.gradients)]
        return outputs, [
            gradient.to(output.device, output.dtype)
            for gradient, output in zip(self._gradients, outputs)
        ]

    def backward(self) -> list[Any]:
        tensors = self.arguments()
        outputs, weights = self._weighted_outputs(tensors)
        wanted = [tensor for tensor in tensors if tensor.requires_grad]
        gradients = torch.autograd.grad(outputs, wanted, weights, allow_unused=True)
        return [
            torch.zeros_like(tensor) if gradient is None else gradient
            for tensor, gradient in zip(wanted, gradients)
        ]

    def finite_difference_error(self, gradients: list[Any]) -> float | None:
        """Return how far the gradients are from the slope of the forward pass, in one direction."""
        generator = torch.Generator().manual_seed(0)
        wanted = [tensor.detach() for tensor in self.arguments() if tensor.requires_grad]
        if not all(
            is_plain(tensor) and tensor.is_floating_point() for tensor in (*wanted, *gradients)
        ):
            return None
        directions = [
            torch.randn(tensor.shape, generator=generator).to(tensor)
            * _STEP
            * (tensor.abs().mean() + 1e-30)
            for tensor in wanted
        ]

        def value(sign: int) -> Any:
            moves = iter(directions)
            moved = [
                tensor + sign * next(moves) if tensor.requires_grad else tensor
                for tensor in self.arguments()
            ]
            return sum(
                (output * weight).sum() for output, weight in zip(*self._weighted_outputs(moved))
            )

        terms = [gradient * direction for gradient, direction in zip(gradients, directions)]
        missed = (value(1) - value(-1)).detach() / 2 - sum(term.sum() for term in terms)
        size = sum(term.square().sum() for term in terms) ** 0.5
        return abs(float(missed)) / max(float(size), abs(float(missed)), 1e-300)
