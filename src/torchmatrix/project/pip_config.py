"""The indexes that `pip install` is configured with, from pip's variables and pip.conf."""

import configparser
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from torchmatrix.model.dependencies import NO_INDEX, Index
from torchmatrix.model.errors import InputError
from torchmatrix.project.lines import index_at
from torchmatrix.system.clients import first_variable, is_true


def pip_indexes() -> list[Index]:
    config = _read_files()

    def setting(key: str) -> tuple[str, str]:
        """Return a setting's value and where it was set.

        A value from one place replaces that from another, and does not add to it.
        """
        variable = "PIP_" + key.upper().replace("-", "_")
        if value := os.environ.get(variable):
            return value, variable
        values = (config.get(section, key, fallback="") for section in ("install", "global"))
        return next(filter(None, values), ""), "pip.conf"

    def listed(key: str, **kind: Any) -> Iterator[Index]:
        places, origin = setting(key)
        for place in places.split():
            index = index_at(place, origin, Path.cwd(), **kind)
            # Images often name a folder of wheels that is missing or empty, which pip passes over.
            if not index.folder or index.folder.is_file() or any(index.folder.glob("*")):
                yield index

    folders = list(listed("find-links", is_flat=True))
    if is_true(setting("no-index")[0]):
        return [*folders, NO_INDEX]
    return [*listed("extra-index-url"), *folders, *listed("index-url", replaces_pypi=True)]


class _PipConfig(configparser.RawConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr.lower().replace("_", "-").removeprefix("--")


def _read_files() -> _PipConfig:
    config = _PipConfig()
    for path in _files():
        try:
            config.read(path)
        except (configparser.Error, UnicodeError):
            # The parser's own message quotes the line, which may hold a password.
            raise InputError(
                f"pip's configuration {path} is not valid, so its indexes are not known",
                "`pip config list` shows the mistake",
            ) from None
    return config


def _files() -> list[Path]:
    """Return the files that pip reads. A later one overrides an earlier one."""
    named = first_variable("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    folders = [*platformdirs.site_config_dir("pip", multipath=True).split(os.pathsep), "/etc"]
    if not (named and Path(named).exists()):
        folders += [str(Path.home() / ".pip")]
        if sys.platform == "darwin":  # On macOS, pip falls back to this folder.
            folders += [str(Path.home() / ".config/pip")]
        folders += [platformdirs.user_config_dir("pip")]
    # The user's pip is that of the active environment, which torchmatrix need not be installed in.
    folders += [first_variable("VIRTUAL_ENV", "CONDA_PREFIX") or sys.prefix]
    return [*(Path(folder, "pip.conf") for folder in folders), *([Path(named)] if named else [])]
