"""Which builds are timed together. A frozen worker keeps its memory, so not all may fit at once."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
_HEADROOM = 1.25
_GPU_HEADROOM = 1.1  # A GPU needs less, since what torch has reserved includes its own slack.
_CUDA_CONTEXT = 1e9


@dataclass
class MemoryBudget:
    """The budget holds the available bytes, and the most that one worker was seen to need."""

    memory: float
    gpu_memory: float | None = None
    need: float = 0
    gpu_need: float = 0

    def record_peaks(self, peak: int, gpu_reserved: int | None) -> None:
        self.need = max(self.need, peak * _HEADROOM)
        # If not even two builds fit, the case is timed one build at a time, and groups do not help.
        if gpu_reserved and self.pair_fits_on_gpu(gpu_reserved):
            self.gpu_need = max(self.gpu_need, _gpu_need(gpu_reserved))

    def pair_fits_on_gpu(self, gpu_reserved: int) -> bool:
        return self.gpu_memory is None or 2 * _gpu_need(gpu_reserved) <= self.gpu_memory

    def batches(self, cases: Sequence[T], builds: int) -> list[list[T]]:
        """Split a sweep's cases into as few parts as fit with each case open in every build."""
        fitting = max(int(min(len(cases), self.memory / max(self.need * builds, 1))), 1)
        count = math.ceil(len(cases) / fitting)
        return [list(cases[index::count]) for index in range(count)]

    def groups(self, workers: Sequence[T], baselines: Collection[T]) -> list[list[T]]:
        """Split the workers into as few groups as fit in memory.

        Each group has the baselines and at least one other worker.
        """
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


def _gpu_need(reserved: int) -> float:
    return reserved * _GPU_HEADROOM + _CUDA_CONTEXT
