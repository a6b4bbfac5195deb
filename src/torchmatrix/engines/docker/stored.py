"""Our images and volumes on an engine, for `clean`."""

import time
from functools import partial
from typing import Any

import docker
from docker.errors import APIError, NotFound

from torchmatrix.engines.docker.client import LABEL, explained
from torchmatrix.model.engine import Stored


def stored(client: docker.APIClient, namespace: str) -> list[Stored]:
    """Images made from ours inherit our label, so the name must be ours as well."""
    usage, labelled = _disk_usage(client), {"label": f"{LABEL}={namespace}"}
    # Take only the sizes from the disk usage report, since Docker is dropping the lists in it.
    shared_sizes = {image["Id"]: image["SharedSize"] for image in usage.get("Images") or []}
    sizes = {entry["Name"]: entry["UsageData"]["Size"] for entry in usage.get("Volumes") or []}
    items = []
    # List the newest first, so that an image is removed before the one that it was built on.
    for image in sorted(client.images(filters=labelled), key=lambda image: -image["Created"]):
        tags = [tag for tag in image.get("RepoTags") or [] if tag != "<none>:<none>"]
        our_tags = sorted(tag for tag in tags if tag.startswith(f"{namespace}/"))
        if not (our_tags or _is_leftover(client, image, tags)):
            continue
        name = ", ".join(our_tags) or f"unfinished layer {image['Id'][7:19]}"
        size = image["Size"] - max(shared_sizes.get(image["Id"], 0), 0)
        items.append(
            Stored("image", name, size, partial(_remove, client, our_tags or [image["Id"]]))
        )
    for volume in client.volumes(filters=labelled).get("Volumes") or []:
        remove, size = partial(_remove_volume, client, volume["Name"]), sizes.get(volume["Name"], 0)
        items.append(Stored("volume", volume["Name"], max(size, 0), remove, costly=True))
    return items


def _disk_usage(client: docker.APIClient) -> dict[str, Any]:
    """An older engine adds this up for one client at a time, so wait for any other."""
    while True:
        try:
            return dict(client.df())
        except APIError as error:
            if "already running" not in str(error.explanation):
                raise
        time.sleep(0.5)


def _is_leftover(client: docker.APIClient, image: dict[str, Any], tags: list[str]) -> bool:
    """Return whether this is an untagged layer whose every step since our label is ours."""
    if tags:
        return False
    for layer in client.history(image["Id"]):
        made_by = layer["CreatedBy"]
        if LABEL in made_by:
            return True
        is_ours = any(
            word in made_by for word in ("step.sh", "dpkg --install", " in ./", "(nop)  ")
        )
        if not (is_ours or "/recipe" in made_by or "(nop) ADD" in made_by or "wheels/" in made_by):
            return False
    return False


def _remove(client: docker.APIClient, names: list[str]) -> None:
    for name in names:
        with explained():
            try:
                client.remove_image(name)
            except NotFound:
                continue  # It was removed along with an image that was built on it.


def _remove_volume(client: docker.APIClient, name: str) -> None:
    with explained():
        client.remove_volume(name)
