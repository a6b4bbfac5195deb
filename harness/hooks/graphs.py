"""CUDA graphs. What a script does during a capture happens only when the graph is replayed.

Nothing may wait for the device during a capture either. So our watchers put their work off, and
each replay of that graph then does it.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any, Callable

# This holds the work that the open capture has put off.
_capturing: list[list[Callable[[], object]]] = []
_put_off: weakref.WeakKeyDictionary[Any, list[Callable[[], object]]] = weakref.WeakKeyDictionary()


def is_capturing() -> bool:
    return bool(_capturing)


def when_run(action: Callable[..., object], *arguments: Any) -> None:
    """Call the action now, or after each replay if a graph is being captured."""
    if _capturing:
        _capturing[-1].append(functools.partial(action, *arguments))
    else:
        action(*arguments)


def watch(is_scripts_own: Callable[[], bool]) -> None:
    """Watch the capture of CUDA graphs, and at each replay do the work that was put off.

    A replay within a call that is watched anyway, such as a graphed module's, adds nothing.
    """
    import torch

    kind = torch.cuda.CUDAGraph
    begin, end, replay = kind.capture_begin, kind.capture_end, kind.replay

    def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> None:
        begin(graph, *args, **kwargs)
        _put_off[graph] = []
        _capturing.append(_put_off[graph])

    def capture_end(graph: Any) -> None:
        _capturing.clear()
        end(graph)

    def replayed(graph: Any) -> None:
        replay(graph)
        for action in _put_off.get(graph, ()) if is_scripts_own() else ():
            action()

    kind.capture_begin, kind.capture_end, kind.replay = capture_begin, capture_end, replayed
