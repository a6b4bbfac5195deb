"""Containers that end when their pipe closes, and remove themselves."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException
from docker.types import DeviceRequest, LogConfig
from docker.utils.socket import SocketError, frames_iter
from requests import RequestException

from torchmatrix.engines.docker.client import LABEL, explained, packed
from torchmatrix.engines.pipe import Streams
from torchmatrix.system.scratch import is_alive

_OWNER = "org.torchmatrix.owner"


def gpu_request(gpus: str, runtime: str) -> DeviceRequest:
    if runtime == "cdi":
        return DeviceRequest(
            driver="cdi", device_ids=[f"nvidia.com/gpu={gpu}" for gpu in gpus.split(",")]
        )
    if gpus == "all":
        return DeviceRequest(count=-1, capabilities=[["gpu"]])
    return DeviceRequest(device_ids=gpus.split(","), capabilities=[["gpu"]])


class Container(Streams):
    """A container is created, filled, attached and only then started, so no output is missed."""

    removes_itself = True

    def __init__(
        self,
        client: docker.APIClient,
        namespace: str,
        image: str,
        command: list[str],
        files: tuple[Path, str],
        host_config: dict[str, Any],
        **config: Any,
    ) -> None:
        super().__init__()
        self._client = client
        self._socket: Any = None
        self._has_terminal = bool(config.get("tty"))
        # With stdin open and no TTY, the engine closes it for good when we disconnect.
        self.id: str = client.create_container(
            image,
            entrypoint=command,
            command=[],
            stdin_open=True,
            labels={LABEL: namespace, _OWNER: f"{os.uname().nodename} {os.getpid()}"},
            healthcheck={"test": ["NONE"]},
            host_config=client.create_host_config(
                auto_remove=self.removes_itself,
                init=True,
                log_config=LogConfig(type="none"),
                **host_config,
            ),
            **config,
        )["Id"]
        try:
            folder, name = files
            with packed(folder, name) as archive:
                client.put_archive(self.id, "/", archive)
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            self._attached = client.attach_socket(self.id, params=streams)
            self._socket = getattr(self._attached, "_sock", self._attached)
            self._socket.settimeout(None)
            self.drain(self._frames, final=True)
            client.start(self.id)
        except BaseException:
            self.close()
            raise

    def _frames(self) -> Iterator[tuple[int, bytes]]:
        with suppress(SocketError):
            yield from frames_iter(self._attached, tty=self._has_terminal)

    def receive(self, timeout: float) -> bytes:
        try:
            return super().receive(timeout)
        except EOFError:
            # If the engine is gone, raise that: it must not be stored as a failure of the case.
            with explained():
                self._client.ping()
            raise

    def send(self, line: bytes) -> None:
        with suppress(OSError):  # `receive` reports a worker that has gone.
            self._socket.sendall(line)

    def close(self) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        with suppress(DockerException, RequestException):
            try:
                self._client.remove_container(self.id, force=True, v=True)
            except APIError as error:
                if error.status_code == 409:  # The container is already removing itself.
                    self._client.wait(self.id, timeout=30, condition="removed")
        if self._socket:
            self._attached.close()
            self._socket.close()


def remove_abandoned(client: docker.APIClient, namespace: str) -> None:
    """A run that was killed between creating and starting a container leaves it behind."""
    for container in client.containers(
        all=True, filters={"label": [f"{LABEL}={namespace}", _OWNER]}
    ):
        machine, _, pid = container["Labels"][_OWNER].rpartition(" ")
        if machine == os.uname().nodename and not is_alive(int(pid)):
            with suppress(APIError):
                client.remove_container(container["Id"], force=True, v=True)
