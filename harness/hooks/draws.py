"""Whether a step draws random numbers, and whether it computes in TF32."""

from __future__ import annotations

import hashlib
from contextlib import nullcontext
from typing import Any

from ..cases.devices import Device
from ..results.arrays import raw_bytes
from . import positions


def position(device: Device) -> str:
    """Return a digest of where this process's default generators stand."""
    _, *on_gpu = device.random_states()
    offsets = b"".join(raw_bytes(state[-16:]) for state in on_gpu)  # with the seed
    return hashlib.sha1(positions.position().encode() + offsets).hexdigest()


def watching_tf32(device: Device, is_wanted: bool, found: list[str]) -> Any:
    """Return a context in which the first operator that may compute in TF32 is added to `found`."""
    if not is_wanted:
        return nullcontext()
    from torch.utils._python_dispatch import TorchDispatchMode

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if not found and device.uses_tf32(op.__name__, args):
                found.append(op.__name__)
            return op(*args, **(kwargs or {}))

    return Watcher()
