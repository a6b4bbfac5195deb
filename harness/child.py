"""One case in a process of its own, answering the supervisor's requests."""

from __future__ import annotations

import functools
import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any, Callable

from . import cores, libtorch, memory, profiling, protocol
from .case import Case
from .fingerprint import fingerprint
from .outputs import Check
from .pipe import Pipe
from .protocol import Failure
from .timing import read_gpu, turn

Answer = Callable[[protocol.Request[Any]], object]

_HARNESS = str(Path(__file__).parent)
# torch.optim imports this, which takes as long as torch itself and is safe to fork after.
_SHAREABLE = ("torch._dynamo",)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_CAUSE = re.compile(r"(\w+ )?\w*[Ee]rror: ")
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
    answer: Answer | None = None
    line = pipe.receive()
    while True:
        request, _ = protocol.decode_request(line)
        reply: object
        try:
            if isinstance(request, protocol.Probe):
                reply = fingerprint(request)
            elif isinstance(request, protocol.Open):
                case, answer = _open(request, pipe)
                shareable = tuple(module for module in _SHAREABLE if module in sys.modules)
                reply = protocol.Opened(case.work, shareable)
            else:
                assert answer
                reply = answer(request)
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


def _open(request: protocol.Open, pipe: Pipe) -> tuple[Case, Answer]:
    if request.frontend == "cpp":
        libtorch.become(request, pipe)
    if request.recording:
        from .replay import Replayer  # it needs more of torch than a timed case may assume

        replayer = Replayer(request)
        return replayer.case, replayer.answer
    case = Case(request)
    return case, Check(case).answer if request.checking else functools.partial(_answer, case)


def _answer(case: Case, request: protocol.Request[Any]) -> object:
    if isinstance(request, protocol.Turn):
        return turn(case, request)
    if isinstance(request, protocol.KeepFreedMemory):
        memory.keep_freed()
        return protocol.Done()
    if isinstance(request, protocol.ReadGpu):
        return read_gpu(case, request)
    if isinstance(request, protocol.ProfileTurn):
        return profiling.profile_turn(case, request)
    assert isinstance(request, protocol.ReadConditions)
    return profiling.conditions(case, request)


def _failure(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    text = _COLOUR.sub("", str(error)).strip()
    first_line = _gist(text)
    if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(text):
        return Failure("skipped", first_line or "not implemented")
    reason = f"{type(error).__name__}: {first_line}"
    if isinstance(error, SystemExit):
        reason = f"the workload called sys.exit({error.code!r})"
    if isinstance(error, FileNotFoundError):
        reason += ' (a worker sees only the workload\'s code and its "files")'
    is_out_of_memory = bool(_OUT_OF_GPU_MEMORY.search(text))
    return Failure("error", reason, _their_traceback(error), out_of_gpu_memory=is_out_of_memory)


def _gist(text: str) -> str:
    """The first line, and the one that names the cause where advice comes between them."""
    first, *rest = [line.strip() for line in text.splitlines()] or [""]
    causes = [line for line in rest if _CAUSE.match(line)]
    if not causes:
        return first
    return f"{first.split('. ')[0].rstrip('.:')}: {causes[0].split('. ')[0]}"


def _their_traceback(error: BaseException) -> str:
    """Without our frames, and with their files named as they know them."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<frozen") and str(Path(frame.filename).parent) != _HARNESS
    ]
    frames = frames or traceback.extract_tb(error.__traceback__)  # then the fault is ours
    lines = traceback.format_list(frames) + traceback.format_exception_only(type(error), error)
    text = "Traceback (most recent call last):\n" + _COLOUR.sub("", "".join(lines))
    text = re.sub(re.escape(str(Path(_HARNESS).parent) + os.sep) + r"(workloads/\w+/)?", "", text)
    return re.sub(r'File "[^"]*/site-packages/', 'File "', text)
