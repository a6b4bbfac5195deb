"""The user's files in a container: read-only, under the layer that the harness puts over them."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from docker.types import Mount

from torchmatrix.model.access import HOME_FOLDERS, LAYERS, Access, socket_paths
from torchmatrix.model.engine import Launch, LibraryCaches
from torchmatrix.model.errors import InputError

BUNDLE = "/torchmatrix"
# The harness needs these capabilities to isolate launches and to become the image's user. No
# workload keeps them.
_TO_MOUNT = ("SYS_ADMIN", "NET_ADMIN", "SYS_CHROOT", "CHOWN", "SETUID", "SETGID")
# NCCL needs the NUMA system calls, which Docker's filter allows only with this capability. The
# calls themselves do not need it, so a workload does not keep this one either.
_FOR_NUMA = ("SYS_NICE",)
# The container's user is not the files' owner, and could neither read nor replace a private one.
_FOR_THE_USERS_FILES = ("DAC_OVERRIDE", "FOWNER")


@dataclass(frozen=True)
class SharedFiles:
    mounts: tuple[Path, ...] = ()  # Each is mounted at the path that it has on the host.
    writable: tuple[Path, ...] = ()  # These mounts are not read-only.
    home_folders: tuple[Path, ...] = ()
    caches: LibraryCaches = LibraryCaches()  # noqa: RUF009
    downloads: Path | None = None  # The harness writes here, and workloads do not.
    may_mount: bool = False

    def host_config(self) -> dict[str, Any]:
        places = {str(path): path for path in (*self.mounts, *filter(None, [self.downloads]))}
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
            capabilities += (*_TO_MOUNT, *_FOR_NUMA)
            security.append("apparmor=unconfined")  # Docker's AppArmor profile forbids every mount.
        return {"mounts": mounts, "cap_add": capabilities, "security_opt": security}

    def access(self, user: str, *, has_network: bool) -> Access:
        mounts = [*map(str, self.mounts), *([HOME_FOLDERS] if self.home_folders else [])]
        mounts += [str(self.downloads)] if self.downloads else []
        return Access(
            mounts=mounts,
            writable=[*map(str, self.writable)],
            caches=self.caches.paths,
            downloads=str(self.downloads or f"{BUNDLE}/downloads"),
            sockets=self._sockets(),
            is_container=True,
            has_network=has_network,
            user=user,
            home=str(Path.home()) if mounts else "",
        )

    def _is_writable(self, path: Path) -> bool:
        return path == self.downloads or any(
            path.is_relative_to(folder) for folder in self.writable
        )

    def _sockets(self) -> list[str]:
        """Return where the container finds those of the host's Unix sockets that are mounted."""
        try:
            sockets = [Path(path) for path in socket_paths(Path("/proc/net/unix").read_bytes())]
        except OSError:  # Only Linux has this table.
            return []
        # A folder of the home that is also named as a mount is in the container twice.
        places = [(path.resolve(), path) for path in self.mounts]
        places += [(path.resolve(), Path(HOME_FOLDERS, path.name)) for path in self.home_folders]
        return [
            str(place / socket.relative_to(source))
            for socket in map(Path.resolve, sockets)
            for source, place in places
            if socket.is_relative_to(source)
        ]


def shared_files(launch: Launch, *, is_local: bool) -> list[SharedFiles]:
    """Return the ways to share the user's files with a container, the best one first.

    There are several because an engine may refuse the folders of the home directory, as on NFS, or
    the right to mount.
    """
    writable = launch.mounts if Path("/") in launch.writable else launch.writable
    named = tuple(dict.fromkeys([*launch.mounts, *writable]))
    if named and not is_local:
        raise InputError(
            f"cannot mount {named[0]}: the Docker engine is on another host",
            "run torchmatrix on that host, or move the data into the project's folder",
        )
    if not launch.runs_users_code:
        return [SharedFiles()]
    caches = launch.caches if is_local else LibraryCaches()
    logins = caches.logins if launch.network else ()
    mounts = tuple(dict.fromkeys([*named, *caches.folders, *logins]))
    downloads = launch.downloads if is_local else None
    least = SharedFiles(mounts, writable, caches=caches, downloads=downloads)
    # With a network, a workload gets none of the home's folders, since it could send them away.
    is_closed = is_local and not launch.network
    layered = replace(least, may_mount=True)
    best = replace(layered, home_folders=_home_folders() if is_closed else ())
    return [best, layered, least] if best.home_folders else [layered, least]


def _home_folders() -> tuple[Path, ...]:
    """Return the folders of the home directory, except hidden ones, which hold keys and logins."""
    with suppress(OSError, RuntimeError):
        if sys.platform == "linux" and Path.home() != Path("/"):
            visible = (path for path in Path.home().iterdir() if not path.name.startswith("."))
            return tuple(
                sorted(folder for folder in visible if os.access(f"{folder}/", os.R_OK | os.X_OK))
            )
    return ()
