"""Finds and reads the .env files of a project."""

import io
import logging
import os
import re
from collections import deque
from functools import cache
from pathlib import Path

_NAME = re.compile(r"\.env(rc)?($|[._-])", re.I)  # such as .env, prod.env and .env.local
_NOT_THE_USERS = {".git", ".hg", "__pycache__", "node_modules", "site-packages"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
_MOST_FOLDERS = 50_000  # A project may hold a data set, or be the user's home folder.
_MOST_BYTES = 1 << 20


def is_env_file(name: str) -> bool:
    return bool(_NAME.search(name))


@cache
def find_env_files(root: Path) -> tuple[Path, ...]:
    """Search the folder and its subfolders, nearest first, whether or not git ignores them."""
    files: list[Path] = []
    pending = deque([os.fspath(root)])
    visited: set[tuple[int, int]] = set()  # Links are followed, and may lead in a circle.
    while pending and len(visited) < _MOST_FOLDERS:
        folder = pending.popleft()
        try:
            status = os.stat(folder)  # noqa: PTH116
            if (status.st_dev, status.st_ino) in visited:
                continue
            visited.add((status.st_dev, status.st_ino))
            entries = list(os.scandir(folder))
        except OSError:
            continue
        files += [Path(entry.path) for entry in entries if is_env_file(entry.name)]
        is_environment = any(entry.name in _ENVIRONMENT_MARKS for entry in entries)
        if len(visited) == 1 or not is_environment:
            pending.extend(entry.path for entry in entries if _may_hold_env_files(entry))
    return tuple(files)


def _may_hold_env_files(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.name not in _NOT_THE_USERS and entry.is_dir()
    except OSError:  # It is a link that cannot be followed.
        return False


def read_env_file(path: Path) -> dict[str, str]:
    """Return the variables that the file sets, or none if it cannot be read."""
    from dotenv import dotenv_values

    logging.getLogger("dotenv").setLevel(logging.ERROR)  # Odd lines are not ours to warn of.
    try:
        if not path.is_file():  # It may be a virtual environment, or a pipe that would block.
            return {}
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            values = dotenv_values(stream=io.StringIO(file.read(_MOST_BYTES)))
    except OSError:
        return {}
    return {name: value for name, value in values.items() if value}
