"""Runs a compile in a container, since only there can the compiler cache be a volume."""

import codecs
import shutil
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import docker

from torchmatrix.engines.docker.client import LABEL
from torchmatrix.engines.docker.containers import Container
from torchmatrix.model.engine import Log
from torchmatrix.model.errors import BuildError
from torchmatrix.model.recipe import Package
from torchmatrix.model.settings import Settings


def compile_package(
    client: docker.APIClient,
    image: str,
    network: str | None,
    package: Package,
    work: Path,
    settings: Settings,
    log: Log,
) -> None:
    volume = f"{settings.namespace}-ccache"
    client.create_volume(volume, labels={LABEL: settings.namespace})
    host_config = {"binds": [f"{volume}:/cache"], "network_mode": network}
    # `cat` ends with our pipe and takes the compile with it; the cache keeps what was done.
    container = Container(
        client, settings.namespace, image, ["cat"], (work, "work"), host_config, volumes=["/work"]
    )
    with closing(container):
        command = ["sh", "step.sh", package.step.script, *package.step.args]
        env = {**package.secrets, **settings.step_env(*package.step.args), "CCACHE_DIR": "/cache"}
        started = client.exec_create(container.id, command, environment=env)["Id"]
        for text in codecs.iterdecode(client.exec_start(started, stream=True), "utf-8", "replace"):
            log.write(text)
        status = client.exec_inspect(started)["ExitCode"]
        if status != 0:
            raise BuildError(f"the compile of {package.name} ended with status {status}")
        _copy_out(client, container.id, work / "out")


def _copy_out(client: docker.APIClient, container: str, into: Path) -> None:
    with tempfile.TemporaryFile(dir=into.parent) as file:
        file.writelines(client.get_archive(container, "/work/out")[0])
        file.seek(0)
        with tarfile.open(fileobj=file) as archive:
            for entry in archive:
                if entry.isfile() and (source := archive.extractfile(entry)):
                    with (into / Path(entry.name).name).open("wb") as target:
                        shutil.copyfileobj(source, target)
