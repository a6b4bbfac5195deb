"""The folders in which an engine on this host keeps its images and volumes."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_CONTAINERD_CONFIG = Path("/etc/containerd/config.toml")


def storage_folders(info: Mapping[str, Any]) -> list[Path]:
    """With containerd's store, the default from Docker 29, images lie outside Docker's folder."""
    folders = [Path(info["DockerRootDir"])] if info.get("DockerRootDir") else []
    if dict(info.get("DriverStatus") or ()).get("driver-type", "").startswith("io.containerd"):
        folders.append(_containerd_root())
    return folders


def _containerd_root() -> Path:
    with suppress(OSError):
        config = _CONTAINERD_CONFIG.read_text(errors="replace")
        if moved := re.search(r"""^root\s*=\s*["'](.+?)["']""", config, re.M):
            return Path(moved[1])
    return Path("/var/lib/containerd")
