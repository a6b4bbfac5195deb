"""Where a step's time goes, and the state that it runs in. Never used while timing."""

from __future__ import annotations

import json
import os
import re
import resource
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from time import perf_counter
from typing import Any, Iterable, Iterator

import torch

from ..cases.case import Case, Steps
from ..options import OPTIONS
from ..probe.libraries import captured_stdout, onednn_kernels
from ..protocol import (
    Conditions,
    Operator,
    Profiled,
    ProfileTurn,
    ReadConditions,
    Sampled,
    SampleTurn,
    skipped,
)
from . import kernels
from .held import ReachableTensors
from .sampling import allow_sampling, sampling

_MKL_LEVEL = re.compile(r"MKL_VERBOSE .* architecture .*?(AMX|AVX[-\w]*|SSE[\d.]*)")


def profile_turn(case: Case, request: ProfileTurn) -> Steps[Profiled]:
    """Profile some steps, and return the seconds per step in each outermost operator.

    Time goes to the outermost one because builds differ in what that one calls.
    """
    if len(case.stepping_threads) > 1:
        raise skipped("torch's profiler sees only one thread")
    steps = request.steps
    case.reset()
    yield from _run(case, request.warm)
    with case.device.profiler() as profiler:
        started = perf_counter()
        yield from _run(case, steps)
        seconds = perf_counter() - started
    # For each outermost operator and its shapes, this has the seconds in the operator itself and in
    # each one under it.
    spent: dict[tuple[str, str], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    events = profiler.function_events
    for event in _outermost(
        root for root in events if kernels.is_on_cpu(root) and root.cpu_parent is None
    ):
        for part in _within(event):
            own = case.device.own_seconds(part) / steps
            spent[event.name, _shapes(event.input_shapes)][part.name] += own
    operators = tuple(
        Operator(name, shapes, inner=max(parts, key=parts.__getitem__), seconds=sum(parts.values()))
        for (name, shapes), parts in spent.items()
    )
    on_gpu = kernels.gpu_events(events)
    # gloo works in threads of its own, under no operator. NCCL's work is that of its kernels.
    of_gloo = [event for event in events if event.name.startswith("gloo:")]
    for name in sorted({event.name for event in of_gloo}):
        busy = kernels.busy_seconds([event for event in of_gloo if event.name == name])
        operators += (Operator(name, "", name, busy / steps),)
    collectives = of_gloo + [event for event in on_gpu if "nccl" in event.name]
    return Profiled(
        seconds=seconds / steps,
        operators=operators,
        gpu_kernels=kernels.by_name(on_gpu, steps),
        gpu_seconds=kernels.busy_seconds(on_gpu) / steps if on_gpu else None,
        communication=(kernels.busy_seconds(collectives) / steps,),
    )


def allow_sampling_from_now_on() -> None:
    allow_sampling()
    os.register_at_fork(after_in_child=allow_sampling)


def sample_turn(case: Case, request: SampleTurn) -> Steps[Sampled]:
    case.reset()
    with sampling(os.getpid()) as result:
        yield from _run(case, request.steps)
    return result[0]


def conditions(case: Case, request: ReadConditions) -> Steps[Conditions]:
    steps, deadline = request.steps, perf_counter() + 1
    for _ in range(4):  # A heap takes a few steps to stop growing.
        yield from _run(case, steps)
        # Ranks must all take the same steps, and their clocks would not agree.
        if perf_counter() > deadline or _is_distributed():
            break
    before = resource.getrusage(resource.RUSAGE_SELF)
    yield from _run(case, steps)
    after = resource.getrusage(resource.RUSAGE_SELF)
    mkldnn, cpu_kernels = torch.backends.mkldnn, (yield from _cpu_kernels(case))
    return Conditions(
        faults=(after.ru_minflt - before.ru_minflt) / steps,
        system_seconds=(after.ru_stime - before.ru_stime) / steps,
        threads=torch.get_num_threads(),
        onednn=bool(mkldnn.is_available() and mkldnn.enabled),
        flush_denormal=(torch.tensor(1e-30) * torch.tensor(1e-10)).item() == 0,
        denormals=_denormal_share(case),
        kernels=tuple(cpu_kernels),
        options=_options(case),
    )


def _is_distributed() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def _options(case: Case) -> dict[str, Any]:
    on_gpu = case.device.is_asynchronous
    return {
        name: option.read(torch)
        for name, option in OPTIONS.items()
        if option.read and (on_gpu or not option.cuda_only)
    }


def _run(case: Case, steps: int) -> Steps[None]:
    yield from case.run(steps)
    case.device.synchronise()


def _outermost(events: Iterable[Any]) -> Iterator[Any]:
    """Yield the outermost operators, skipping labels like autograd's and record_function's."""
    for event in events:
        if re.fullmatch(r"(?!profiler::)\w+::\w+", event.name):
            yield event
        else:
            yield from _outermost(event.cpu_children)


def _within(event: Any) -> Iterator[Any]:
    yield event
    for child in event.cpu_children:
        yield from _within(child)


def _shapes(shapes: Any) -> str:
    tensors = [shape for shape in shapes or () if shape]
    return ", ".join(json.dumps(shape, separators=("×", ":"))[1:-1] for shape in tensors[:3])[:80]


def _cpu_kernels(case: Case) -> Steps[list[str]]:
    with captured_stdout() as printed, ExitStack() as verbose:
        for backend in (torch.backends.mkldnn, torch.backends.mkl):
            with suppress(AttributeError, AssertionError, RuntimeError):  # A build may lack it.
                verbose.enter_context(backend.verbose(1))
        yield from _run(case, 1)
    text = "".join(printed)
    level = _MKL_LEVEL.search(text)
    descriptions = [f"oneDNN {name}: {kernel}" for name, kernel in onednn_kernels(text)]
    descriptions += [
        f"MKL {name}: {level[1] if level else 'generic'}"
        for name in re.findall(r"^MKL_VERBOSE (\w+)\(", text, re.M)
    ]
    return [name for name, _ in Counter(descriptions).most_common(12) if "reorder" not in name]


def _denormal_share(case: Case) -> float:
    """Return the share of the case's float32 values that are denormal.

    They are found by their bits, since arithmetic sees no denormal while they are flushed.
    """
    tensors = [
        tensor
        for tensor in ReachableTensors().add(case.roots).values()
        if tensor.dtype == torch.float32
    ]
    bits = [
        tensor.detach().view(torch.int32) & 0x7FFFFFFF
        for tensor in tensors
        if tensor.layout == torch.strided
    ]
    count = sum(int(((magnitudes > 0) & (magnitudes < 1 << 23)).sum()) for magnitudes in bits)
    return float(count / max(sum(magnitudes.numel() for magnitudes in bits), 1))
