"""Lock files. In each, its tool has written down which group and platform needs which package."""

import subprocess
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from torchmatrix.model.dependencies import PYPI, Dependencies, Dependency, Index, Parts
from torchmatrix.model.errors import InputError
from torchmatrix.model.settings import redact
from torchmatrix.project.lines import (
    absolute,
    at,
    dependency,
    for_choice,
    from_url,
    git_url,
    index_at,
    origin_in_lock,
    read_toml,
    shown,
)
from torchmatrix.project.pyproject import Pyproject

# This exports without the network, whether or not the lock is up to date. It asks for requirements
# lines, since for pylock's format uv would download every file that has no hash.
_EXPORT = "export --frozen --offline --no-cache --no-python-downloads --no-hashes --no-annotate"


def read_uv_lock(lock: Path, project: Path, choice: Parts) -> Dependencies:
    """`project` is the lock's folder, or a member of its workspace."""
    from uv import find_uv_bin

    flags = [
        *(f"--extra={extra}" for extra in choice.extras),
        *(f"--group={group}" for group in choice.groups),
    ]
    command = [find_uv_bin(), *_EXPORT.split(), "--no-header", "--color=never", *flags]
    command.append("--no-config")  # Its settings may ask for another version of uv than ours.
    process = subprocess.run(command, cwd=project, capture_output=True, encoding="utf-8")
    if process.returncode:
        cause = " ".join(redact(process.stderr).split()).replace(f"{lock.parent}/", "")
        raise InputError(f"{shown(lock)}: uv cannot read it ({cause})", "run `uv lock`")
    content, origin = read_toml(lock), origin_in_lock(lock)
    pins = []
    for line in process.stdout.splitlines():
        pin = dependency(line.removeprefix("-e "), shown(lock), lock.parent)
        pin = _with_uvs_source(pin, content["package"], lock)
        pins.append(
            replace(pin, role="pin", origin=origin(pin.name), is_editable=line[:3] == "-e ")
        )
    python = content.get("requires-python")
    locked = Dependencies(tuple(pins), files=(lock,), pythons=(python,) if python else ())
    return locked + Pyproject(project).settings()


def _with_uvs_source(pin: Dependency, entries: list[dict[str, Any]], lock: Path) -> Dependency:
    """Add from the lock what uv's exported line lacks: its index, its hashes, and a path's name."""

    def is_it(entry: dict[str, Any]) -> bool:
        if pin.path:
            return any(
                absolute(lock.parent / place) == pin.path for place in entry["source"].values()
            )
        return entry["name"] == pin.name and (pin.is_direct or entry["version"] == pin.version)

    # If both PyPI and a private index have that release, take the private one.
    entry = min(
        filter(is_it, entries), key=lambda candidate: candidate["source"].get("registry") == PYPI
    )
    files = [*entry.get("wheels", ()), *([entry["sdist"]] if "sdist" in entry else [])]
    hashes = tuple(file["hash"] for file in files if "hash" in file)
    specifier = f"=={entry['version']}" if "version" in entry else ""
    pin = replace(pin, name=entry["name"], specifier=specifier, hashes=hashes)
    if not (registry := entry["source"].get("registry")):
        return pin
    urls = [
        file.get("url") or absolute(lock.parent / registry / file["path"]).as_uri()
        for file in files
    ]
    return replace(pin, index=index_at(registry, shown(lock), lock.parent), files=tuple(urls))


def read_pylock(lock: Path, _project: Path, choice: Parts) -> Dependencies:
    return pylock_pins(read_toml(lock), lock, choice)


def pylock_pins(content: dict[str, Any], lock: Path, choice: Parts) -> Dependencies:
    choice += Parts(groups=tuple(map(canonicalize_name, content.get("default-groups", ()))))
    origin = origin_in_lock(lock)
    pins = [_of_pylock(entry, lock.parent, choice, origin) for entry in content.get("packages", ())]
    python = content.get("requires-python")
    return Dependencies(tuple(pins), files=(lock,), pythons=(python,) if python else ())


def _pin(entry: dict[str, Any], origin: Callable[[str], str], marker: str) -> Dependency:
    name = canonicalize_name(entry["name"])
    specifier = f"=={entry['version']}" if "version" in entry else ""
    hashes = tuple(file["hash"] for file in entry.get("files", ()) if "hash" in file)
    return Dependency(name, specifier, origin(name), "pin", marker=marker, hashes=hashes)


def _of_pylock(
    entry: dict[str, Any], folder: Path, choice: Parts, origin: Callable[[str], str]
) -> Dependency:
    def url_of(place: dict[str, Any]) -> str:
        return str(place.get("url") or absolute(folder / place["path"]).as_uri())

    pin = _pin(entry, origin, for_choice(entry.get("marker", ""), choice))
    if vcs := entry.get("vcs"):
        return from_url(
            pin, git_url(url_of(vcs), vcs["commit-id"], vcs.get("subdirectory")), folder
        )
    if directory := entry.get("directory"):
        path = absolute(folder / directory["path"] / directory.get("subdirectory", ""))
        return replace(pin, path=path, is_editable=bool(directory.get("editable")))
    files = [
        *entry.get("wheels", ()),
        *(entry[key] for key in ("sdist", "archive") if key in entry),
    ]
    hashes = [f"{kind}:{text}" for file in files for kind, text in at(file, "hashes").items()]
    pin = replace(pin, hashes=tuple(hashes))
    if archive := entry.get("archive"):
        inside = f"#subdirectory={archive['subdirectory']}" if "subdirectory" in archive else ""
        return from_url(pin, url_of(archive) + inside, folder)
    index = index_at(entry["index"], pin.origin, folder) if "index" in entry else None
    return replace(pin, index=index, files=tuple(map(url_of, files)))


def read_poetry_lock(lock: Path, project: Path, choice: Parts) -> Dependencies:
    content, manifest, origin = read_toml(lock), Pyproject(project), origin_in_lock(lock)
    groups = {"main", *(choice + manifest.default_groups()).groups}
    entries, pins = content.get("package", ()), []
    for entry in entries:
        chosen = [
            group for group in entry.get("groups", ["main"]) if canonicalize_name(group) in groups
        ]
        locked_markers = entry.get("markers", "")
        markers = [
            locked_markers.get(group, "") if isinstance(locked_markers, dict) else locked_markers
            for group in chosen
        ]
        marker = " or ".join(f"({condition})" for condition in markers) if all(markers) else ""
        pin = _pin(entry, origin, for_choice(marker, choice))
        if legacy_files := at(content, "metadata", "files").get(entry["name"]):
            pin = replace(pin, hashes=tuple(file["hash"] for file in legacy_files))
        if chosen:
            pins.append(_from_poetrys_source(pin, entry, lock.parent))
    return _selected(pins, entries, lock, manifest, choice)


def _from_poetrys_source(pin: Dependency, entry: dict[str, Any], folder: Path) -> Dependency:
    source = at(entry, "source")
    kind = source.get("type")
    if kind == "git":
        url = git_url(source["url"], source["resolved_reference"], source.get("subdirectory"))
        return from_url(pin, url, folder)
    if kind in ("directory", "file", "url"):
        return replace(from_url(pin, source["url"], folder), is_editable=bool(entry.get("develop")))
    return replace(pin, index=index_at(source["url"], pin.origin, folder) if kind else Index(PYPI))


def read_pdm_lock(lock: Path, project: Path, choice: Parts) -> Dependencies:
    """Read a pdm.lock, taking every locked group unless some are chosen, as `pdm install` does."""
    content, manifest, origin = read_toml(lock), Pyproject(project), origin_in_lock(lock)
    locked = {canonicalize_name(name) for name in at(content, "metadata").get("groups", ())}
    if locked and (lacking := sorted({*choice.extras, *choice.groups} - locked)):
        raise InputError(f'{shown(lock)} lacks "{lacking[0]}"', f"run `pdm lock -G {lacking[0]}`")
    groups = {"default", *choice.extras, *(choice + manifest.default_groups()).groups}
    entries, pins = content.get("package", ()), []
    for entry in entries:
        if choice and groups.isdisjoint(map(canonicalize_name, entry.get("groups", ["default"]))):
            continue
        pin = _pin(entry, origin, for_choice(entry.get("marker", ""), choice))
        pin = replace(
            pin, files=tuple(file["url"] for file in entry.get("files", ()) if "url" in file)
        )
        url = entry.get("path") or entry.get("url", "").replace("file:///${PROJECT_ROOT}/", "")
        if repo := entry.get("git"):
            url = git_url(repo, entry["revision"], entry.get("subdirectory"))
        pin = from_url(pin, url, lock.parent) if url else pin
        pins.append(replace(pin, is_editable=bool(entry.get("editable"))))
    return _selected(pins, entries, lock, manifest, choice)


def _selected(
    pins: list[Dependency],
    entries: list[dict[str, Any]],
    lock: Path,
    manifest: Pyproject,
    choice: Parts,
) -> Dependencies:
    if all("groups" in entry for entry in entries):
        return Dependencies(tuple(dict.fromkeys(pins)), files=(lock,)) + manifest.settings()
    # An older lock does not say what needs what, and its tool resolves within it again.
    counts = Counter(pin.name for pin in dict.fromkeys(pins))
    limits = [replace(pin, role="constraint") for pin in pins if counts[pin.name] == 1]
    for name in (name for name, count in counts.items() if count > 1):
        forks = [pin for pin in pins if pin.name == name]
        limits.append(_one_of(forks))
    return Dependencies(tuple(limits), files=(lock,)) + manifest.read(choice)


def _one_of(forks: list[Dependency]) -> Dependency:
    """Return a constraint that allows any of a package's several locked versions.

    It is a range of versions, and the hashes keep out the other releases within that range.
    """
    versions = sorted({Version(pin.version).public for pin in forks}, key=Version)
    specifier = f">={versions[0]},<={versions[-1]}" if versions[1:] else f"=={versions[0]}"
    hashes = tuple(text for pin in forks for text in pin.hashes)
    return replace(forks[-1], specifier=specifier, role="constraint", marker="", hashes=hashes)
