"""Keeps a launch's ranks apart from those of other builds, and patient while they are frozen."""

from __future__ import annotations

import functools
import inspect
import os
import socket
import sys
import tempfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

# This variable names a folder of links, each from a port that was asked for to the port that stands
# in for it.
_PORTS = "TORCHMATRIX_PORTS"
_LOOPBACK = "127.0.0.1"
_PATIENCE = timedelta(days=1)  # The case's own time limit finds a rank that hangs.


def prepare(*, is_new_launch: bool) -> None:
    distributed: Any = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available()):
        return
    if is_new_launch:
        os.environ[_PORTS] = str(Path(tempfile.gettempdir(), f"tmp{os.urandom(4).hex()}"))
    _use_loopback()
    # NCCL's monitor would take a freeze for a hang.
    os.environ.setdefault("TORCH_NCCL_ENABLE_MONITORING", "0")
    _give_own_ports(distributed.TCPStore)
    for name in ("init_process_group", "new_group"):
        patient = _patient(getattr(distributed, name))
        for module in (distributed, distributed.distributed_c10d):
            setattr(module, name, patient)


def _use_loopback() -> None:
    """Make Gloo and NCCL use the loopback interface.

    All ranks are on this host, and a private network lacks any other interface that is named.
    """
    if sys.platform == "linux":
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")


def _give_own_ports(kind: Any) -> None:
    usual = kind.__init__

    def initialise(store: Any, host_name: str, port: int, *args: Any, **kwargs: Any) -> None:
        if not _is_here(host_name) or kwargs.get("master_listen_fd") is not None:
            usual(store, host_name, port, *args, **kwargs)
            return
        usual(store, _LOOPBACK, port and _own_port(port), *args, **kwargs)
        # The store may tell the others its real port, which must then stand for itself.
        _link(store.port, store.port)

    kind.__init__ = initialise


def _is_here(host: str) -> bool:
    names = ("localhost", "::1", "0.0.0.0", socket.gethostname())
    return host in names or host.startswith("127.") or host == socket.getfqdn()


def _own_port(asked: int) -> int:
    """Return the free port that stands in for the one that was asked for.

    It is the same in all processes of this launch, whichever asks first.
    """
    with socket.socket() as probe:
        probe.bind((_LOOPBACK, 0))
        return _link(asked, probe.getsockname()[1])


def _link(asked: int, actual: int) -> int:
    link = Path(os.environ[_PORTS], str(asked))
    link.parent.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(str(actual))
    return int(os.readlink(link))


def _patient(function: Any) -> Any:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.arguments["timeout"] = _PATIENCE
        _use_loopback()  # The script may have named an interface since it imported torch.
        return function(*bound.args, **bound.kwargs)

    return call
