"""What the Docker engine's client makes of the host's own set-up."""

import json
import os
from pathlib import Path

import docker
import pytest

from support.cli import write
from torchmatrix.engines.docker.logins import forgive_helpers
from torchmatrix.engines.docker.storage import storage_folders
from torchmatrix.engines.local import _without_cuda_toolkits


@pytest.mark.parametrize(
    "config",
    [
        {"credsStore": "missing"},
        {"credsStore": "failing"},
        {"credHelpers": {"a.example": "absent", "b.example": "broken", "c.example": "good"}},
    ],
)
def test_a_credential_helper_that_fails_costs_only_its_own_logins(config, monkeypatch, capsys):
    login = json.dumps({"Username": "user", "Secret": "made-up"})
    for name, line in {"failing": "exit 1", "broken": "echo no", "good": f"echo '{login}'"}.items():
        write(f"bin/docker-credential-{name}", f"#!/bin/sh\ncat >/dev/null\n{line}\n")
        Path(f"bin/docker-credential-{name}").chmod(0o755)
    write("config/config.json", json.dumps(config))
    monkeypatch.setenv("DOCKER_CONFIG", str(Path("config").absolute()))
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    client = docker.APIClient(version="1.43")  # with a version it makes no call
    forgive_helpers(client)
    client._set_auth_headers({})  # as before every build
    assert docker.auth.get_config_header(client, "a.example") is None
    assert bool(docker.auth.get_config_header(client, "c.example")) == ("credHelpers" in config)
    assert "are used without a login" in capsys.readouterr().err


def test_with_containerds_store_the_disk_check_reads_its_folder_too():
    info = {"DockerRootDir": "/data/docker", "DriverStatus": [["Backing Filesystem", "xfs"]]}
    assert storage_folders(info) == [Path("/data/docker")]
    info["DriverStatus"] = [["driver-type", "io.containerd.snapshotter.v1"]]
    assert "containerd" in str(storage_folders(info)[1])


def test_the_hosts_toolkit_is_kept_from_a_build_and_its_driver_is_not():
    for name in ("toolkit/libcudnn.so.9", "driver/libcuda.so.1", "driver/libcublas.so.12"):
        write(name, "")
    assert _without_cuda_toolkits("toolkit:driver:other") == "driver:other"
