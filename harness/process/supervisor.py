"""A worker: imports what its launches share, runs no operator, and forks a child for each.

A sweep's cases are open at the same time, each in a slot of its own. A child's process group
is stopped between requests, since idle OpenMP threads spin and would take the next build's cores.
When the host's pipe closes, everything that a workload started is killed.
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
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import PACKAGE, protocol
from ..cases import compiling
from ..hooks import warned
from ..isolation import container, namespaces, protection, saved_files, shared_memory
from ..isolation.throwaway import Throwaway
from ..probe import machine
from ..probe.import_times import import_times
from ..probe.stamp import installation_stamp
from ..protocol import Failure, encode_reply
from . import cores, memory, orphans
from .endings import failure_of_exit, return_code
from .failures import disk_full
from .listening import IdleWatch
from .pipe import Pipe

_PR_SET_PDEATHSIG = 1
# These are the seconds for which a script may listen on a port and do nothing else.
_IDLE_AT_START, _IDLE_LATER = 3.0, 30.0
# A server's own watchdog would take a longer freeze for a hang. By then no idle thread spins.
_LONGEST_FREEZE_OF_A_SERVER = 1.0
_READ_FILES = (protocol.ReadResults, protocol.ReadFiles)
_END_THE_CHILD = (protocol.Open, protocol.Probe, protocol.Close)


class Child:
    def __init__(self, host: Pipe, slot: int) -> None:
        requests, replies = os.pipe(), os.pipe()
        self.layer: Throwaway | None = None
        self._module: str | None = None
        self._turns = 0
        self._status: int | None = None
        self._peak_memory = 0  # This is known once it has ended.
        self._earlier_kills = machine.memory_kills()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                host.close()
                os.close(requests[1])
                os.close(replies[0])
                os.setpgid(0, 0)
                if sys.platform == "linux":  # A stopped process would not notice a closed pipe.
                    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
                # When memory runs out, the kernel is to end a case and not the supervisor.
                with suppress(OSError):
                    Path("/proc/self/oom_score_adj").write_text("1000")
                from .child import serve

                serve(Pipe(requests[0], replies[1]), slot)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(1)
        with suppress(OSError):
            os.setpgid(self._pid, self._pid)
        os.close(requests[0])
        os.close(replies[1])
        self._pipe = Pipe(replies[0], requests[1])

    def note(self, request: protocol.Request[Any], slot: int) -> None:
        """Keep track of the launch, before a request is passed on to it."""
        if isinstance(request, protocol.Open) and request.is_users:
            self.layer, self._module = Throwaway(request, slot), request.module
        if isinstance(request, protocol.Turn):
            self._turns += 1

    def thaw_server_after_a_while(self, host: Pipe) -> None:
        """Thaw a frozen server after a short wait, unless the host sends another request first."""
        if self._module != "serve":
            return
        if not select.select([host.reading], [], [], _LONGEST_FREEZE_OF_A_SERVER)[0]:
            self._signal(signal.SIGCONT)

    def ask(self, request: bytes, limit: float, host: Pipe) -> bytes | memoryview:
        """Return the child's reply, and say so where the machine has run out of disk or memory."""
        reply = self._reply_to(request, limit, host)
        if self.layer:  # The host looks for a launch's last words on our stderr.
            os.write(2, self.layer.new_errors())
        if self.layer and self.layer.is_full():  # A program may go on with its files cut short.
            return encode_reply(disk_full())
        failure = protocol.failure_in(reply)
        if not failure or failure.ended_after is not None:
            return reply
        if machine.memory_kills() > self._earlier_kills:
            peak = max(self._peak_memory, failure.peak_memory)
            failure = replace(failure, out_of_memory=True, peak_memory=peak)
        return encode_reply(
            replace(failure, read_back=self.layer.read_back() if self.layer else [])
        )

    def _reply_to(self, request: bytes, limit: float, host: Pipe) -> bytes | memoryview:
        """Thaw the child, pass the request on, and freeze it again."""
        self._signal(signal.SIGCONT)
        with suppress(BrokenPipeError):
            self._pipe.send(request)
        deadline = time.monotonic() + limit
        reply, hung_up = None, False
        idleness = IdleWatch(self._pid, _IDLE_AT_START if self._turns <= 1 else _IDLE_LATER)
        # The child's own children may keep its pipe open after it has died.
        while reply is None and not self._ended(os.WNOHANG):
            if time.monotonic() > deadline:
                self._signal(signal.SIGKILL)
                return encode_reply(Failure("timeout", f"had not returned after {limit:.0f} s"))
            if self._module == "loop" and (port := idleness.waiting_port()):
                self._signal(signal.SIGKILL)
                return encode_reply(_idle_server(port))
            watched = [host.reading] if hung_up else [host.reading, self._pipe.reading]
            ready = select.select(watched, [], [], 0.01 if hung_up else 0.5)[0]
            if host.reading in ready:
                raise EOFError  # The host says nothing while it waits, so it has gone.
            try:
                reply = self._pipe.read_some() if ready else None
            except EOFError:
                hung_up = True
        if reply is None:
            return encode_reply(failure_of_exit(return_code(self._status or 0)))
        self._signal(signal.SIGSTOP)
        self._ended(os.WUNTRACED)
        return reply

    def kill(self) -> None:
        """End the launch at once, so that none of its `finally` or `atexit` code runs."""
        self._signal(signal.SIGSTOP)
        if self.layer:  # A process that has left the group would notice the others' end.
            orphans.end_descendants(self._pid)
        self._signal(signal.SIGKILL)
        while not self._ended(0):
            pass
        shared_memory.remove_leftovers(self._pid)
        self._pipe.close()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, number)

    def _ended(self, options: int) -> bool:
        if self._status is None:
            pid, status, usage = os.wait4(self._pid, options)
            if pid and not os.WIFSTOPPED(status):
                self._status, self._peak_memory = status, memory.in_bytes(usage.ru_maxrss)
        return self._status is not None


def _idle_server(port: int) -> Failure:
    return Failure(
        "error",
        f"the script listens on port {port} and waits, but nothing sends it requests",
        hint="name a file of requests with --requests, and the server with serve:",
    )


def _take_standard_streams() -> Pipe:
    """Libraries print on stdout and workloads may read stdin, so the protocol moves off both."""
    host = Pipe(os.dup(0), os.dup(1))
    host.send(b"")  # This ends any line that start-up code has printed.
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return host


def _import_all(request: protocol.Import) -> protocol.Imported | Failure:
    clock = cores.UndisturbedClock()
    for module in request.modules:
        try:
            _import(module, as_usual=request.timed)
        except BaseException as error:
            reason = f"cannot import {module}: {error}"
            return Failure("error", reason, traceback.format_exc(limit=-3))
    return protocol.Imported(clock.seconds())


def _import_shared(modules: list[str]) -> None:
    for module in modules:
        with suppress(Exception):  # The child then meets the error, and reports it.
            _import(module)


def _import(module: str, *, as_usual: bool = False) -> None:
    if module in sys.modules:
        return
    if not as_usual:
        gc.disable()  # Collecting takes a fifth of the import's time, on objects that all stay.
    try:
        importlib.import_module(module)
    finally:
        gc.enable()
    if not as_usual:
        # This leaves the collector as an ordinary import would. The objects are not frozen, since
        # a full collection in the user's program has to walk them too.
        gc.collect()


def _renew(host: Pipe) -> None:
    """Become a new process with a new heap. A fork would inherit this heap's chance layout."""
    compiling.forget_torchs_default()
    os.dup2(host.reading, 0)
    os.dup2(host.writing, 1)
    os.execv(sys.executable, [sys.executable, "-m", PACKAGE])


def _own_reply(request: protocol.Request[Any], limit: float) -> object:
    """Return the supervisor's own reply, or None for a request that a child must answer."""
    if isinstance(request, protocol.Import):
        return _import_all(request)
    if isinstance(request, protocol.Identify):
        return protocol.Identity(protocol.Machine(**machine.describe()), installation_stamp())
    if isinstance(request, protocol.ListPackages):
        from ..probe.inventory import inventory  # Its imports would be in every script's process.

        return inventory()
    if isinstance(request, protocol.ReadCounters):
        return protocol.Counters(**machine.counters())
    if isinstance(request, protocol.CountNeighbours):
        return protocol.Neighbours(machine.others_running())
    if isinstance(request, protocol.TimeImport):
        return import_times(limit)
    if isinstance(request, protocol.PutSaved):
        return saved_files.keep(request)
    if isinstance(request, (protocol.Renew, protocol.Select)):
        return protocol.Done()
    return None


def _end(children: dict[int, Child], slots: list[int]) -> protocol.Closed:
    """End the children in these slots, and return what their cases wrote, which is then gone."""
    ended = [children.pop(slot) for slot in slots if slot in children]
    for child in ended:
        child.kill()
    if ended and not children:
        orphans.end_all()
    closed = protocol.Closed()
    for layer in filter(None, (child.layer for child in ended)):
        closed = layer.listed()
        layer.discard()
    return closed


def main() -> None:
    host = _take_standard_streams()
    warned.record()
    orphans.adopt()
    if container.set_up():  # Python has already looked for the packages in root's home.
        _renew(host)
    namespaces.available()
    children: dict[int, Child] = {}
    slot = 0
    try:
        while True:
            for child in children.values():
                child.thaw_server_after_a_while(host)
            line = host.receive()
            request, limit = protocol.decode_request(line)
            closed = None
            if isinstance(request, protocol.Select):
                slot = request.slot
            elif isinstance(request, protocol.Renew):
                _end(children, list(children))
            elif isinstance(request, _END_THE_CHILD):
                closed = _end(children, [slot])
            if isinstance(request, protocol.Open):
                _import_shared(request.shared)
            reply = closed if isinstance(request, protocol.Close) else _own_reply(request, limit)
            if isinstance(request, protocol.ReadSaved):
                reply = saved_files.piece_of(children[slot].layer, request)
            if reply is None:
                if slot not in children:
                    children[slot] = Child(host, slot)
                children[slot].note(request, slot)
                layer = children[slot].layer
                if isinstance(request, _READ_FILES) and request.with_files and layer:
                    line = protocol.encode_request(replace(request, files=layer.written()), limit)
                host.send(children[slot].ask(line, limit, host))
            else:
                host.send(encode_reply(reply))
            if isinstance(request, protocol.Renew):
                _renew(host)
    except (EOFError, BrokenPipeError):
        pass
    finally:
        _end(children, list(children))
        protection.remove_layers()
        shared_memory.remove_leftovers(os.getpid())
    os._exit(0)
