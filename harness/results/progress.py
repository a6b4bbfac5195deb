"""How much of a running script is done, as far as the `for` loops that it is in can tell."""

from __future__ import annotations

import ast
import inspect
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterator

from .origins import origin_of

_HARMLESS = ("range", "len", "int", "size", "ceil")  # Only these calls are evaluated again.
_WRAPPERS = ("tqdm", "track")


def progress() -> float | None:
    """Return the share of the script's loops that is done.

    Return None if the outermost loop is a `while`, or has no count.
    """
    done, share = 0.0, 1.0
    for loop, names in _open_loops():
        try:
            index, count = _position(loop, names)
        except Exception:  # The user's expression may raise anything.
            break
        share /= count
        done += index * share
    return done or None


def _open_loops() -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield the user's running loops, outermost first, each with the variables that it sees."""
    for entry in reversed(inspect.stack(0)):
        if origin_of(entry.filename) != "user":
            continue
        with suppress(OSError, SyntaxError):
            for node in ast.walk(ast.parse(Path(entry.filename).read_bytes())):
                is_loop = isinstance(node, (ast.For, ast.While))
                if is_loop and vars(node)["lineno"] < entry.lineno <= vars(node)["end_lineno"]:
                    yield node, {**entry.frame.f_globals, **entry.frame.f_locals}


def _position(loop: Any, names: dict[str, Any]) -> tuple[int, int]:
    source, target = loop.iter, loop.target
    is_enumerated = False
    while _called(source) in (*_WRAPPERS, "enumerate"):
        is_enumerated |= _called(source) == "enumerate"
        source = source.args[0]
    if _called(source) == "trange":
        source = ast.Call(ast.Name("range", ast.Load()), source.args, [])
    if any(_called(node) not in (None, *_HARMLESS) for node in ast.walk(source)):
        raise ValueError("a call may do anything")
    items = eval(compile(ast.fix_missing_locations(ast.Expression(source)), "", "eval"), names)
    index = names[target.elts[0].id] if is_enumerated else items.index(names[target.id])
    return index, max(len(items), index + 1)


def _called(node: Any) -> str | None:
    if not isinstance(node, ast.Call):
        return None
    return str(getattr(node.func, "id", getattr(node.func, "attr", "")))
