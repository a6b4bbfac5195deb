"""The tensors and modules that a step can reach, under the names that the workload gave them."""

from __future__ import annotations

import functools
import itertools
import types
from collections import deque
from typing import Any, Iterator

import torch

from ..cases.case import Roots

_DEPTH = 6
_MOST_ITEMS = 1000  # Only this many items of one list or dict are followed.


class ReachableTensors:
    def __init__(self) -> None:
        self.tensors: dict[str, Any] = {}
        self.modules: dict[str, Any] = {}
        self._seen: dict[int, Any] = {}  # This keeps each value alive, so that no id is used twice.

    def add(self, roots: Roots) -> dict[str, Any]:
        """Collect what these roots reach, and return the tensors that are new."""
        earlier = len(self.tensors)
        queue: deque[tuple[str, Any, int]] = deque((name, value, 0) for name, value in roots)
        while queue:  # The search is breadth first, to find the shortest names.
            name, value, depth = queue.popleft()
            if id(value) in self._seen or depth > _DEPTH:
                continue
            self._seen[id(value)] = value
            if torch.is_tensor(value):
                if value.device.type != "meta" and not torch.nn.parameter.is_lazy(value):
                    _add(self.tensors, name, value)
                continue
            if isinstance(value, torch.nn.Module):
                for inner, module in value.named_modules():
                    _add(self.modules, _joined(name, inner), module)
            queue.extend((*part, depth + 1) for part in _parts(name, value))
        return dict(itertools.islice(self.tensors.items(), earlier, None))

    def saved_buffers(self) -> dict[str, Any]:
        """Return the buffers that a checkpoint would hold.

        The others are a library's own bookkeeping.
        """
        ids = {
            id(buffer)
            for module in self.modules.values()
            for name, buffer in module.named_buffers(recurse=False)
            if name not in getattr(module, "_non_persistent_buffers_set", ())
        }
        return {name: tensor for name, tensor in self.tensors.items() if id(tensor) in ids}


def _add(by_name: dict[str, Any], name: str, value: Any) -> None:
    while name in by_name:  # Two functions may each have an `x`.
        name += "'"
    by_name[name] = value


def _joined(outer: str, inner: str) -> str:
    """Join two names, without torch.compile's wrapper, which the other build may not have."""
    parts = f"{outer}.{inner}".split(".")
    return ".".join(part for part in parts if part not in ("", "_orig_mod"))


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.nn.Module):
        for inner, tensor in (*value.named_parameters(), *value.named_buffers()):
            yield _joined(name, inner), tensor
    elif isinstance(value, types.FunctionType):
        yield from variables_of(value).items()
        yield from (("default", default) for default in value.__defaults__ or ())
    elif isinstance(value, (types.MethodType, types.BuiltinMethodType)):
        yield name or "self", value.__self__
    elif isinstance(value, functools.partial):
        yield name, value.func
        yield from ((f"args[{index}]", item) for index, item in enumerate(value.args))
        yield from value.keywords.items()
    elif isinstance(value, (list, tuple, dict)):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for index, (key, item) in enumerate(itertools.islice(items, _MOST_ITEMS)):
            yield f"{name}[{key if isinstance(key, str) else index!r}]", item
    elif not isinstance(value, (types.ModuleType, type)):
        for key, item in list(getattr(value, "__dict__", {}).items()):
            yield _joined(name, str(key)), item


def variables_of(function: Any) -> dict[str, Any]:
    """Return the variables that a function uses from outside itself, by name."""
    code, from_closure = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        try:
            from_closure[name] = cell.cell_contents
        except ValueError:  # The variable is not assigned yet.
            continue
    names = [name for name in code.co_names if name in function.__globals__]
    return {**from_closure, **{name: function.__globals__[name] for name in names}}
