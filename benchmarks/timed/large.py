"""A step that fills 1 GB, a little differently on each side, and returns it all or one value."""

import os
from collections.abc import Callable
from typing import Any

import torch


def setup(device: str, whole: bool) -> Callable[[], Any]:
    y, value = torch.zeros(250_000_000), 1 + 1e-6 * (os.environ["SIDE"] == "b")
    noise = torch.rand(250_000) * value

    def step() -> Any:
        # No two pieces are alike, so each has to be fetched.
        torch.add(noise, torch.arange(1000.0)[:, None], out=y.view(1000, -1))
        return y if whole else y[:1]

    return step
