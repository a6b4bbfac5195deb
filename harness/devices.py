"""What differs between running a case on the CPU and on a GPU."""

from __future__ import annotations

from typing import Any

import torch

from .protocol import misuse


class Cpu:
    name = "cpu"

    def synchronise(self) -> None:
        """Waits until the work that steps have started is done."""

    def peak_memory(self) -> int | None:
        """Of the device's own memory, if it has any."""
        return None

    def random_states(self) -> list[Any]:
        return [torch.get_rng_state()]

    def profiler(self) -> Any:
        return torch.autograd.profiler.profile(record_shapes=True)

    def own_seconds(self, event: Any) -> float:
        """The time of a profiler's event on this device, without that of the events under it."""
        return float(event.self_cpu_time_total) / 1e6


class Cuda(Cpu):
    name = "cuda"

    def __init__(self) -> None:
        if not torch.cuda.is_available():
            raise misuse("CUDA was asked for and this worker has no GPU")

    def synchronise(self) -> None:
        torch.cuda.synchronize()

    def peak_memory(self) -> int | None:
        return int(torch.cuda.max_memory_allocated())

    def random_states(self) -> list[Any]:
        return [*super().random_states(), torch.cuda.get_rng_state()]

    def profiler(self) -> Any:
        on_gpu = {"use_device": "cuda"} if torch.__version__ >= "2.4" else {"use_cuda": True}
        return torch.autograd.profiler.profile(record_shapes=True, **on_gpu)

    def own_seconds(self, event: Any) -> float:
        if hasattr(event, "self_device_time_total"):  # from torch 2.4
            return float(event.self_device_time_total) / 1e6
        return float(event.self_cuda_time_total) / 1e6


Device = Cpu  # the others override what differs
DEVICES = {"cpu": Cpu, "cuda": Cuda}
