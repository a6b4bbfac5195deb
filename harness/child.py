"""One case in a process of its own, answering the supervisor's requests."""

from __future__ import annotations

import os
import re
import sys
import traceback
from pathlib import Path
from typing import Callable

from . import cores, libtorch, profiling
from .case import Case
from .fingerprint import fingerprint
from .outputs import first_outputs
from .pipe import Message, Misuse, Pipe, Skipped, failed
from .timing import turn

_HARNESS = str(Path(__file__).parent)
# torch.optim imports this, which takes as long as torch itself and is safe to fork after.
_SHAREABLE = ("torch._dynamo",)
_UNSUPPORTED = re.compile(
    r"not implemented for '|(Dynamo|torch\.compile) is not supported|not yet supported for torch"
    r"|No working C\+\+ compiler|InvalidCxxCompiler|Cannot find a working triton"
    r"|could not create a primitive descriptor"
)
_ON_A_CASE: dict[str, Callable[[Case, Message], Message]] = {
    "turn": turn,
    "outputs": lambda case, _: first_outputs(case),
    "operators": profiling.operators,
    "state": profiling.state,
}


def serve(pipe: Pipe) -> None:
    case, request = None, pipe.receive()
    while True:
        try:
            if request["op"] == "fingerprint":
                result = fingerprint(request)
            elif request["op"] == "open":
                if request["frontend"] == "cpp":
                    libtorch.become(request, pipe)
                case = Case(request)
                result = {**case.work, "shareable": [m for m in _SHAREABLE if m in sys.modules]}
            else:
                assert case
                result = _ON_A_CASE[request["op"]](case, request)
            reply = {"ok": result}
        except BaseException as error:
            reply = _failure(error)
        for stream in (sys.__stdout__, sys.__stderr__):
            if stream and not stream.closed:
                stream.flush()
        try:
            with cores.parked():
                pipe.send(reply)
                request = pipe.receive()
        except EOFError:
            return


def _failure(error: BaseException) -> Message:
    text = str(error).strip()
    first_line = text.splitlines()[0] if text else ""
    if isinstance(error, (Skipped, NotImplementedError)) or _UNSUPPORTED.search(text):
        return failed("skipped", first_line or "not implemented")
    if isinstance(error, Misuse):
        return failed("error", first_line, text[len(first_line) :].strip())
    reason = f"{type(error).__name__}: {first_line}"
    if isinstance(error, SystemExit):
        reason = f"the workload called sys.exit({error.code!r})"
    if isinstance(error, FileNotFoundError):
        reason += ' (a worker sees only the workload\'s code and its "files")'
    return failed("error", reason, _their_traceback(error))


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
