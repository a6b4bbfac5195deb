"""Run by a real torch. Fails if one of its private names that the harness reads is gone."""

import sys

import torch
from torch._inductor import codecache
from torch.utils._python_dispatch import TorchDispatchMode

from harness import protocol
from harness.cases import compiling

assert TorchDispatchMode and torch.cuda._sleep and torch._C.Future and torch.ones(1)._version == 0
assert not torch.version.cuda or torch._C._cuda_hasPrimaryContext
assert all(hasattr(torch.cuda.CUDAGraph, x) for x in ("capture_begin", "capture_end", "replay"))
assert codecache._HEADER_DIR and codecache._HEADER_LOCK_DIR

cache = compiling.Cache(protocol.Open(None, None, ".", None, {}, {}, [], False, "python", False))


class Model(torch.nn.Module):
    def forward(self, x):
        x = x + 1
        torch._dynamo.graph_break()
        return x * 2


model = torch.compile(Model(), backend="eager", dynamic=False)
assert type(model._orig_mod) is Model
model(torch.ones(2))
model(torch.ones(3))
found = cache.compiling()
assert found.seconds > 0 and found.graph_breaks and found.recompiles, found
assert "torch._dynamo" in sys.modules
