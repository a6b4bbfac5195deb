"""The parts of torch that the harness touches in every launch, none of which does anything.

Tests of installing, isolating and reporting use this, since it takes no time to import. Whatever
depends on the harness's hooks is tested on real torch.
"""

import sys
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace


def _nothing(*_arguments, **_keys):
    return None


class Tensor:
    """It has no values."""

    numel = element_size = staticmethod(int)

    def contiguous(self):
        return self

    def data_ptr(self):
        return id(self)

    def tolist(self):
        return []

    def __matmul__(self, other):
        return self


class Generator:
    def set_state(self, _state):
        return self


class _Module:
    training = False
    __call__ = _nothing

    def __init__(self, *_parts):
        pass

    def eval(self):
        return self


def is_tensor(value):
    return isinstance(value, Tensor)


def ones(*_shape, **_keys):
    return Tensor()


rand = randint = ones
float64 = None
manual_seed = get_rng_state = _nothing
initial_seed = int
no_grad = nullcontext
random = SimpleNamespace()
cuda = SimpleNamespace(is_available=bool, is_initialized=bool)
backends = SimpleNamespace(cudnn=SimpleNamespace(version=_nothing))
autograd = SimpleNamespace(backward=_nothing)
amp = SimpleNamespace(GradScaler=type("GradScaler", (), {"scale": _nothing}))
optim = SimpleNamespace(Optimizer=type("Optimizer", (), {}))
utils = SimpleNamespace(data=SimpleNamespace(DataLoader=type("DataLoader", (list,), {})))
nn = SimpleNamespace(Module=_Module, Sequential=_Module, Conv2d=_Module, Parameter=Tensor)
nn.functional = SimpleNamespace()
for _name in ("torch.multiprocessing", "torch.multiprocessing.spawn"):
    sys.modules[_name] = ModuleType(_name)
    sys.modules[_name].start_processes = _nothing
