"""Hands a case over to the C++ program, which then speaks the protocol in this child's place."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

from ..probe import machine
from ..process.pipe import Pipe
from ..protocol import Open, Opened, encode_reply, skipped
from ..results.arrays import raw_bytes
from . import settings
from .devices import DEVICES
from .loading import load

_UNDERSTOOD = ("device", "threads", "cudnn")


def become(request: Open, pipe: Pipe) -> None:
    options, params = request.options, request.params
    is_built_in = request.module and not request.snapshot
    net = getattr(load(request), "NET", None) if is_built_in else None
    if net is None:
        raise skipped("only ae1d, discriminator and ae2d are written in C++")
    for option in options:
        if option not in _UNDERSTOOD:
            raise skipped(f"the C++ nets do not take {option}")
    DEVICES[options["device"]]().require()
    settings.apply(options)
    model, x = net.initial(**params)
    with tempfile.TemporaryFile() as data:
        for tensor in (*model.parameters(), x):
            data.write(raw_bytes(tensor.detach()))
        data.seek(0)
        descriptors = (pipe.reading, pipe.writing, data.fileno())
        for descriptor in descriptors:
            os.set_inheritable(descriptor, True)
        if machine.AFFINITY:
            os.sched_setaffinity(0, machine.AFFINITY)
        program = str(Path(sys.prefix, "bin", "nets"))
        arguments = [
            *(request.module, params["phase"], len(x), params.get("size", 0)),
            *(options["device"], settings.thread_count(options) or 0, options.get("cudnn", "")),
            *descriptors,
            encode_reply(Opened(net.work(params["phase"]))).decode(),
        ]
        os.execv(program, [program, *map(str, arguments)])
