"""The user's files in a container: read-only, under the layer that the harness puts over them."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from docker.types import Mount

from torchmatrix.model.engine import Launch
from torchmatrix.model.errors import InputError
from torchmatrix.model.protocol import HOME_FOLDERS, LAYERS, Access

BUNDLE = "/torchmatrix"
# The harness has these, to mount overlays and to become the image's user. No workload does.
_TO_MOUNT = ("SYS_ADMIN", "SYS_CHROOT", "CHOWN", "SETUID", "SETGID")
# The container's user is not the files' owner, and could neither read nor replace a private one.
_FOR_THE_USERS_FILES = ("DAC_OVERRIDE", "FOWNER")


@dataclass(frozen=True)
class SharedFiles:
    mounts: tuple[Path, ...] = ()  # each at its own path
    writable: tuple[Path, ...] = ()  # those of them that are not read-only
    home_folders: tuple[Path, ...] = ()
    may_mount: bool = False

    def host_config(self) -> dict[str, Any]:
        places = {str(path): path for path in self.mounts}
        places |= {f"{HOME_FOLDERS}/{path.name}": path for path in self.home_folders}
        mounts = [
            Mount(target, str(path), "bind", read_only=not self._is_writable(Path(target)))
            for target, path in places.items()
        ]
        capabilities = list(_FOR_THE_USERS_FILES if mounts or self.may_mount else ())
        security = ["no-new-privileges"]
        if self.may_mount:
            # An overlay cannot keep its writes on another overlay, as the container's files are.
            mounts.append(Mount(f"{BUNDLE}/{LAYERS}", None, "volume"))
            capabilities += _TO_MOUNT
            security.append("apparmor=unconfined")  # Docker's profile forbids every mount
        return {"mounts": mounts, "cap_add": capabilities, "security_opt": security}

    def access(self, user: str, *, has_network: bool) -> Access:
        mounts = [*map(str, self.mounts), *([HOME_FOLDERS] if self.home_folders else [])]
        return Access(
            mounts=mounts,
            writable=[*map(str, self.writable)],
            is_container=True,
            has_network=has_network,
            user=user,
            home=str(Path.home()) if mounts else "",
        )

    def _is_writable(self, path: Path) -> bool:
        return any(path.is_relative_to(each) for each in self.writable)


def shared_files(launch: Launch, *, is_local: bool) -> list[SharedFiles]:
    """The best first. An engine may refuse the home's folders, as on NFS, or the right to mount."""
    writable = launch.mounts if Path("/") in launch.writable else launch.writable
    named = tuple(dict.fromkeys([*launch.mounts, *writable]))
    if named and not is_local:
        raise InputError(
            f"cannot mount {named[0]}: the Docker engine is on another host",
            "run torchmatrix on that host, or move the data into the project's folder",
        )
    if not launch.runs_users_code:
        return [SharedFiles()]
    # With a network, a workload gets only the files that were named: it could send them away.
    is_closed = is_local and not launch.network
    models = (launch.hub_cache,) if launch.hub_cache and is_closed else ()
    least = SharedFiles(tuple(dict.fromkeys([*named, *models])), writable)
    layered = replace(least, may_mount=True)
    best = replace(layered, home_folders=_home_folders() if is_closed else ())
    return list(dict.fromkeys([best, layered, least]))


def _home_folders() -> tuple[Path, ...]:
    """Not the hidden ones, which hold keys and logins."""
    with suppress(OSError, RuntimeError):
        if sys.platform == "linux" and Path.home() != Path("/"):
            visible = (path for path in Path.home().iterdir() if not path.name.startswith("."))
            return tuple(sorted(p for p in visible if os.access(f"{p}/", os.R_OK | os.X_OK)))
    return ()
