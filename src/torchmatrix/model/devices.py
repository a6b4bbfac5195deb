"""The kinds of device that a case can run on. harness/cases/devices.py has the worker's half."""

from typing import Protocol

CPU, GPU = "cpu", "cuda"
DEVICES = (CPU, GPU)


class OnDevice(Protocol):
    @property
    def device(self) -> str: ...


def is_on_gpu(case: OnDevice) -> bool:
    """Return whether the case runs on a GPU.

    A GPU runs asynchronously from its host, has memory of its own, and is not in every build.
    """
    return case.device == GPU


def devices_with(*, gpu: object) -> tuple[str, ...]:
    return DEVICES if gpu else (CPU,)
