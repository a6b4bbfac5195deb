"""Which random numbers a step draws, to tell another stream from another result."""

from __future__ import annotations

import hashlib
from contextlib import nullcontext
from typing import Any

import torch

from ..cases.devices import Device
from ..protocol import Draws
from ..results.arrays import raw_bytes, sample
from ..results.values import is_tensor
from .graphs import is_capturing

_MOST_DRAWS = 2000  # a large model draws each of its weights


class Stream:
    """torch's default generators."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._before = self.position()

    def position_if_moved(self) -> str | None:
        position = self.position()
        return position if position != self._before else None

    def position(self) -> str:
        on_cpu, *on_gpu = self._device.random_states()
        # Releases lay a state out differently, but the next number that it gives is the same.
        copy = torch.Generator().set_state(on_cpu)
        parts = [torch.randint(1 << 30, (2,), generator=copy, device="cpu")]
        parts += [state[-16:] for state in on_gpu]  # the seed and the offset
        return hashlib.sha1(b"".join(map(raw_bytes, parts))).hexdigest()


def watched(device: Device, how: Draws, drawn: list[tuple[float, ...]], tf32: list[str]) -> Any:
    """A context in which a sample of each random operator's result is added to `drawn`.

    One that is "redrawn" runs twice, and so gives other numbers, whatever its generator.
    The first operator that may compute in TF32 is added to `tf32`.
    """
    if how == "unwatched":
        return nullcontext()
    from torch.utils._python_dispatch import TorchDispatchMode

    def states(generators: list[Any]) -> list[bytes]:
        found = [*device.random_states(), *(generator.get_state() for generator in generators)]
        return list(map(raw_bytes, found))

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            if not tf32 and device.uses_tf32(op.__name__, args):
                tf32.append(op.__name__)
            is_random = torch.Tag.nondeterministic_seeded in op.tags
            if is_random and how == "redrawn":
                op(*args, **kwargs)
            if not is_random or len(drawn) >= _MOST_DRAWS or is_capturing():
                return op(*args, **kwargs)
            own = [each for each in (*args, *kwargs.values()) if hasattr(each, "get_state")]
            before = states(own)
            result = op(*args, **kwargs)
            if states(own) != before:  # attention has that tag even with no dropout
                first = result if is_tensor(result) else result[0]
                drawn.append(sample(first))
            return result

    return Watcher()
