"""One case in a process of its own, answering the supervisor's requests."""

from __future__ import annotations

import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any

from . import cores, libtorch, memory, profiling, protocol
from .case import Case
from .fingerprint import fingerprint
from .outputs import first_outputs
from .pipe import Pipe
from .protocol import Failure
from .timing import read_gpu, turn

_HARNESS = str(Path(__file__).parent)
# torch.optim imports this, which takes as long as torch itself and is safe to fork after.
_SHAREABLE = ("torch._dynamo",)
_UNSUPPORTED = re.compile(
    r"not implemented for '|(Dynamo|torch\.compile) is not supported|not yet supported for torch"
    r"|No working C\+\+ compiler|InvalidCxxCompiler|Cannot find a working triton"
    r"|Failed to find C compiler|too old to be supported by the triton"
    r"|could not create a primitive descriptor"
)
# torch has a class for only the first of these; the rest are CUDA's libraries' own words.
_OUT_OF_GPU_MEMORY = re.compile(
    r"CUDA out of memory|CUDA error: out of memory|_STATUS_(ALLOC_FAILED|NOT_INITIALIZED)"
    r"|CUDNN_STATUS_INTERNAL_ERROR|unable to find an engine|Unable to find a valid cuDNN algorithm"
)


def serve(pipe: Pipe) -> None:
    """The first request opens a case, or asks for the fingerprint. Later ones use that case."""
    case, line = None, pipe.receive()
    while True:
        request, _ = protocol.decode_request(line)
        reply: object
        try:
            if isinstance(request, protocol.Probe):
                reply = fingerprint(request)
            elif isinstance(request, protocol.Open):
                if request.frontend == "cpp":
                    libtorch.become(request, pipe)
                case = Case(request)
                shareable = tuple(module for module in _SHAREABLE if module in sys.modules)
                reply = protocol.Opened(case.work, shareable)
            else:
                assert case
                reply = _answer(case, request)
        except BaseException as error:
            reply = _failure(error)
        for stream in (sys.__stdout__, sys.__stderr__):
            if stream and not stream.closed:
                stream.flush()
        try:
            with cores.parked():
                pipe.send(protocol.encode_reply(reply))
                line = pipe.receive()
        except EOFError:
            return


def _answer(case: Case, request: protocol.Request[Any]) -> object:
    if isinstance(request, protocol.Turn):
        return turn(case, request)
    if isinstance(request, protocol.KeepFreedMemory):
        memory.keep_freed()
        return protocol.Done()
    if isinstance(request, protocol.ReadGpu):
        return read_gpu(case, request)
    if isinstance(request, protocol.ReadOutputs):
        return first_outputs(case)
    if isinstance(request, protocol.ProfileTurn):
        return profiling.profile_turn(case, request)
    assert isinstance(request, protocol.ReadConditions)
    return profiling.conditions(case, request)


def _failure(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    text = str(error).strip()
    first_line = text.splitlines()[0] if text else ""
    if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(text):
        return Failure("skipped", first_line or "not implemented")
    reason = f"{type(error).__name__}: {first_line}"
    if isinstance(error, SystemExit):
        reason = f"the workload called sys.exit({error.code!r})"
    if isinstance(error, FileNotFoundError):
        reason += ' (a worker sees only the workload\'s code and its "files")'
    is_out_of_memory = bool(_OUT_OF_GPU_MEMORY.search(text))
    return Failure("error", reason, _their_traceback(error), out_of_gpu_memory=is_out_of_memory)


def _their_traceback(error: BaseException) -> str:
    """Without our frames, and with their files named as they know them."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<frozen") and str(Path(frame.filename).parent) != _HARNESS
    ]
    frames = frames or traceback.extract_tb(error.__traceback__)  # then the fault is ours
    lines = traceback.format_list(frames) + traceback.format_exception_only(type(error), error)
    text = "Traceback (most recent call last):\n" + "".join(lines)
    text = re.sub(re.escape(str(Path(_HARNESS).parent) + os.sep) + r"(workloads/\w+/)?", "", text)
    return re.sub(r'File "[^"]*/site-packages/', 'File "', text)
