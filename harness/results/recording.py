"""Records each call of a torch function in a step, with its inputs, so that it can be replayed.

These are the calls that Python code makes, such as F.elu. They stay the same from release to
release, where the ATen operators under them do not.
"""

from __future__ import annotations

import functools
import inspect
import linecache
import os
import sys
import sysconfig
import weakref
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterator

import torch
from torch.overrides import TorchFunctionMode, resolve_name

from ..cases.devices import Device
from .origins import is_harness_code

_TORCH = str(Path(torch.__file__).parent) + os.sep
_LIBRARIES = (sysconfig.get_path("stdlib"), "site-packages")
# These functions compute nothing, return whatever was in memory, or need the other ranks.
_IGNORED = ("__get__", "__set__", "empty", "detach", "requires_grad_", "autograd.grad", "c10d")


@dataclass(frozen=True)
class Saved:
    """This holds a tensor as it was at the time of a call."""

    values: Any  # These are on the CPU.
    device: str
    requires_grad: bool


@dataclass
class Call:
    function: Callable[..., Any]
    name: str
    arguments: Any  # This is (args, kwargs), with a Saved for each tensor.
    autocast: tuple[str, Any] | None  # This has the device and the dtype.
    module: str
    place: str
    code: str
    is_tf32: bool
    outputs: list[Any] = field(default_factory=list)
    # These gradients have reached its outputs, by number.
    gradients: dict[int, Any] = field(default_factory=dict)

    @property
    def inputs(self) -> list[Saved]:
        return instances_in(self.arguments, Saved)


def mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Return the value with `change` applied to each `kind` in its lists, tuples and dicts."""
    if isinstance(value, kind):
        return change(value)
    if type(value) is dict:
        return {key: mapped(item, kind, change) for key, item in value.items()}
    if isinstance(value, (list, tuple)) and not isinstance(value, torch.Size):
        items = [mapped(item, kind, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def instances_in(value: Any, kind: type) -> list[Any]:
    instances: list[Any] = []
    mapped(value, kind, instances.append)
    return instances


def results_of(name: str, args: Any, result: Any) -> list[Any]:
    return instances_in(args[0] if name.endswith("__setitem__") else result, torch.Tensor)


class Recorder(TorchFunctionMode):
    """A Recorder records the calls of torch functions.

    Make it before the workload is loaded, which may keep a reference to a Function's apply.
    """

    def __init__(self, device: Device) -> None:
        super().__init__()
        self._device = device
        self.events: list[tuple[Call, bool]] = []  # The flag is True for a call's backward pass.
        self.module_names: dict[int, str] = {}  # These are by the module's id.
        self._is_listening = False
        self._saved: dict[int, tuple[Any, int, Saved]] = {}
        self._watch_custom_functions()

    @contextmanager
    def recording(self) -> Iterator[None]:
        self.events, self._saved, self._is_listening = [], {}, True
        try:
            with self:
                yield
        finally:
            self._is_listening = False

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._call(function, _name_of(function), args, kwargs or {})

    def _watch_custom_functions(self) -> None:
        """Record each torch.autograd.Function as one call, with a backward pass of its own."""
        apply = inspect.getattr_static(torch.autograd.Function, "apply")

        def watched(kind: type, *args: Any, **kwargs: Any) -> Any:
            return self._call(apply.__get__(None, kind), f"{kind.__name__}.apply", args, kwargs)

        torch.autograd.Function.apply = classmethod(watched)

    def _call(self, function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if not self._is_listening:
            return function(*args, **kwargs)
        self._is_listening = False
        try:
            if any(part in name for part in _IGNORED):
                return function(*args, **kwargs)
            arguments = mapped((args, kwargs), torch.Tensor, self._save)
            result = function(*args, **kwargs)
            if outputs := results_of(name, args, result):
                is_tf32 = self._device.uses_tf32(name.rpartition(".")[2], args)
                call = Call(function, name, arguments, _autocast(), *self._caller(), is_tf32)
                self._add(call, outputs)
            return result
        finally:
            self._is_listening = True

    def _add(self, call: Call, outputs: list[Any]) -> None:
        call.outputs = [self._save(tensor).values for tensor in outputs]
        self.events.append((call, False))
        for number, tensor in enumerate(outputs):
            if tensor.grad_fn is not None:
                tensor.register_hook(functools.partial(self._on_gradient, call, number))

    def _on_gradient(self, call: Call, number: int, gradient: Any) -> None:
        if gradient is not None:
            if not call.gradients:
                self.events.append((call, True))
            call.gradients.setdefault(number, gradient.detach().to("cpu", copy=True))

    def _save(self, tensor: Any) -> Saved:
        """Return a copy of the tensor, reusing an earlier one until the tensor is written to.

        An inference tensor does not say when that happens, so it is copied each time.
        """
        version = -1 if tensor.is_inference() else tensor._version
        earlier = self._saved.get(id(tensor))
        is_current = earlier and earlier[0]() is tensor and earlier[1] == version >= 0
        if earlier and is_current and earlier[2].requires_grad == tensor.requires_grad:
            return earlier[2]
        values = tensor if tensor.is_meta else tensor.detach().to("cpu", copy=True)
        saved = Saved(values, str(tensor.device), tensor.requires_grad)
        self._saved[id(tensor)] = weakref.ref(tensor), version, saved
        return saved

    def _caller(self) -> tuple[str, str, str]:
        """Return the innermost module, and the place and code of the calling line.

        That is the innermost line of the user's, or else of a library's.
        """
        module, lines = "", []
        frame: Any = sys._getframe()
        while frame:
            path = frame.f_code.co_filename
            if not module and "self" in frame.f_code.co_varnames[:1]:
                module = self._module_name(frame.f_locals.get("self"))
            is_ours = path.startswith((_TORCH, "<")) or is_harness_code(path)
            if not is_ours:
                lines.append((path, frame.f_lineno))
            frame = frame.f_back
        own = [line for line in lines if not any(part in line[0] for part in _LIBRARIES)]
        if not lines:
            return module, "", ""
        path, number = (own or lines)[0]
        short = os.path.relpath(path) if own else path.rpartition("site-packages/")[2]
        return module, f"{short}:{number}", linecache.getline(path, number).strip()

    def _module_name(self, value: Any) -> str:
        if not isinstance(value, torch.nn.Module):
            return ""
        kind, name = type(value).__name__, self.module_names.get(id(value))
        return f"{name} ({kind})" if name else kind


def _name_of(function: Any) -> str:
    """Return the function's name as a script would spell it."""
    short = getattr(function, "__name__", type(function).__name__)
    if getattr(torch.nn.functional, short, None) is function and not hasattr(torch, short):
        return f"torch.nn.functional.{short}"
    if type(function).__name__.startswith("OpOverload"):
        return f"torch.ops.{function}"
    if getattr(torch, short, None) is function:
        return f"torch.{short}"
    if getattr(torch.Tensor, short, None) is function:
        return f"torch.Tensor.{short}"
    return resolve_name(function) or f"{getattr(function, '__module__', 'torch')}.{short}"


def _autocast() -> tuple[str, Any] | None:
    if torch.is_autocast_enabled():
        return "cuda", torch.get_autocast_gpu_dtype()
    return ("cpu", torch.get_autocast_cpu_dtype()) if torch.is_autocast_cpu_enabled() else None
