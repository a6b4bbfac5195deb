"""Applies the options that need nothing from a workload."""

from __future__ import annotations

import ctypes
import functools
import math
import os
from typing import Any, Callable

import torch

from ..options import OPTIONS
from ..probe import machine
from ..probe.libraries import loaded
from ..protocol import skipped


def thread_count(options: dict[str, Any]) -> int | None:
    threads = options.get("threads")
    if threads != "all":
        return threads
    return min(machine.CORES, math.ceil(machine.quota() or machine.CORES))


def apply(options: dict[str, Any]) -> None:
    """Apply the thread count and the options that are settings of torch.

    Call this before setup, for the sake of whatever setup starts, and again after it, in case it
    had settings of its own.
    """
    _set_threads(thread_count(options))
    for name, option in OPTIONS.items():
        if name in options and option.apply:
            option.apply(torch, options[name])


def _set_threads(threads: int | None) -> None:
    if threads:
        torch.set_num_threads(threads)
        # These variables reach the programs that a command or the C++ frontend starts.
        os.environ.update(OMP_NUM_THREADS=str(threads), MKL_NUM_THREADS=str(threads))
    # torch tells only OpenMP and MKL. Left alone, BLIS would run on one thread.
    for path in loaded():
        if path.name.startswith("libblis") and (threads or "BLIS_NUM_THREADS" not in os.environ):
            ctypes.CDLL(str(path)).bli_thread_set_num_threads(
                ctypes.c_int64(torch.get_num_threads())
            )
        if path.name.startswith("libopenblas") and threads:
            getattr(ctypes.CDLL(str(path)), "openblas_set_num_threads", int)(threads)


def keep_autocast_to_forward(options: dict[str, Any]) -> None:
    """Turn autocast off during backward passes and the optimizers' updates.

    Autocast goes around the whole step, but a program runs backward and updates outside it. Call
    this once the workload's optimizer classes exist, and before it makes an optimizer.
    """
    if options.get("autocast", "off") == "off":
        return
    for name in ("backward", "grad"):
        function = getattr(torch.autograd, name)
        setattr(torch.autograd, name, _without_autocast(function, options["device"]))
    classes = [torch.optim.Optimizer]
    for kind in classes:
        classes += [subclass for subclass in kind.__subclasses__() if subclass not in classes]
        if "step" in vars(kind):
            kind.step = _without_autocast(kind.step, options["device"])


def _without_autocast(function: Callable[..., Any], device: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        # A closure runs the forward pass, so autocast stays on for it.
        if any(map(callable, (*args, *kwargs.values()))):
            return function(*args, **kwargs)
        with torch.autocast(device, enabled=False):
            return function(*args, **kwargs)

    return call


def around_step(step: Callable[[], Any], options: dict[str, Any]) -> Callable[[], Any]:
    """Wrap the step in autocast and inference mode, as the options ask.

    With neither option set, return the step itself, so that nothing is added to its time.
    """
    if options.get("autocast", "off") != "off":
        dtype = getattr(torch, options["autocast"])
        if dtype == torch.float16 and options["device"] == "cpu" and torch.__version__ < "2.2":
            raise skipped("float16 autocast on the CPU needs torch 2.2")
        step = torch.autocast(options["device"], dtype=dtype)(step)
    if options.get("grad") == "inference":
        step = torch.inference_mode()(step)
    return step
