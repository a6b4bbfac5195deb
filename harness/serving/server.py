"""The processes of a user's server: starting them, finding their port, and what they use."""

from __future__ import annotations

import http.client
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Callable

from ..cases import interpreter
from ..command_words import ports_named_in, read_assignments
from ..process import listening, orphans
from ..process.failures import error_type_in, hint, strip_internal_paths
from ..protocol import Failure
from .client import Address

_STILL_STARTING = (502, 503)
_NO_SUCH_PAGE = (404, 405)
_POLL_SECONDS, _PROBE_SECONDS = 0.02, 5.0
# A server is quiet once it has used less than this share of a core for this many seconds.
_QUIET_SECONDS, _QUIET_SHARE = 0.15, 0.15
_MOST_RESTARTS = 3  # A supervisor such as uvicorn's restarts a failing worker without end.
_LOG_BYTES = 1 << 16


class Server:
    def __init__(
        self, command: str, variables: str, before_start: Callable[[], None] | None
    ) -> None:
        self._command = command
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        env = {**os.environ, "PYTHONUNBUFFERED": "1", **read_assignments(variables)}
        self._started = time.monotonic()
        self._process = subprocess.Popen(
            _with_our_python(shlex.split(command)),
            env=env,
            stdout=self._log,
            stderr=self._log,
            preexec_fn=before_start,
        )

    def processes(self) -> list[int]:
        return orphans.family_of(self._process.pid)

    def wait_until_ready(self, path: str | None, seconds: float) -> Address:
        """Wait until the server is ready, and return its address.

        Without a `path`, any answer but "not yet" shows that the server is ready.
        """
        state = "it listens on no port"
        while time.monotonic() < self._started + seconds:
            self.require_alive("before it was ready")
            if self._log_end().count("Traceback (most recent call last)") >= _MOST_RESTARTS:
                raise self.failure("the server's workers keep failing as they start")
            for address in self._addresses():
                status = _status_of(address, path or "/")
                if path and status in _NO_SUCH_PAGE:
                    raise self.failure(f'the server answers {status} for {path}, its "ready" path')
                if status and (status < 400 if path else status not in _STILL_STARTING):
                    return address
                state = f"port {address[1]} answers {status or 'nothing'} for {path or '/'}"
            time.sleep(_POLL_SECONDS)
        raise self.failure(f"the server was not ready after {seconds:.0f} s: {state}")

    def wait_until_quiet(self) -> None:
        """Wait until the server uses little CPU, since its other workers may still be loading.

        A server that polls is never quiet, so the wait has a deadline.
        """
        deadline = 2 * time.monotonic() - self._started + 1
        used = self.cpu_seconds()
        while time.monotonic() < deadline:
            time.sleep(_QUIET_SECONDS)
            earlier, used = used, self.cpu_seconds()
            if used - earlier < _QUIET_SHARE * _QUIET_SECONDS:
                return

    def cpu_seconds(self) -> float:
        return sum(map(listening.cpu_seconds, self.processes()))

    def require_alive(self, when: str, patience: float = 0) -> None:
        with suppress(subprocess.TimeoutExpired):
            status = self._process.wait(patience)
            ending = (
                f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            )
            raise self.failure(f"the server {ending} {when}")

    def failure(self, reason: str) -> Failure:
        log = self._log_end()
        return Failure(
            "error", reason, log, hint=hint(log.rpartition("\n")[2]), error_type=error_type_in(log)
        )

    def _log_end(self) -> str:
        descriptor = self._log.fileno()
        start = max(os.fstat(descriptor).st_size - _LOG_BYTES, 0)
        text = os.pread(descriptor, _LOG_BYTES, start).decode(errors="replace")
        # The host could not recognise a secret of which the cut has left only a part.
        return strip_internal_paths(text.partition("\n")[2] if start else text).strip()

    def _addresses(self) -> list[Address]:
        """Return only its own sockets, since a port that it names may be another program's."""
        own = listening.addresses_of(self.processes())
        named = ports_named_in(self._command)
        return sorted([address for address in own if address[1] in named] or own)


def _with_our_python(words: list[str]) -> list[str]:
    """Return the command, changed to use this build's Python if it runs Python code.

    A console script's first line may name the environment below a layer of newer packages.
    """
    if re.fullmatch(r"python[\d.]*", words[0]):
        return [sys.executable, *words[1:]]
    if words[0].endswith(".py"):
        return [sys.executable, *words]
    if Path(words[0]).is_file() or words[0] in ("sh", "bash"):
        return words
    script = interpreter.console_script(words[0])
    with Path(script).open("rb") as file:
        start = file.read(512)
    python = [sys.executable] if start.startswith(b"#!") and b"python" in start else []
    return [*python, script, *words[1:]]


def _status_of(address: Address, path: str) -> int | None:
    connection = http.client.HTTPConnection(*address, timeout=_PROBE_SECONDS)
    with closing(connection), suppress(OSError, http.client.HTTPException):
        connection.request("GET", path)
        return connection.getresponse().status
    return None
