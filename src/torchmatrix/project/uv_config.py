"""The indexes that uv is configured with, from its variables and its configuration files.

uv can print their URLs, but not their names, which select their logins, nor their formats. So the
files are read here, in uv's order. The tests compare the outcome with uv's own.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchmatrix.model.dependencies import NO_INDEX, Index
from torchmatrix.model.errors import InputError
from torchmatrix.project.lines import at, index_at, login_prefix, read_toml, shown
from torchmatrix.system.clients import first_variable, is_true
from torchmatrix.system.paths import with_home


def indexes_in_variables() -> list[Index]:
    def read(variable: str, separator: str | None = None, **kind: bool) -> Iterator[Index]:
        for entry in filter(None, os.environ.get(variable, "").split(separator)):
            named = re.fullmatch(r"([\w.-]+)=(.+)", entry)
            name, place = named.groups() if named else ("", entry.strip())
            yield _index(place, variable, Path.cwd(), name, **kind)

    return [
        *read("UV_INDEX"),
        *read("UV_EXTRA_INDEX_URL"),
        *read("UV_FIND_LINKS", ",", is_flat=True),
        *read("UV_DEFAULT_INDEX", replaces_pypi=True),
        *read("UV_INDEX_URL", replaces_pypi=True),
    ]


def discovers_files() -> bool:
    """Return False if the user has told uv not to look for configuration files."""
    return not (first_variable("UV_CONFIG_FILE") or is_true(first_variable("UV_NO_CONFIG")))


def indexes_of_project(folder: Path) -> list[Index]:
    """Read the nearest uv.toml, or pyproject.toml with a [tool.uv] table, at or above `folder`."""
    for parent in (folder, *folder.parents) if discovers_files() else ():
        if (parent / "uv.toml").is_file():
            return _in_file(parent / "uv.toml")
        manifest, tools = parent / "pyproject.toml", {}
        with suppress(InputError, OSError):  # uv also skips a pyproject.toml that it cannot read.
            tools = at(read_toml(manifest), "tool")
        if "uv" in tools:
            return indexes_in_table(at(tools, "uv"), manifest)
    return []


def indexes_of_host() -> list[Index]:
    """Read the user's uv.toml and then the system's, or else the file of UV_CONFIG_FILE."""
    if named := first_variable("UV_CONFIG_FILE"):
        return _in_file(with_home(named).absolute())
    if not discovers_files():
        return []
    user = [first_variable("XDG_CONFIG_HOME") or str(Path.home() / ".config")]
    system = [*(first_variable("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    indexes = []
    for folders in [user] if is_true(first_variable("UV_NO_SYSTEM_CONFIG")) else [user, system]:
        paths = (Path(folder, "uv/uv.toml") for folder in folders)
        if path := next(filter(os.path.isfile, paths), None):
            indexes += _in_file(path)
    return indexes


def indexes_in_table(table: dict[str, Any], path: Path) -> list[Index]:
    """Read the top of a uv.toml or a [tool.uv] table, and the table for `uv pip` below it."""
    try:
        return [index for part in (table, at(table, "pip")) for index in _listed_in(part, path)]
    except (KeyError, TypeError, AttributeError):
        raise InputError(
            f"{_named(path)}: an index is not written as uv expects it",
            'give each [[index]] a "url", and write "extra-index-url" and "find-links" as lists',
        ) from None


def _in_file(path: Path) -> list[Index]:
    try:
        return indexes_in_table(read_toml(path), path)
    except OSError as error:
        raise InputError(f"uv's configuration {path} cannot be read: {error.strerror}") from None


def _listed_in(table: dict[str, Any], path: Path) -> Iterator[Index]:
    origin, folder = _named(path), path.parent
    for entry in table.get("index", ()):
        yield _index(
            entry["url"],
            origin,
            folder,
            entry.get("name", ""),
            is_flat=entry.get("format") == "flat",
            replaces_pypi=bool(entry.get("default")),
            is_explicit=bool(entry.get("explicit")),
            needs_login=entry.get("authenticate") == "always",
            ignored_statuses=tuple(entry.get("ignore-error-codes", ())),
        )
    for key in ("extra-index-url", "find-links"):
        if not isinstance(places := table.get(key, []), list):
            raise TypeError(key)
        for place in places:
            yield _index(place, origin, folder, is_flat=key == "find-links")
    if url := table.get("index-url"):
        yield _index(url, origin, folder, replaces_pypi=True)
    if table.get("no-index"):
        yield NO_INDEX


def _index(place: str, origin: str, folder: Path, name: str = "", **kind: Any) -> Index:
    return index_at(place, origin, folder, login_prefix("UV_INDEX", name), name=name, **kind)


def _named(path: Path) -> str:
    """Name a file for a message. The host's is uv/uv.toml, to tell it from the project's."""
    return "uv/uv.toml" if path.match("uv/uv.toml") else shown(path)
