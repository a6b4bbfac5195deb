"""Joins the indexes in a project's files with those that uv and pip are configured with."""

from collections.abc import Sequence
from pathlib import Path

from torchmatrix.model.dependencies import PYPI_URLS, Index
from torchmatrix.project import uv_config
from torchmatrix.project.lines import is_wheel_index
from torchmatrix.project.pip_config import pip_indexes


def pypi_mirror() -> Index | None:
    """Return the index that this host uses in place of PyPI, which torch comes from too."""
    indexes = _of_host()
    default = _default_among(indexes)
    # With PyPI itself as an extra index, the default one holds only the user's own packages.
    lists_pypi = any(
        index.url.rstrip("/") in PYPI_URLS and not index.replaces_pypi for index in indexes
    )
    return default if default and default.url.startswith("http") and not lists_pypi else None


def conflicting_defaults() -> tuple[Index, Index] | None:
    """Return the default indexes of uv and pip if they differ, with the one in use first."""
    indexes = _of_host()
    of_pip = _default_among(pip_indexes())
    of_uv = _default_among([*uv_config.indexes_in_variables(), *uv_config.indexes_of_host()])
    if not (of_uv and of_pip) or of_uv.url.rstrip("/") == of_pip.url.rstrip("/"):
        return None
    return (of_uv, of_pip) if _default_among(indexes) == of_uv else (of_pip, of_uv)


def indexes_for(folders: Sequence[Path], listed: Sequence[Index] = ()) -> tuple[Index, ...]:
    """Return the indexes that any package may come from, the highest priority first.

    `folders` are where the user would run uv, and `listed` is what the dependency files name.
    """
    host = _of_host()
    # The mirror is a setting of its own, which the matrix file may override.
    default = [] if pypi_mirror() else [_default_among(host)]
    candidates = [
        *(index for index in uv_config.indexes_in_variables() if not index.replaces_pypi),
        *(index for folder in folders for index in uv_config.indexes_of_project(folder)),
        *listed,
        *(index for index in host if not (index.replaces_pypi and index.url)),
        *filter(None, default),
    ]
    # As in uv, an index hides a later one of the same name.
    by_name: dict[object, Index] = {}
    for index in candidates:
        by_name.setdefault(index.name or index, index)
    usable = (
        candidate
        for candidate in by_name.values()
        if not (candidate.is_explicit or is_wheel_index(candidate))
    )
    return tuple(dict.fromkeys(usable))


def _of_host() -> list[Index]:
    """Return this host's indexes: those from variables before files, and uv's before pip's."""
    indexes = [*uv_config.indexes_in_variables(), *uv_config.indexes_of_host(), *pip_indexes()]
    return sorted(indexes, key=lambda index: not index.origin.startswith(("UV_", "PIP_")))


def _default_among(indexes: Sequence[Index]) -> Index | None:
    return next((index for index in indexes if index.replaces_pypi and index.url), None)
