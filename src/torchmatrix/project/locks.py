"""Lock files: uv.lock, poetry.lock and pylock.toml."""

import re
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchmatrix.model.dependencies import Dependencies, Dependency
from torchmatrix.model.errors import InputError
from torchmatrix.model.settings import redact
from torchmatrix.project.lines import dependency, name_pattern, origin_of, read_toml, shown
from torchmatrix.project.manifests import index_options, read_pyproject
from torchmatrix.project.requirements import read_requirements
from torchmatrix.system.scratch import scratch

# Without the network, and whether or not the lock is up to date. The default groups are included.
_EXPORT = ("export", "--frozen", "--offline", "--no-hashes", "--no-annotate", "--no-header")


def read_uv_lock(lock: Path, project: Path) -> Dependencies:
    """`project` is the lock's folder, or a member of its workspace."""
    from uv import find_uv_bin

    command = [find_uv_bin(), *_EXPORT, "--no-cache", "--no-python-downloads", "--color=never"]
    done = subprocess.run(command, cwd=project, capture_output=True, encoding="utf-8")
    if done.returncode:
        cause = " ".join(redact(done.stderr).split()).replace(f"{lock.parent}/", "")
        raise InputError(f"{shown(lock)}: uv cannot read it ({cause})", "run `uv lock`")
    lines = done.stdout.splitlines()

    def origin_of_line(number: int) -> str:
        name = re.match(r"\w[\w.-]*", lines[number - 1])
        return _origin(lock, name[0]) if name else shown(lock)

    with scratch() as folder:
        (folder / "requirements.txt").write_text(done.stdout, encoding="utf-8")
        found = read_requirements(folder / "requirements.txt", lock.parent, origin_of_line)
    content = read_toml(lock)
    return replace(
        found,
        files=(shown(lock),),
        options=index_options(project / "pyproject.toml"),
        python=content.get("requires-python", ""),
        torch=_torch_among(content.get("package", ())),
    )


def read_poetry_lock(lock: Path, project: Path) -> Dependencies:
    """The lock holds every group and platform, so it only pins what the project asks for."""
    packages = read_toml(lock).get("package", ())
    counts = Counter(package["name"] for package in packages)
    pins = [
        _poetry_package(package, lock)
        for package in packages
        if counts[package["name"]] == 1 or isinstance(package.get("markers"), str)
    ]
    placed = {pin.name for pin in pins if not pin.is_constraint}
    asked = read_pyproject(project / "pyproject.toml", project)
    wanted = [package for package in asked.packages if package.name not in placed]
    return replace(
        asked, packages=(*wanted, *pins), files=(shown(lock),), torch=_torch_among(packages)
    )


def _poetry_package(package: dict[str, Any], lock: Path) -> Dependency:
    name, source = package["name"], package.get("source", {})
    origin, kind = _origin(lock, name), source.get("type")
    marker = f" ; {package['markers']}" if isinstance(package.get("markers"), str) else ""
    if kind == "git":
        url = _git_url(source["url"], source["resolved_reference"], source.get("subdirectory"))
    elif kind in ("directory", "file"):
        url = (lock.parent / source["url"]).absolute().as_uri()
    elif kind == "url":
        url = source["url"]
    else:
        pin = dependency(f"{name}=={package['version']}{marker}", origin, lock.parent)
        return replace(pin, is_constraint=True)
    found = dependency(f"{name} @ {url}{marker}", origin, lock.parent)
    return replace(found, is_editable=bool(package.get("develop")))


def read_pylock(lock: Path, _project: Path) -> Dependencies:
    content = read_toml(lock)
    packages = content.get("packages", ())
    return Dependencies(
        packages=tuple(_pylock_package(package, lock) for package in packages),
        files=(shown(lock),),
        python=content.get("requires-python", ""),
        torch=_torch_among(packages),
    )


def _pylock_package(package: dict[str, Any], lock: Path) -> Dependency:
    name = package["name"]
    marker = f" ; {package['marker']}" if "marker" in package else ""
    place = package.get("vcs") or package.get("directory") or package.get("archive")
    if not place:
        version = f"=={package['version']}" if "version" in package else ""
        return dependency(name + version + marker, _origin(lock, name), lock.parent)
    url = place.get("url") or (lock.parent / place["path"]).absolute().as_uri()
    if "vcs" in package:
        url = _git_url(url, place["commit-id"], place.get("subdirectory"))
    found = dependency(f"{name} @ {url}{marker}", _origin(lock, name), lock.parent)
    return replace(found, is_editable=bool(place.get("editable")))


def _git_url(repo: str, commit: str, subdirectory: str | None) -> str:
    url = repo if "://" in repo else f"ssh://{repo.replace(':', '/', 1)}"
    return f"git+{url}@{commit}" + (f"#subdirectory={subdirectory}" if subdirectory else "")


def _origin(lock: Path, name: str) -> str:
    return origin_of(lock, rf'^name = "{name_pattern(name)}')


def _torch_among(packages: list[dict[str, Any]]) -> str:
    """Locks hold one for each platform or index. Empty unless they are all of one release."""
    versions = {p.get("version", "").partition("+")[0] for p in packages if p["name"] == "torch"}
    return versions.pop() if len(versions) == 1 else ""
