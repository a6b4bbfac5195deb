"""A stand-in for a GPU. With this folder on PYTHONPATH, a real torch for the CPU has a "cuda".

Its tensors are the CPU's. Its one kernel is torch.cuda._sleep, which joins a queue of work that
goes on while the host does. With $EXCLUSIVE, a file to lock, it takes one process at a time.
"""

import fcntl
import os
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CYCLES_PER_NANOSECOND = 1.5
MEMORY = 16 << 30
WAITING = ("item", "tolist", "cpu", "numpy", "__float__", "__bool__")


class Card:
    """A test may give it another clock."""

    def __init__(self):
        self.busy_until, self.context, self.capture = 0, None, None
        self.clock = time.perf_counter_ns

    def wait_until(self, moment):
        while self.clock() < moment:  # CUDA spins too
            pass

    def start(self):
        if self.context:
            return
        context = Path(os.environ.get("EXCLUSIVE", os.devnull)).open()  # noqa: SIM115
        try:
            if "EXCLUSIVE" in os.environ:
                fcntl.flock(context, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            text = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"
            raise RuntimeError(text) from None
        self.context = context

    def launch(self, cycles):
        self.start()
        if self.capture:
            self.capture.work.append(lambda: self.launch(cycles))
        else:
            start = max(self.busy_until, self.clock())
            self.busy_until = start + round(cycles / CYCLES_PER_NANOSECOND)

    def synchronize(self, _device=None):
        self.start()
        if self.capture:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        self.wait_until(self.busy_until)


card = Card()


class Event:
    def __init__(self, enable_timing=False):
        self.moment = None

    def record(self):
        self.moment = max(card.busy_until, card.clock())

    def elapsed_time(self, end):
        return (end.moment - self.moment) / 1e6


class Graph(TorchDispatchMode):
    """Unlike CUDA's, a capture computes too. A replay computes again, in the same tensors."""

    def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
        def again():
            with torch.no_grad():
                for kept, new in zip(outputs, tree_leaves(op(*args, **(kwargs or {})))):  # noqa: B905
                    if torch.is_tensor(kept) and kept.data_ptr() != new.data_ptr():
                        kept.data.copy_(new)

        result = op(*args, **(kwargs or {}))
        outputs = tree_leaves(result)
        if op.namespace == "aten":
            self.work.append(again)
        return result

    def capture_begin(self):
        self.work, card.capture = [], self
        self.__enter__()

    def capture_end(self):
        card.capture = None
        self.__exit__(None, None, None)

    def replay(self):
        for each in self.work:
            each()


@contextmanager
def graph(captured):
    card.synchronize()
    captured.capture_begin()
    try:
        yield
    finally:
        captured.capture_end()


class OnTheCpu(TorchFunctionMode):
    def __torch_function__(self, function, _types, args=(), kwargs=None):
        def moved(value):
            if isinstance(value, (str, torch.device)) and str(value).startswith("cuda"):
                card.start()
                return "cpu"
            return value

        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        is_copy_to_host = name == "to" and any(isinstance(x, str) and x == "cpu" for x in args)
        if card.context and (name in WAITING or is_copy_to_host):
            card.synchronize()
        if function is torch.device:
            return function(*args, **kwargs)
        return function(*map(moved, args), **{key: moved(x) for key, x in kwargs.items()})


def is_available():
    return os.environ.get("CUDA_VISIBLE_DEVICES") != ""


def taken(_device=None):
    return (1 << 20) * bool(card.context)


def profile(*, use_device=None, usual=torch.autograd.profiler.profile, **others):
    return usual(**others)


PROPERTIES = SimpleNamespace(name="Stand-in", total_memory=MEMORY, major=8, minor=0)
STREAM = SimpleNamespace(wait_stream=lambda _: None)
vars(torch.cuda).update(
    is_available=is_available,
    is_initialized=lambda: bool(card.context),
    device_count=lambda: int(is_available()),
    get_device_properties=lambda _device=None: PROPERTIES,
    get_device_capability=lambda _device=None: (PROPERTIES.major, PROPERTIES.minor),
    synchronize=card.synchronize,
    _sleep=card.launch,
    Event=Event,
    CUDAGraph=Graph,
    graph=graph,
    Stream=lambda: STREAM,
    current_stream=lambda: STREAM,
    stream=lambda _: nullcontext(),
    reset_peak_memory_stats=lambda _device=None: None,
    max_memory_allocated=taken,
    max_memory_reserved=taken,
    memory_reserved=taken,
    mem_get_info=lambda _device=None: (MEMORY, MEMORY),
    manual_seed_all=lambda _seed: None,
    get_rng_state=lambda: torch.zeros(16, dtype=torch.uint8),
    set_rng_state=lambda _state: None,
)
torch._C._cuda_hasPrimaryContext = lambda _card: bool(card.context)
torch.version.cuda = "12.8"
torch.Tensor.is_cuda = property(lambda _: bool(card.context))
torch.autograd.profiler.profile = profile
OnTheCpu().__enter__()
