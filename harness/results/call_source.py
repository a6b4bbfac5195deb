"""A recorded call as Python source, for a script that needs nothing but torch."""

from __future__ import annotations

import inspect
import itertools
import math
import textwrap
from typing import Any, Iterator

import torch

from .held import variables_of
from .recording import Call, Saved

_LITERALS = (type(None), type(...), bool, int, float, complex, str, bytes)
_SPELLED_BY_REPR = (*_LITERALS, torch.dtype, torch.layout, torch.memory_format, torch.Size)


class _NoSourceError(Exception):
    pass


def source_of(call: Call) -> tuple[str, str]:
    """Return the call as source, with x[0], x[1]… for its tensors, and the definitions it needs.

    Both are empty if the source is unknown.
    """
    numbers = itertools.count()
    args, kwargs = call.arguments
    try:
        spelled = [_spelled(value, numbers) for value in args]
        spelled += [f"{key}={_spelled(value, numbers)}" for key, value in kwargs.items()]
        owner = getattr(call.function, "__self__", None)
        is_custom = isinstance(owner, type) and issubclass(owner, torch.autograd.Function)
        definitions = _definitions(call.name.partition(".")[0], owner, set()) if is_custom else ()
        return f"{call.name}({', '.join(spelled)})", "\n".join(definitions)
    except (_NoSourceError, OSError, TypeError):  # inspect raises the last two.
        return "", ""


def _spelled(value: Any, numbers: Iterator[int]) -> str:
    if isinstance(value, Saved):
        return f"x[{next(numbers)}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, _SPELLED_BY_REPR):
        return repr(value)
    if isinstance(value, (list, tuple)):
        items = [_spelled(item, numbers) for item in value]
        if isinstance(value, list):
            return f"[{', '.join(items)}]"
        return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
    if isinstance(value, slice):
        return f"slice{_spelled((value.start, value.stop, value.step), iter(()))}"
    if isinstance(value, torch.device):
        return f'torch.device("{value}")'
    if isinstance(value, torch.Generator):
        return f'torch.Generator("{value.device}").manual_seed({value.initial_seed()})'
    raise _NoSourceError


def _definitions(name: str, value: Any, done: set[str]) -> Iterator[str]:
    """Yield the source of a user's class or function, after that of the variables that it uses."""
    if name in done:
        return
    done.add(name)
    if inspect.ismodule(value):
        yield f"import {value.__name__}" + ("" if value.__name__ == name else f" as {name}")
    elif not (inspect.isclass(value) or inspect.isroutine(value)):
        yield f"{name} = {_spelled(value, iter(()))}"
    elif inspect.isbuiltin(value) or value.__module__.partition(".")[0] == "torch":
        yield f"from {value.__module__} import {value.__name__} as {name}"
    else:
        is_class = inspect.isclass(value)
        for base in getattr(value, "__bases__", ()):
            yield from _definitions(base.__name__, base, done) if base is not object else ()
        members = [getattr(value, key) for key in vars(value)] if is_class else [value]
        for member in filter(inspect.isfunction, members):
            for used, content in variables_of(inspect.unwrap(member)).items():
                yield from _definitions(used, content, done)
        yield "\n" + textwrap.dedent(inspect.getsource(value))
