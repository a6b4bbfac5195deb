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
    # These bytes hold the seed and the offset.
    offsets = b"".join(raw_bytes(state[-16:]) for state in on_gpu)
    return hashlib.sha1(positions.position().encode() + offsets).hexdigest()


def watching_tf32(device: Device, is_wanted: bool, operators: list[str]) -> Any:
    """Return a context that adds to `operators` the first one that may compute in TF32."""
    if not is_wanted:
        return nullcontext()
    from torch.utils._python_dispatch import TorchDispatchMode

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if not operators and device.uses_tf32(op.__name__, args):
                operators.append(op.__name__)
            return op(*args, **(kwargs or {}))

    return Watcher()
