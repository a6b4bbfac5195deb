"""A case whose step is a function, which a workload's `setup` returns."""

from __future__ import annotations

import inspect
from typing import Any, Callable

import torch

from ..hooks.seeding import seed
from ..process import memory
from ..protocol import misuse, skipped
from ..results.following import Follower
from . import lazy, settings
from .case import Case, Steps
from .loading import load
from .prepare import Preparer

_PARTS = ("step", "reset", "outputs")
_WORK = ("samples", "unit", "flops", "steps_per_epoch")


class FunctionCase(Case):
    def open(self) -> Steps[None]:
        request, options = self.request, self.request.options
        module = load(request)
        self._memory_at_start = memory.allocated("VmRSS")
        self.is_built_in = bool(request.module) and not hasattr(module, "OWN_INPUTS")
        setup = getattr(module, "setup", None)
        if not callable(setup):
            raise misuse(
                f"{request.file} has no setup(device) function; "
                f"to time it as it is, by its own steps, use loop:{request.file}"
            )

        if options.get("mode") == "compile":
            self.cache.take_in_headers()
        prepare = Preparer(options, request.extension)
        accepted = inspect.signature(setup).parameters
        offered = {"prepare": prepare, "checking": request.checking}
        if "prepare" not in accepted:
            prepare.require_use()
        settings.keep_autocast_to_forward(options)
        seed()
        extras = {name: value for name, value in offered.items() if name in accepted}
        if not accepted and self.device.name != "cpu":
            raise skipped(f"its setup() takes no device, so it cannot run on {self.device.name}")
        returned = setup(self.device.name, **request.params, **extras) if accepted else setup()
        prepare.require_use()
        self.take_parts(_parts(returned))
        self.work["optimised"] = prepare.optimised
        if self.is_built_in and prepare.models:
            # The C++ nets name their parameters as one bare model does.
            self.roots = [("", model) for model in prepare.models]
        yield from ()

    def take_parts(self, parts: dict[str, Any]) -> None:
        options = self.request.options
        settings.apply(options)
        if parts.get("training") and options.get("grad", "on") != "on":
            raise skipped("training needs autograd")
        if options.get("grad") in ("on", "off"):
            torch.set_grad_enabled(options["grad"] == "on")
        self._raw_step: Callable[[], Any] = parts["step"]
        self._step = settings.around_step(self._first_step, options)
        self._reset: Callable[[], Any] | None = parts.get("reset")
        self._outputs: Callable[[], Any] | None = parts.get("outputs")
        self.roots = [("", self._raw_step)]
        self.work.update({key: parts[key] for key in _WORK if parts.get(key) is not None})
        self.device.synchronise()

    def follow(self, follower: Follower) -> None:
        super().follow(follower)
        follower.adopt(self.roots)

    def reset(self) -> None:
        if self._reset:
            self._reset()

    def one_step(self) -> Steps[Any]:
        yield from ()
        return self.follower.end_step(self._step()) if self.follower else self._step()

    def compared(self, result: Any) -> Any:
        return self._outputs() if self._outputs else result

    def timed(self, steps: int, synchronise_each: bool) -> Steps[list[int]]:
        """Time the steps with nothing between them but the clock, as one may take a microsecond."""
        if synchronise_each:
            return (yield from super().timed(steps, synchronise_each))
        step, clock = self.follower.around(self._step) if self.follower else self._step, self.clock
        marks = [clock()]
        mark = marks.append
        for _ in range(steps):
            step()
            mark(clock())
        self.device.synchronise()
        mark(clock())
        return marks

    def _first_step(self) -> Any:
        """Run the first step, and choose how to call the later ones.

        Only its result shows whether a step is lazy. One that is not is then called as it is.
        """
        result = self._raw_step()
        step = self._finished_step if lazy.is_lazy(result) else self._raw_step
        self._step = settings.around_step(step, self.request.options)
        return lazy.finished(result, keep=self.request.checking)

    def _finished_step(self) -> Any:
        return lazy.finished(self._raw_step(), keep=self.request.checking)


def _parts(returned: Any) -> dict[str, Any]:
    parts = returned if isinstance(returned, dict) else {"step": returned}
    if not callable(parts.get("step")):
        raise misuse(
            f"setup returned {type(returned).__name__}; return the function to time, "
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
