"""Watches the function that the user has named as a script's step."""

from __future__ import annotations

import ast
import builtins
import functools
from importlib.machinery import SourceFileLoader
from typing import Any, Callable

from ..process import stopwatch
from . import threads
from .graphs import when_run

_DECORATOR = "__torchmatrix_step__"
# Each is given a call's result, and its start by the stopwatch.
listeners: list[Callable[[Any, int], object]] = []


def watch(name: str, folder: str, before_call: Callable[[], None]) -> None:
    """Decorate each `def` of that name, such as Trainer.step, as the folder's code is loaded."""

    def decorator(function: Any) -> Any:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if not listeners:
                before_call()
            started = stopwatch.now() if threads.all_may_step() else 0
            result = function(*args, **kwargs)
            if threads.may_step():
                for listener in listeners:
                    when_run(listener, result, started)
            return result

        return call

    usual = SourceFileLoader.get_code

    def get_code(loader: Any, module: str) -> Any:
        if loader.path.startswith(folder):
            tree = ast.parse(loader.get_data(loader.path), loader.path)
            if _decorate(tree, "", name):
                tree = ast.fix_missing_locations(tree)
                return compile(tree, loader.path, "exec", dont_inherit=True)
        return usual(loader, module)

    setattr(builtins, _DECORATOR, decorator)
    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def _decorate(node: ast.AST, outer: str, name: str) -> bool:
    """Return whether any function under this node has that name."""
    has_name = False
    if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        outer = f"{outer}.{node.name}"
    if isinstance(node, ast.FunctionDef) and outer.endswith(f".{name}"):
        first = [getattr(decorator, "id", "") for decorator in node.decorator_list[:1]]
        position = 1 if first in (["staticmethod"], ["classmethod"]) else 0
        node.decorator_list.insert(position, ast.Name(_DECORATOR, ast.Load()))
        has_name = True
    inner = [_decorate(child, outer, name) for child in ast.iter_child_nodes(node)]
    return has_name or any(inner)
