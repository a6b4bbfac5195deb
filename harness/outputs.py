"""The first step's outputs and gradients, as raw bytes that the host compares."""

from __future__ import annotations

import base64
import ctypes
import functools
import random
import sys
import types
import zlib
from dataclasses import replace
from typing import Any, Iterator

import torch

from .case import Case
from .devices import Device
from .protocol import PackedOutputs, PackedTensor

OUTPUT_VALUES = 1 << 20  # larger outputs are sampled at even strides
GRADIENT_VALUES = 4096  # per parameter
_MOST_TENSORS = 256


def first_outputs(case: Case) -> PackedOutputs:
    if not hasattr(torch, "Tensor"):
        return PackedOutputs(tensors=(), inputs=None, random=False)
    if case.reset:
        case.reset()
    held = held_tensors(case)
    # Built-in workloads make their inputs alike in every build, whatever layout they are kept in.
    inputs = None if case.is_built_in else _checksum(held)
    before = _random_state(case.device)
    result = case.step()
    is_random = before != _random_state(case.device)
    if case.outputs:
        result = case.outputs()

    found = list(_named(result, "output"))[:_MOST_TENSORS]
    tensors = [_packed(name, tensor, OUTPUT_VALUES // len(found)) for name, tensor in found]
    gradients = [t.grad for t in held if isinstance(t, torch.nn.Parameter) and t.grad is not None]
    # Intel's extension keeps gradients in a blocked layout, which lines up with no other build's.
    if gradients and not case.work["optimised"]:
        # As one vector: the gradient of a single parameter may be nothing but rounding.
        joined = torch.cat([_sampled(g, GRADIENT_VALUES) for g in gradients])
        packed = _packed("gradients", joined, len(joined))
        tensors.append(replace(packed, dtype=_dtype(gradients[0])))
    return PackedOutputs(tuple(tensors), inputs, random=is_random, tf32=case.device.may_use_tf32())


def held_tensors(case: Case) -> list[Any]:
    return list(_held(case.models if case.is_built_in else case.raw_step, set(), 0))


def _named(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if torch.is_tensor(value):
        yield name, value
    elif isinstance(value, (int, float)):
        # A float is most often `loss.item()`, which has float32's precision.
        yield name, torch.tensor(value, dtype=torch.float32 if isinstance(value, float) else None)
    elif type(value).__name__ == "ndarray" and value.dtype.kind in "fiub":
        yield name, torch.tensor(value)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _named(item, f"{name}[{key!r}]")
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value[:_MOST_TENSORS]):
            yield from _named(item, f"{name}[{index}]")


def _plain(tensor: Any) -> Any:
    tensor = tensor.detach()
    if tensor.is_quantized:
        return tensor.dequantize()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _sampled(tensor: Any, most: int) -> Any:
    flat = _plain(tensor).reshape(-1)
    return flat[:: max(1, -(-len(flat) // most))].cpu().double()


def raw_bytes(tensor: Any) -> bytes:
    tensor = tensor.contiguous()
    return ctypes.string_at(tensor.data_ptr(), tensor.numel() * tensor.element_size())


def _dtype(tensor: Any) -> str:
    return str(_plain(tensor).dtype).rpartition(".")[2]


def _packed(name: str, tensor: Any, most: int) -> PackedTensor:
    return PackedTensor(
        name=name,
        dtype=_dtype(tensor),
        shape=tuple(tensor.shape),
        has_nan=bool(_plain(tensor).isnan().any()),
        float64=base64.b64encode(raw_bytes(_sampled(tensor, most))).decode(),
    )


def _checksum(tensors: list[Any]) -> int:
    total = 0
    for tensor in tensors:
        total = zlib.crc32(raw_bytes(_sampled(tensor, 1 << 16)), total)
    return total


def _random_state(device: Device) -> list[Any]:
    states = [random.getstate(), *map(raw_bytes, device.random_states())]
    if "numpy.random" in sys.modules:
        states.append(repr(sys.modules["numpy.random"].get_state()))
    return states


def _held(value: Any, seen: set[int], depth: int) -> Iterator[Any]:
    """The tensors that a step can reach: its weights and inputs."""
    if id(value) in seen or depth > 6:
        return
    seen.add(id(value))
    if torch.is_tensor(value):
        if value.device.type != "meta":
            yield value
        return
    for part in _parts(value):
        yield from _held(part, seen, depth + 1)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, torch.nn.Module):
        return [*value.parameters(), *value.buffers()]
    if isinstance(value, types.FunctionType):
        cells = [cell for cell in value.__closure__ or () if "empty" not in repr(cell)]
        names = [name for name in value.__code__.co_names if name in value.__globals__]
        contents = [cell.cell_contents for cell in cells]
        return [*contents, *(value.__defaults__ or ()), *(value.__globals__[n] for n in names)]
    if isinstance(value, (types.MethodType, types.BuiltinMethodType)):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, (list, tuple, dict)):
        return list(value.values() if isinstance(value, dict) else value)[:1000]
    if isinstance(value, (types.ModuleType, type)):
        return []
    return list(getattr(value, "__dict__", {}).values())
