"""An exception in a workload, as a failure that its author can act on."""

from __future__ import annotations

import os
import re
import shlex
import traceback
from pathlib import Path
from typing import Iterator

from .. import BUNDLE
from ..isolation import container
from ..isolation.protection import GIVEN, available_protection
from ..protocol import Failure, machine_fault
from ..results.origins import is_harness_code
from . import memory

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_UNSUPPORTED = re.compile(
    r"not implemented for '|(Dynamo|torch\.compile) is not supported|not yet supported for torch"
    r"|No working C\+\+ compiler|InvalidCxxCompiler|Cannot find a working triton"
    r"|Failed to find C compiler|too old to be supported by the triton"
    r"|could not create a primitive descriptor"
)
_NO_COMPILER = re.compile(r"No working C\+\+ compiler|InvalidCxxCompiler|Failed to find C compiler")
# torch.save reports a failed write in its own words, without the system's error.
_NO_ROOM = re.compile(
    r"No space left on device|Disk quota exceeded|unexpected pos \d+ vs \d+"
    r"|PytorchStreamWriter failed writing"
)
# These errors come from Landlock, from a read-only mount, and from an overlay that meets another
# group's file or another mount.
_DENIED = re.compile(
    r"(Permission denied|Read-only file system|Value too large for defined data type"
    r"|Invalid cross-device link|cannot be opened)"
)
_LAST_LINE_OF_TRACEBACK = re.compile(r'^  File ".*\n(?: .*\n)*([\w.]+)(?::|$)', re.M)
_NO_FILE = re.compile(r"FileNotFoundError|No such file|does not exist|Dataset not found")


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    text = strip_internal_paths(_COLOUR.sub("", str(error)).strip())
    if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(text):
        fix = "system_packages: [g++] gives a build one" if _NO_COMPILER.search(text) else ""
        return Failure("skipped", text or "not implemented", hint=fix)
    reason = f"{type(error).__name__}: {text}"
    if isinstance(error, SystemExit):
        reason = f"the workload called sys.exit({error.code!r})"
    chain = list(_chain(error))
    if prompts := [vars(cause)["prompt"] for cause in chain if "prompt" in vars(cause)]:
        question = f' to "{prompts[0]}"' if prompts[0] else ""
        fix = "nobody can answer during a run, so give the script a flag that skips the question"
        return Failure(
            "error", f"it waits for a typed answer{question}", _their_traceback(error), hint=fix
        )
    causes = "\n".join(map(_described, chain))
    if lacks_room(causes):
        return disk_full()
    return Failure(
        "error",
        reason,
        _their_traceback(error),
        hint=hint(causes, next(filter(None, map(_path_of, chain)), "")),
        error_type=type(error).__name__,
        causes=causes,
        peak_memory=memory.peak(),
    )


def error_type_in(printed: str) -> str:
    """Return the class of the last exception for which another process has printed a traceback."""
    names = _LAST_LINE_OF_TRACEBACK.findall(printed)
    return str(names[-1]).rpartition(".")[2] if names else ""


def lacks_room(text: str) -> bool:
    """Return whether this error's text says that a disk is full."""
    return bool(_NO_ROOM.search(text))


def disk_full() -> Failure:
    if GIVEN.is_container:
        place, fix = "Docker's disk", "make room there, as with `torchmatrix clean`"
    else:
        place = f"the disk of {BUNDLE.parent}"
        fix = "make room there, or point TORCHMATRIX_CACHE at a larger disk"
    if GIVEN.writable:
        place += ", or one that --writable names,"
    return machine_fault(f"{place} is full; it holds the files of all the builds at once", fix)


def _path_of(error: BaseException) -> str:
    """Return the file that the error is about, or "" if it names none.

    torch.save has the name in its frame, and not in its message.
    """
    names = [getattr(error, name, None) for name in ("filename2", "filename")]
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__") == "torch.serialization":
            names.append(frame.f_locals.get("f"))
    return next((os.fspath(name) for name in names if isinstance(name, (str, Path))), "")


def _their_traceback(error: BaseException) -> str:
    """Return the traceback without our frames, and with files named as the user knows them."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<frozen") and not is_harness_code(frame.filename)
    ]
    # If every frame is ours, so is the fault, and they are all shown.
    frames = frames or traceback.extract_tb(error.__traceback__)
    lines = traceback.format_list(frames) + traceback.format_exception_only(type(error), error)
    text = "Traceback (most recent call last):\n" + _COLOUR.sub("", "".join(lines))
    return strip_internal_paths(text)


def strip_internal_paths(text: str) -> str:
    """Strip from the text the folders in which we have put the user's files and packages."""
    bundle = re.escape(str(BUNDLE) + os.sep)
    text = re.sub(bundle + r"(workloads/\w+/(_/[^/]+/)?)?", "", text)
    text = re.sub(r"(?m)^[./]\S*/site-packages/", "", text)  # This is how pytest names a frame.
    return re.sub(r'File "[^"]*/site-packages/', 'File "', text)


def hint(text: str, path: str = "") -> str:
    """Return a hint if the error may come from something that we took away, or else ""."""
    if _DENIED.search(text) and available_protection() and "/" not in GIVEN.writable:
        quoted = re.search(_DENIED.pattern + r": '(.+?)'", text)
        return _denied_write(path or (quoted[2] if quoted else ""))
    if not _NO_FILE.search(text):
        return ""
    fix = '--mount PATH, or "mounts" in the matrix file, gives'
    if GIVEN.is_container:
        return f"a container sees only some of your files; {fix} it others"
    if re.search(r"""['"]/""", text):  # An absolute path would be missing without us too.
        return ""
    return f"we run it in a copy of the project's folder; {fix} what is outside or left out"


def _denied_write(path: str) -> str:
    real = strip_internal_paths(container.on_the_host(os.path.realpath(path))) if path else ""
    place = shlex.quote(str(Path(real).parent)) if path else "PATH"
    return (
        f"we keep workloads from changing your files, and have no throwaway layer for "
        f"{real or 'this write'}; --writable {place} lets it really write there"
    )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _described(error: BaseException) -> str:
    return strip_internal_paths(f"{type(error).__name__}: {error}")
