"""The logins of ~/.docker/config.json, where a credential helper that fails costs only its own.

The SDK asks every helper before every build, so one that is missing would stop them all.
"""

import shutil
from functools import cache
from typing import Any

import docker
from docker.auth import AuthConfig, load_config
from docker.credentials import CredentialsNotFound, Store, StoreError

from torchmatrix.system import console


def forgive_helpers(client: docker.APIClient) -> None:
    vars(client)["_auth_configs"] = _Logins(dict(load_config()))


class _Logins(AuthConfig):
    @property
    def is_empty(self) -> bool:
        return False  # Otherwise the SDK would load its own configuration again.

    def _get_store_instance(self, name: str) -> "_Helper":
        return _Helper(name)


class _Helper:
    def __init__(self, name: str) -> None:
        self._program = f"docker-credential-{name}"
        self._store = Store(name) if shutil.which(self._program) else None

    def get(self, registry: str) -> Any:
        try:
            if self._store:
                return self._store.get(registry)
            _warn(self._program, "is not on the PATH")
        except CredentialsNotFound:
            raise
        except (StoreError, ValueError):
            _warn(self._program, "failed")
        raise CredentialsNotFound(registry)

    def list(self) -> Any:
        try:
            if self._store:
                return self._store.list() or {}
            _warn(self._program, "is not on the PATH")
        except (StoreError, ValueError):
            _warn(self._program, "failed")
        return {}


@cache  # The cache makes each warning print only once.
def _warn(program: str, trouble: str) -> None:
    console.say(
        f"warning: {program}, which Docker's config.json names, {trouble}. "
        "Its registries are used without a login."
    )
