"""What differs between running a case on the CPU and on a GPU."""

from __future__ import annotations

import os
import re
from typing import Any, Callable, Sequence

import torch

from ..options import tf32_allowed
from ..probe import nvml
from ..protocol import GpuReading, misuse

_FIRST_WITH_TF32 = 8  # compute capability
# These patterns match the names of ATen's operators and of torch's functions alike.
_OF_CUDNN = re.compile(r"conv(?!ert)|rnn|lstm|gru")
_PRODUCTS = re.compile(r"mm(\b|_)|matmul|linear|attention|transformer|linalg|einsum|dot")
# A spin of more nanoseconds than this shows the card's clock, since starting it takes far less.
_SHOWS_THE_CLOCK = 1_000_000


class Cpu:
    name = "cpu"
    has_graphs = False

    def __init__(self) -> None:
        # Otherwise a workload that takes a GPU where it finds one would be timed there, as "cpu".
        if torch.version.cuda:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
            # CUDA reads the variable only once, so a script cannot undo this by setting it too.
            torch.cuda.is_available()

    @property
    def is_asynchronous(self) -> bool:
        """Return whether the device works on after a step has returned."""
        return False

    def require(self) -> None:
        """Raise a failure if this worker has no such device."""

    def synchronise(self) -> None:
        """Wait until the work that steps have started is done."""

    def note_backlog(self, nanoseconds: int) -> None:
        """Remember that so much work was still queued when `synchronise` was last called."""

    def restore_backlog(self) -> Callable[[], int]:
        """Queue idle work in its place. The returned function tells later how long that took."""
        return lambda: 0

    def other_in_use(self) -> str | None:
        """Return a kind of device that the workload has taken, and that we cannot wait for."""
        if getattr(torch.version, "hip", None) and torch.cuda.is_initialized():
            return "ROCm"
        mps, xpu = getattr(torch, "mps", None), getattr(torch, "xpu", None)
        if mps and torch.backends.mps.is_available() and mps.current_allocated_memory():
            return "MPS"
        return "XPU" if xpu and xpu.is_initialized() and xpu.memory_allocated() else None

    def reset_peak_memory(self) -> None:
        pass

    def peak_memory(self) -> int | None:
        """Return the tensors' peak use of the device's own memory, or None if it has none."""
        return None

    def reserved_memory(self) -> int | None:
        return None

    def reading(self) -> GpuReading:
        raise NotImplementedError

    def may_use_tf32(self) -> bool:
        return False

    def uses_tf32(self, operator: str, arguments: Sequence[Any]) -> bool:
        return False

    def random_states(self) -> list[Any]:
        return [torch.get_rng_state()]

    def restore_random_states(self, states: list[Any]) -> None:
        torch.set_rng_state(states[0])

    def profiler(self) -> Any:
        return torch.autograd.profiler.profile(record_shapes=True)

    def own_seconds(self, event: Any) -> float:
        """Return the time of a profiler's event on this device, without the events under it."""
        return float(event.self_cpu_time_total) / 1e6


class Cuda(Cpu):
    name = "cuda"
    has_graphs = True

    def __init__(self) -> None:
        """Leave CUDA alone until the workload starts it, since it reads its variables then."""
        # These three are by card. A card's clock is known once a spin has shown it.
        self._cycles_per_nanosecond: dict[int, float] = {}
        self._backlogs: dict[int, int] = {}
        self._ends_of_work: dict[int, Any] = {}

    @property
    def is_asynchronous(self) -> bool:
        return bool(self._in_use())

    def require(self) -> None:
        if not torch.cuda.is_available():
            raise misuse("CUDA was asked for and this worker has no GPU")

    def _in_use(self) -> list[int]:
        """Return the cards on which this process has a context.

        Each rank has its own card, and touching another one would put a context on it.
        """
        count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
        return [card for card in range(count) if torch._C._cuda_hasPrimaryContext(card)]

    def synchronise(self) -> None:
        cards = self._in_use()
        self._ends_of_work = {card: _event_on(card) for card in cards if len(cards) > 1}
        for card in cards:
            torch.cuda.synchronize(card)

    def note_backlog(self, nanoseconds: int) -> None:
        """Remember how much work was still queued on each card.

        A card that finished before the last one had that much less left to do.
        """
        now = {card: _event_on(card) for card in self._ends_of_work}
        idle = {card: _between(self._ends_of_work[card], now[card]) for card in now}
        least_idle = min(idle.values(), default=0)
        self._backlogs = {
            card: nanoseconds - (idle.get(card, least_idle) - least_idle) for card in self._in_use()
        }

    def restore_backlog(self) -> Callable[[], int]:
        spins = [self._spin(card, left) for card, left in self._backlogs.items() if left > 0]
        return lambda: max((taken() for taken in spins), default=0)

    def _spin(self, card: int, nanoseconds: int) -> Callable[[], int]:
        cycles = round(nanoseconds * self._cycles_per_nanosecond.get(card, 1.0))
        start = _event_on(card)
        with torch.cuda.device(card):
            torch.cuda._sleep(cycles)
        end = _event_on(card)

        def taken() -> int:
            spun = _between(start, end)
            if spun > _SHOWS_THE_CLOCK:
                self._cycles_per_nanosecond[card] = cycles / spun
            return spun

        return taken

    def reset_peak_memory(self) -> None:
        for card in self._in_use():
            torch.cuda.reset_peak_memory_stats(card)

    def peak_memory(self) -> int | None:
        return sum(int(torch.cuda.max_memory_allocated(card)) for card in self._in_use())

    def reserved_memory(self) -> int | None:
        return max(
            (int(torch.cuda.max_memory_reserved(card)) for card in self._in_use()), default=0
        )

    def reading(self) -> GpuReading:
        card = max(self._in_use(), key=torch.cuda.memory_reserved, default=0)
        return nvml.with_health(GpuReading(*torch.cuda.mem_get_info(card)), card)

    def may_use_tf32(self) -> bool:
        capabilities = (torch.cuda.get_device_capability(card) for card in self._in_use())
        has_tf32 = any(major >= _FIRST_WITH_TF32 for major, _ in capabilities)
        is_forbidden = os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"
        return has_tf32 and any(tf32_allowed(torch)) and not is_forbidden

    def uses_tf32(self, operator: str, arguments: Sequence[Any]) -> bool:
        in_products, in_cudnn = tf32_allowed(torch)
        is_allowed = in_cudnn if _OF_CUDNN.search(operator) else in_products
        if not (is_allowed and (_OF_CUDNN.search(operator) or _PRODUCTS.search(operator))):
            return False
        groups = (
            argument if isinstance(argument, (list, tuple)) else [argument]
            for argument in arguments
        )
        tensors = [value for group in groups for value in group if isinstance(value, torch.Tensor)]
        return self.may_use_tf32() and any(
            tensor.is_cuda and tensor.dtype == torch.float32 for tensor in tensors
        )

    def random_states(self) -> list[Any]:
        on_gpu = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        return [*super().random_states(), *on_gpu]

    def restore_random_states(self, states: list[Any]) -> None:
        super().restore_random_states(states)
        torch.cuda.set_rng_state_all(states[1:])

    def profiler(self) -> Any:
        if not self._in_use():
            return super().profiler()
        on_gpu = {"use_device": "cuda"} if torch.__version__ >= "2.4" else {"use_cuda": True}
        # Without Kineto it times operators by CUDA events, and sees no kernel.
        return torch.autograd.profiler.profile(
            record_shapes=True, use_kineto=torch.autograd.kineto_available(), **on_gpu
        )

    def own_seconds(self, event: Any) -> float:
        if not self._in_use():
            return super().own_seconds(event)
        if hasattr(event, "self_device_time_total"):  # torch has this name from 2.4 on.
            return float(event.self_device_time_total) / 1e6
        return float(event.self_cuda_time_total) / 1e6


def _event_on(card: int) -> Any:
    """Return an event at the end of this card's queue. The current card may be another one."""
    event = torch.cuda.Event(enable_timing=True)
    with torch.cuda.device(card):
        event.record()
    return event


def _between(earlier: Any, later: Any) -> int:
    later.synchronize()
    return round(float(earlier.elapsed_time(later)) * 1e6)


Device = Cpu  # Cpu is the base class, and the other devices override what differs.
DEVICES = {"cpu": Cpu, "cuda": Cuda}
