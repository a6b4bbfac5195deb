"""Loads a workload and sets it up as its case asks."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

import torch

from . import lazy, memory, settings
from .devices import DEVICES, Device
from .prepare import Preparer
from .protocol import Open, misuse, skipped
from .seeding import seed

_PARTS = ("step", "reset", "outputs")
_WORK = ("samples", "unit", "flops", "steps_per_epoch")


class Case:
    def __init__(self, request: Open) -> None:
        chosen = request.options
        self.device: Device = DEVICES[chosen["device"]]()
        settings.apply(chosen)
        module = load(request)
        self._memory_at_start = memory.allocated("VmRSS")
        self.is_built_in = bool(request.module) and not hasattr(module, "OWN_INPUTS")
        setup = getattr(module, "setup", None)
        if not callable(setup):
            raise misuse(f"{request.file} has no setup(device) function")

        prepare = Preparer(chosen, request.extension)
        accepted = inspect.signature(setup).parameters
        offered = {"prepare": prepare, "checking": request.checking}
        if "prepare" not in accepted:
            prepare.require_use()
        settings.keep_autocast_to_forward(chosen)
        seed()
        extras = {name: value for name, value in offered.items() if name in accepted}
        made = setup(self.device.name, **request.params, **extras)
        prepare.require_use()
        settings.apply(chosen)

        parts = _parts(made)
        if parts.get("training") and chosen.get("grad", "on") != "on":
            raise skipped("training needs autograd")
        self.raw_step: Callable[[], Any] = parts["step"]
        if chosen.get("grad") in ("on", "off"):
            torch.set_grad_enabled(chosen["grad"] == "on")
        self._options, self._checking = chosen, request.checking
        self.step = settings.around_step(self._first_step, chosen)
        self.reset: Callable[[], Any] | None = parts.get("reset")
        self.outputs: Callable[[], Any] | None = parts.get("outputs")
        self.models = prepare.models
        self.work = {key: parts[key] for key in _WORK if parts.get(key) is not None}
        self.work["optimised"] = prepare.optimised
        self.device.synchronise()

    def _first_step(self) -> Any:
        """Only its result shows whether a step is lazy. One that is not is then called as it is."""
        result = self.raw_step()
        step = self._finished_step if lazy.is_lazy(result) else self.raw_step
        self.step = settings.around_step(step, self._options)
        return lazy.finished(result, keep=self._checking)

    def _finished_step(self) -> Any:
        return lazy.finished(self.raw_step(), keep=self._checking)

    def own_memory(self) -> int | None:
        """The most that setup and the steps have held, beyond what the imports took."""
        most = memory.allocated("VmHWM")
        if most is None or self._memory_at_start is None:
            return None
        return max(most - self._memory_at_start, 0)


def load(request: Open) -> ModuleType:
    if request.folder:
        os.chdir(request.folder)
    if request.module:
        return importlib.import_module(f"{__package__}.workloads.{request.module}")
    assert request.file
    path = Path(request.file).absolute()
    sys.path.insert(0, str(path.parent))
    # Under its own name if that is free, so that its classes pickle and siblings find it.
    name = path.stem if path.stem not in sys.modules else f"workload_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _parts(made: Any) -> dict[str, Any]:
    parts = made if isinstance(made, dict) else {"step": made}
    if not callable(parts.get("step")):
        raise misuse(
            f"setup returned {type(made).__name__}; return the function to time, "
            'such as lambda: model(x), or a dict with "step"'
        )
    known = (*_PARTS, *_WORK, "training")
    for key, value in parts.items():
        if key not in known:
            raise misuse(f'setup returned the unknown key "{key}" (known: {", ".join(known)})')
        expected = str if key == "unit" else (int, float, type(None))
        if key in _WORK and not isinstance(value, expected):
            raise misuse(f'setup returned {type(value).__name__} for "{key}"')
    return parts
