"""A batch of a data loader that reads and decodes small files, as an image folder's does."""

import itertools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch


class Images(torch.utils.data.Dataset):
    def __init__(self, folder: str) -> None:
        self._paths = sorted(Path(folder).iterdir())

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Any:
        pixels = bytearray(zlib.decompress(self._paths[index].read_bytes()))
        return torch.frombuffer(pixels, dtype=torch.uint8).view(3, 64, 64).float() / 255


def setup(device: str, folder: str) -> Callable[[], Any]:
    epoch = torch.utils.data.DataLoader(Images(folder), batch_size=32, shuffle=True)
    batches = (batch for _ in itertools.count() for batch in epoch)
    return lambda: next(batches)
