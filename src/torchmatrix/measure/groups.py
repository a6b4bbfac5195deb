"""Which builds are timed together. A frozen worker keeps its memory, so not all may fit at once."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
_HEADROOM = 1.25
_CUDA_CONTEXT = 1e9


@dataclass
class MemoryBudget:
    """The bytes that there are, and the most that one worker has been seen to need."""

    memory: float
    gpu_memory: float | None = None
    need: float = 0
    gpu_need: float = 0

    def record_peaks(self, peak: int, gpu_peak: int | None) -> None:
        self.need = max(self.need, peak * _HEADROOM)
        if gpu_peak:
            self.gpu_need = max(self.gpu_need, gpu_peak * _HEADROOM + _CUDA_CONTEXT)

    def groups(self, workers: Sequence[T], baselines: Collection[T]) -> list[list[T]]:
        """As few groups as fit, each with the baselines and at least one other worker."""
        fitting = min(len(workers), self.memory / max(self.need, 1))
        if self.gpu_memory and self.gpu_need:
            fitting = min(fitting, self.gpu_memory / self.gpu_need)
        others = [worker for worker in workers if worker not in baselines]
        baseline_count = len(workers) - len(others)
        others_per_group = max(int(fitting) - baseline_count, 1)
        count = max(math.ceil(len(others) / others_per_group), 1)
        return [
            [worker for worker in workers if worker in baselines or worker in others[index::count]]
            for index in range(count)
        ]
