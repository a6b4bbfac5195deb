"""Random operators that give the same numbers in every build.

Releases and BLAS libraries make masks, integers and permutations of one seed in different ways.
They all agree on a float64 `uniform_`, so these kernels are built on that. Only the CPU's kernels
are replaced, and all other operators keep their speed.
"""

from __future__ import annotations

import math
import warnings
from typing import Any

import torch

_EXACT = 1 << 53  # A float64 holds every integer below this.
_libraries: list[Any] = []  # A kernel stays registered for as long as its library lives.


class _Kernels:
    def __init__(self, skipped: int) -> None:
        self._skipped = skipped

    def uniform(self, shape: Any, generator: Any, device: Any = "cpu") -> Any:
        values = torch.empty(self._skipped + math.prod(shape), dtype=torch.float64, device=device)
        return values.uniform_(generator=generator)[self._skipped :].view(shape)

    def bernoulli_(self, tensor: Any, p: Any = 0.5, *, generator: Any = None) -> Any:
        return tensor.copy_(self.uniform(tensor.shape, generator) < p)

    def exponential_(self, tensor: Any, lambd: float = 1, *, generator: Any = None) -> Any:
        return tensor.copy_(self.uniform(tensor.shape, generator).neg_().log1p_().div_(-lambd))

    def random_from(self, tensor: Any, low: int, high: Any, *, generator: Any = None) -> Any:
        span = min((_end_of_range(tensor.dtype) if high is None else high) - low, _EXACT)
        return tensor.copy_(self.uniform(tensor.shape, generator).mul_(span).long().add_(low))

    def random_to(self, tensor: Any, high: int, *, generator: Any = None) -> Any:
        return self.random_from(tensor, 0, high, generator=generator)

    def random_(self, tensor: Any, *, generator: Any = None) -> Any:
        return self.random_from(tensor, 0, None, generator=generator)

    def randperm(self, count: int, *, generator: Any, out: Any) -> Any:
        return out.resize_(count).copy_(self.uniform((count,), generator).argsort())

    def multinomial(
        self, weights: Any, count: int, replacement: bool = False, *, generator: Any = None
    ) -> Any:
        if not replacement:  # Each category waits for an exponential time, and the first ones win.
            waits = self.exponential_(torch.empty_like(weights).double(), generator=generator)
            return (weights / waits).topk(count).indices
        ends = weights.double().cumsum(-1)
        points = self.uniform((*weights.shape[:-1], count), generator) * ends[..., -1:]
        return torch.searchsorted(ends, points, right=True).clamp_(max=weights.shape[-1] - 1)

    def trunc_normal_(
        self, tensor: Any, mean: float, std: float, a: float, b: float, generator: Any = None
    ) -> Any:
        if tensor.device.type == "meta":
            return tensor
        low, high = (math.erf((end - mean) / std / math.sqrt(2)) for end in (a, b))
        shares = self.uniform(tensor.shape, generator, tensor.device).mul_(high - low).add_(low)
        with torch.no_grad():
            return tensor.copy_(shares.erfinv_().mul_(std * math.sqrt(2)).add_(mean).clamp_(a, b))


def replace_kernels(skipped: int) -> None:
    """Each operator first skips that many numbers, which varies even a generator of its own."""
    kernels, library = _Kernels(skipped), torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    by_operator = {
        "bernoulli_.float": kernels.bernoulli_,
        "bernoulli_.Tensor": kernels.bernoulli_,
        "exponential_": kernels.exponential_,
        "random_": kernels.random_,
        "random_.from": kernels.random_from,
        "random_.to": kernels.random_to,
        "randperm.generator_out": kernels.randperm,
        "multinomial": kernels.multinomial,
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns that a kernel is overridden.
        for operator, kernel in by_operator.items():
            library.impl(operator, kernel, "CPU")
    vars(torch.nn.init)["_no_grad_trunc_normal_"] = kernels.trunc_normal_


def _end_of_range(dtype: Any) -> int:
    """Return the first integer that `random_` never gives for this dtype."""
    if dtype == torch.bool:
        return 2
    if dtype.is_floating_point:
        return round(2 / float(torch.finfo(dtype).eps)) + 1
    return int(torch.iinfo(dtype).max) + 1
