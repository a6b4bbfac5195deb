"""Picks the engine."""

from collections.abc import Sequence

from torchmatrix.engines.local import LocalEngine
from torchmatrix.model.build import Build
from torchmatrix.model.engine import Engine
from torchmatrix.model.errors import InputError, MachineError
from torchmatrix.model.settings import Settings


def choose_engine(asked: str, settings: Settings, existing: Sequence[Build] = ()) -> Engine:
    """`existing` are the builds that the user has installed, each of which fits only one engine."""
    image = next((build.name for build in existing if build.image), None)
    interpreter = next((build.name for build in existing if not build.image), None)
    if image and interpreter:
        raise InputError(
            f"{image} is an image and {interpreter} is an interpreter on this host",
            "builds are compared within one engine, so select one kind",
        )
    if interpreter and asked == "docker":
        raise InputError(f"{interpreter} is an interpreter on this host", "use --engine local")
    if image and asked == "local":
        raise InputError(f"{image} is an image", "use --engine docker")
    if asked == "local" or interpreter:
        return LocalEngine(settings)

    from torchmatrix.engines.docker.client import connect
    from torchmatrix.engines.docker.engine import DockerEngine

    if client := connect():
        return DockerEngine(client, settings)
    if asked == "docker" or image:
        raise MachineError("no Docker engine is running", "start one, or use --engine local")
    return LocalEngine(settings)
