"""Makes every DataLoader end after a few batches, so that a script soon reaches its end."""

from __future__ import annotations

import weakref
from collections import Counter
from typing import Any, Callable, Iterator

import torch

from ..protocol import Shortening, skipped

# Libraries fetch one batch ahead, and a pass must still be open when the first batch is trained.
_BATCHES = 3
_WHOLE_PASSES = 2
_SMALL_BATCH = 8
_MOST_EMPTY_PASSES = 100_000


def watch_loaders(on_pass: Callable[[], None]) -> None:
    """Call `on_pass` as each pass over a DataLoader starts.

    This shows whether a script has anything to shorten.
    """
    kind = torch.utils.data.DataLoader
    usual_iter = kind.__iter__

    def start_pass(loader: Any) -> Any:
        on_pass()
        return usual_iter(loader)

    kind.__iter__ = start_pass


def shorten_loaders(shortening: Shortening, backward_passes: Callable[[], int]) -> None:
    kind = torch.utils.data.DataLoader
    usual_iter, usual_len = kind.__iter__, kind.__len__
    # Passes are counted by dataset, since a script may make a new loader for each epoch.
    passes: Counter[int] = Counter()
    training: set[int] = set()

    class Pass:
        def __init__(self, loader: Any) -> None:
            self._key = key = id(loader.dataset)
            if key not in passes and hasattr(loader.dataset, "__weakref__"):
                weakref.finalize(loader.dataset, forget, key)
            passes[key] += 1
            self._left = _BATCHES
            if passes[key] > _WHOLE_PASSES:
                is_training = key in training and torch.is_grad_enabled()
                self._left = 0 if is_training and shortening == "few epochs" else 1
                if self._left and shortening == "few epochs":
                    _shrink_batches(loader)
            if not self._left and passes[key] > _MOST_EMPTY_PASSES:
                raise skipped("its loop counts its own steps")
            self._loader, self._before = loader, backward_passes()
            self._batches: Iterator[Any] = usual_iter(loader) if self._left else iter(())

        def __iter__(self) -> Pass:
            return self

        def __next__(self) -> Any:
            if backward_passes() > self._before:
                training.add(self._key)
            if not self._left:
                self._batches = iter(())  # Dropping the iterator ends its workers.
            self._left = max(self._left - 1, 0)
            return next(self._batches)

        def __len__(self) -> int:
            return len(self._loader)

        def __getattr__(self, name: str) -> Any:
            return getattr(self._batches, name)

    def forget(key: int) -> None:
        del passes[key]
        training.discard(key)

    kind.__iter__ = lambda loader: Pass(loader)
    kind.__len__ = lambda loader: min(usual_len(loader), _BATCHES)


def _shrink_batches(loader: Any) -> None:
    """Make the loader's batches small, but only if its last batch may be a small one anyway."""
    sampler = loader.batch_sampler
    if type(sampler) is torch.utils.data.BatchSampler and not sampler.drop_last:
        sampler.batch_size = min(sampler.batch_size, _SMALL_BATCH)
