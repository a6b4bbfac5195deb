"""Images in a registry under their recipe's key, so that a fleet builds each one once."""

import docker

from torchmatrix.engines.docker.images import Images, error_in
from torchmatrix.model.engine import Log
from torchmatrix.model.errors import MachineError


class Registry:
    def __init__(self, client: docker.APIClient, images: Images, repository: str, machine: str):
        self._client, self._images = client, images
        self._repository, self._machine = repository, machine

    def pull(self, key: str, tag: str, log: Log) -> None:
        """Pull the image with this key and name it `tag`, if the registry has it."""
        remote = self._name(key)
        if cause := self._images.pull(remote, log):
            if "not found" not in cause and "unknown" not in cause:
                log.say(f"{remote} cannot be pulled ({cause}), so it is built here.")
            return
        self._tag(remote, tag)
        # This removes only the registry's name for the image, which `clean` would not recognise.
        self._client.remove_image(remote)
        log.say(f"Pulled {remote}")

    def push(self, key: str, tag: str) -> str:
        remote = self._name(key)
        self._tag(tag, remote)
        try:
            for event in self._client.push(remote, stream=True, decode=True):
                if cause := error_in(event):
                    raise MachineError(
                        f"cannot push {remote} ({cause})", "check the registry and `docker login`"
                    )
        finally:
            self._client.remove_image(remote)
        return remote

    def _tag(self, image: str, name: str) -> None:
        repository, _, tag = name.rpartition(":")
        self._client.tag(image, repository, tag)

    def _name(self, key: str) -> str:
        # A recipe's key does not depend on the architecture, so the tag has to name that.
        return f"{self._repository}:{key}-{self._machine}"
