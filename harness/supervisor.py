"""A worker: imports torch, runs no operator, and forks one child per case.

The child's process group is stopped between requests, since idle OpenMP threads spin and would
take the next build's cores. When the host's pipe closes, the group is killed.
"""

from __future__ import annotations

import ctypes
import gc
import importlib
import os
import select
import signal
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

from . import machine
from .pipe import Message, Pipe, failed

_PR_SET_PDEATHSIG = 1


class Child:
    def __init__(self, host: Pipe) -> None:
        requests, replies = os.pipe(), os.pipe()
        self._status: int | None = None
        self._pid = os.fork()
        if self._pid == 0:
            try:
                host.close()
                os.close(requests[1])
                os.close(replies[0])
                os.setpgid(0, 0)
                if sys.platform == "linux":  # a stopped process would not notice a closed pipe
                    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
                with suppress(OSError):  # out of memory, the kernel is to end a case and not us
                    Path("/proc/self/oom_score_adj").write_text("1000")
                from .child import serve

                serve(Pipe(requests[0], replies[1]))
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(1)
        with suppress(OSError):
            os.setpgid(self._pid, self._pid)
        os.close(requests[0])
        os.close(replies[1])
        self._pipe = Pipe(replies[0], requests[1])

    def ask(self, request: Message, host: Pipe) -> None:
        self._signal(signal.SIGCONT)
        with suppress(BrokenPipeError):
            self._pipe.send(request)
        deadline = time.monotonic() + request["limit"]
        reply, hung_up = None, False
        # The child's own children may keep its pipe open after it has died.
        while reply is None and not self._ended(os.WNOHANG):
            if time.monotonic() > deadline:
                self._signal(signal.SIGKILL)
                host.send(failed("timeout", f"had not returned after {request['limit']:.0f} s"))
                return
            watched = [host.reading] if hung_up else [host.reading, self._pipe.reading]
            ready = select.select(watched, [], [], 0.01 if hung_up else 0.5)[0]
            if host.reading in ready:
                raise EOFError  # the host says nothing while it waits, so it has gone
            try:
                reply = self._pipe.read_some() if ready else None
            except EOFError:
                hung_up = True
        if reply is None:
            host.send(failed("crashed", self._cause_of_death()))
            return
        self._signal(signal.SIGSTOP)
        self._ended(os.WUNTRACED)
        host.send_line(reply)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        while not self._ended(0):
            pass
        self._pipe.close()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, number)

    def _ended(self, options: int) -> bool:
        if self._status is None:
            pid, status = os.waitpid(self._pid, options)
            if pid and not os.WIFSTOPPED(status):
                self._status = status
        return self._status is not None

    def _cause_of_death(self) -> str:
        status = self._status or 0
        if not os.WIFSIGNALED(status):
            return f"exited with status {os.WEXITSTATUS(status)}"
        name = signal.Signals(os.WTERMSIG(status)).name
        return f"killed by {name}" + (", probably out of memory" if name == "SIGKILL" else "")


def _take_standard_streams() -> Pipe:
    """Libraries print on stdout and workloads may read stdin, so the protocol moves off both."""
    host = Pipe(os.dup(0), os.dup(1))
    host.send_line(b"")  # ends any line that start-up code has printed
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return host


def _hello(request: Message) -> Message:
    started = time.perf_counter()
    try:
        for module in request["imports"]:
            _import(module, as_usual=request["timed"])
    except BaseException as error:
        return failed("error", f"cannot import {module}: {error}", traceback.format_exc(limit=-3))
    return {"ok": {"seconds": time.perf_counter() - started, "machine": machine.describe()}}


def _import(module: str, *, as_usual: bool = False) -> None:
    if not as_usual:
        gc.disable()  # a fifth of the time, spent on objects that all stay
    try:
        importlib.import_module(module)
    finally:
        # Otherwise a child's first collection walks, and so copies, all that was imported.
        gc.freeze()
        gc.enable()


def _renew(host: Pipe) -> None:
    """Becomes a new process with a new heap. A fork would inherit this one's luck."""
    host.send({"ok": {}})
    os.dup2(host.reading, 0)
    os.dup2(host.writing, 1)
    os.execv(sys.executable, [sys.executable, "-m", __package__])


def main() -> None:
    host = _take_standard_streams()
    child = None
    try:
        while True:
            request = host.receive()
            if child and request["op"] in ("open", "fingerprint", "close", "renew"):
                child.kill()
                child = None
            if request["op"] == "hello":
                host.send(_hello(request))
            elif request["op"] == "close":
                host.send({"ok": {}})
            elif request["op"] == "pressure":
                host.send({"ok": machine.pressure()})
            elif request["op"] == "others":
                host.send({"ok": {"running": machine.others_running()}})
            elif request["op"] == "renew":
                _renew(host)
            else:
                for module in request.get("preload", ()):
                    with suppress(Exception):  # the child then meets the error, and reports it
                        _import(module)
                child = child or Child(host)
                child.ask(request, host)
    except (EOFError, BrokenPipeError):
        pass
    finally:
        if child:
            child.kill()
    os._exit(0)
