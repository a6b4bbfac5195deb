"""An exception in a workload, as a failure that its author can act on."""

from __future__ import annotations

import os
import re
import traceback
from pathlib import Path
from typing import Iterator

from .protocol import WITHHELD, Failure

_HARNESS = str(Path(__file__).parent)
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
_NO_NETWORK = re.compile(
    r"gaierror|name resolution|Name or service not known|Network is unreachable|Could not resolve"
    r"|OfflineMode|offline mode|outgoing traffic has been disabled|couldn't connect to|URLError"
)
_NO_FILE = re.compile(r"FileNotFoundError|No such file|does not exist|Dataset not found")


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    text = as_they_know_it(_COLOUR.sub("", str(error)).strip())
    first_line = _gist(text)
    if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(text):
        return Failure("skipped", first_line or "not implemented")
    reason = f"{type(error).__name__}: {first_line}"
    if isinstance(error, SystemExit):
        reason = f"the workload called sys.exit({error.code!r})"
    reason = reason[:300] + hint("\n".join(map(_described, _chain(error))))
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
    return as_they_know_it(text)


def as_they_know_it(text: str) -> str:
    """Without the folders in which we have put their files and packages."""
    bundle = re.escape(str(Path(_HARNESS).parent) + os.sep)
    text = re.sub(bundle + r"(workloads/\w+/(_/[^/]+/)?)?", "", text)
    return re.sub(r'File "[^"]*/site-packages/', 'File "', text)


def hint(text: str) -> str:
    """For an error that may be for want of something that we took away."""
    withheld = os.environ.get(WITHHELD, "").split()
    if "network" in withheld and _NO_NETWORK.search(text):
        return ' (we took the network away; "network: true" on the workload gives it back)'
    if "files" in withheld and "Read-only file system" in text:
        return " (mounts are read-only; write under the workload's own folder)"
    if not _NO_FILE.search(text):
        return ""
    fix = '--mount PATH, or "mounts" in the matrix file, gives'
    if "files" in withheld:
        return f" (we took away all files but a copy of the project's; {fix} others back)"
    if re.search(r"""['"]/""", text):  # an absolute path, which is as it would be without us
        return ""
    return f" (we run it in a copy of the project's folder; {fix} what is outside or left out)"


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _described(error: BaseException) -> str:
    return as_they_know_it(f"{type(error).__name__}: {error}")
