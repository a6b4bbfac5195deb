"""Runs one command as a launch, with the user's own terminal, for `torchmatrix run`."""

from __future__ import annotations

import os
import signal
import sys
from typing import NoReturn

from .. import PACKAGE, protocol
from ..cases.loading import enter
from ..isolation import container, protection
from ..isolation.launch import enter_layer
from ..isolation.throwaway import Throwaway
from . import orphans
from .endings import return_code

# These are exit codes. The first is the one that a shell gives.
_NOT_FOUND, _MACHINE_FAULT, _SIGNALLED = 127, 3, 128
_MOST_NAMED = 3


def run_attached(line: str, command: list[str]) -> NoReturn:
    if container.set_up():  # Python has already looked for the packages in root's home.
        os.execv(sys.executable, [sys.executable, "-m", PACKAGE, line, *command])
    request = protocol.decode_request(line.encode())[0]
    assert isinstance(request, protocol.Open)
    orphans.adopt()
    if not (pid := os.fork()):
        _become(request, command)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to the command too.
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(pid, number))
    status = return_code(os.waitpid(pid, 0)[1])
    orphans.end_all()
    layer = Throwaway(request, 0)
    if names := list(layer.written()) if protection.available_protection() else []:
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        print(
            f"It wrote {', '.join(names[:_MOST_NAMED])}{more}, which is thrown away. "
            "--writable PATH keeps what it writes there.",
            file=sys.stderr,
        )
    layer.discard()
    protection.remove_layers()
    sys.exit(status if status >= 0 else _SIGNALLED - status)


def _become(request: protocol.Open, command: list[str]) -> NoReturn:
    try:
        enter(enter_layer(request, 0))
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these for itself.
            signal.signal(number, signal.SIG_DFL)
        if command[0].endswith(".py"):
            command = [sys.executable, *command]
        os.execvp(command[0], command)
    except protocol.Failure as failure:
        print(f"error: {failure.reason}; {failure.hint}", file=sys.stderr, flush=True)
        os._exit(_MACHINE_FAULT)
    except OSError as error:
        print(f"error: cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(_NOT_FOUND)
