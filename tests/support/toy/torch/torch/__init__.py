"""A torch that is compiled in seconds. Its one real function spins."""

from types import SimpleNamespace

from . import _C, version  # isort: skip
from ._stand_in import *  # noqa: F403
from ._stand_in import nn

__version__ = version.number
work = _C.work

if hasattr(_C, "convolve"):
    __config__ = SimpleNamespace(show=lambda: "oneDNN v2")
    nn.Sequential.__call__ = lambda *_: _C.convolve()
