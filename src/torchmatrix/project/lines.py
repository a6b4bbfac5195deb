"""One requirement as a Dependency, and where in its file it stands."""

import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchmatrix.model.build import Tree
from torchmatrix.model.dependencies import Dependency, Index, Parts
from torchmatrix.model.errors import InputError
from torchmatrix.model.settings import redact
from torchmatrix.system.credentials import register_index
from torchmatrix.system.paths import with_home

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ARCHIVES = (".whl", ".tar.gz", ".tgz", ".zip", ".tar.bz2")
_QUOTED = r"""["']([^"']*)["']"""
_PASSWORD = re.compile(r"https?://[^/\s]*@|://[^/\s:@]*:(?!\d+/)\S*@")
parse_toml = tomllib.loads


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return parse_toml(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{shown(path)}: not valid TOML: {error}") from None


def shown(path: Path) -> str:
    """Return a path as the user would type it from here, and never as a full path on this host."""
    relative = os.path.relpath(path)
    return path.name if relative.startswith("../../") else relative


def origin_of(path: Path, pattern: str) -> str:
    """Return FILE:LINE for the first line that matches the pattern, or else only the file.

    This is for formats whose parser keeps no line numbers.
    """
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    number = next(
        (position for position, line in enumerate(lines, 1) if re.search(pattern, line, re.I)), None
    )
    return f"{shown(path)}:{number}" if number else shown(path)


def name_pattern(name: str) -> str:
    return "[-_.]+".join(map(re.escape, re.split(r"[-_.]+", name))) + r"(?![\w.-])"


def refuse_password(text: str, origin: str) -> None:
    if _PASSWORD.search(text):
        raise InputError(
            f"{origin}: a password or token in a URL would be stored in the image",
            "take it out of the URL, and give it to git's credential helper or to ~/.netrc",
        )


def origin_in_lock(lock: Path) -> Callable[[str], str]:
    """Return a function that gives a package's FILE:LINE in the lock, from its name.

    A lock is long, so it is read only once.
    """
    lines = lock.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    numbers: dict[str, int] = {}
    for number, line in enumerate(lines, 1):
        if match := re.match(r'name = "(.+)"', line):
            numbers.setdefault(canonicalize_name(match[1]), number)
    place = shown(lock)
    return lambda name: f"{place}:{numbers[name]}" if name in numbers else place


def at(table: Any, *keys: str) -> dict[str, Any]:
    """Return the table under these keys, or an empty one if there is none."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}


def expanded(text: str) -> str:
    """Replace each ${NAME} with the value of that environment variable, if it is set."""
    return re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], match[0]), text)


def index_at(place: str, origin: str, folder: Path, login_prefix: str = "", **kind: Any) -> Index:
    """Return the index at a URL or at a path from `folder`. Its login is stored separately."""
    if "://" not in place:
        path = folder / with_home(place.removeprefix("file:"))
        return Index(absolute(path).as_uri(), origin=origin, **kind)
    try:
        # This raises ValueError if a slash in a password has ended the host's name early.
        _ = urlsplit(place).port
        return Index(register_index(place, login_prefix), origin=origin, **kind)
    except ValueError:
        cause = f"{origin}: the URL of an index is malformed"
        raise InputError(cause, "percent-encode its password") from None


def login_prefix(tool: str, name: str) -> str:
    """Return the prefix of the variables with a named index's login, such as UV_INDEX_MY_INDEX."""
    return name and f"{tool}_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"


def is_wheel_index(index: Index) -> bool:
    """Return whether an index is laid out like PyTorch's, with the wheels of one CUDA version."""
    return bool(
        re.search(
            r"/whl/((nightly|test)/)?(cpu|cu\d+|rocm[\d.]+|xpu|torch_\w+\.html)/?$", index.url
        )
    )


def dependency(text: str, origin: str, folder: Path) -> Dependency:
    """`text` is a requirement, a URL, or a path from `folder`."""
    refuse_password(text, origin)
    place, _, marker = (part.strip() for part in text.partition(";"))
    path, _, extras = place.partition("[")
    try:
        if re.match(r"[a-z+]+://|file:", place):
            egg = parse_qs(urlsplit(place).fragment).get("egg", [""])[0].partition("[")[0]
            package = Dependency(canonicalize_name(egg), origin=origin, marker=_checked(marker))
            return from_url(package, place, folder)
        if "@" not in place and (path.startswith(".") or "/" in path or path.endswith(ARCHIVES)):
            names = tuple(re.findall(r"[\w.-]+", extras))
            package = Dependency("", origin=origin, extras=names, marker=_checked(marker))
            return replace(package, path=absolute(folder / path.strip()))
        parsed = Requirement(text)
    except (InvalidRequirement, InvalidMarker) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f'{origin}: "{redact(text)}" is not a requirement ({cause})') from None
    package = Dependency(
        canonicalize_name(parsed.name),
        str(parsed.specifier),
        origin,
        extras=tuple(sorted(parsed.extras)),
        marker=str(parsed.marker or ""),
    )
    return from_url(package, parsed.url, folder) if parsed.url else package


def _checked(marker: str) -> str:
    return marker and str(Marker(marker))


def from_url(package: Dependency, url: str, folder: Path) -> Dependency:
    """A repository becomes a tree, which the host fetches with its own keys and git logins."""
    refuse_password(url, package.origin)
    parts = urlsplit(url)
    if parts.scheme in ("file", ""):
        return replace(package, path=absolute(folder / unquote(parts.path)))
    if not parts.scheme.startswith("git+"):
        return replace(package, url=url)
    path, _, ref = parts.path.partition("@")
    scheme = parts.scheme.removeprefix("git+")
    repo = unquote(path) if scheme == "file" else f"{scheme}://{parts.netloc}{path}"
    subdirectory = parse_qs(parts.fragment).get("subdirectory", [""])[0]
    return replace(package, tree=Tree(repo, unquote(ref) or None), subdirectory=subdirectory)


def git_url(repo: str, ref: str | None, subdirectory: str | None) -> str:
    url = repo.removeprefix("git+") if "://" in repo else f"ssh://{repo.replace(':', '/', 1)}"
    url = f"git+{url}@{ref}" if ref else f"git+{url}"
    return f"{url}#subdirectory={subdirectory}" if subdirectory else url


def from_git_table(package: Dependency, table: dict[str, Any], folder: Path) -> Dependency:
    """Return the dependency with the repository that a table of uv's or pixi's names."""
    ref = table.get("rev") or table.get("tag") or table.get("branch")
    return from_url(package, git_url(table["git"], ref, table.get("subdirectory")), folder)


def for_choice(marker: str, choice: Parts) -> str:
    """Return the marker with its tests of extras and groups already decided.

    When the marker is evaluated later, only the platform is known.
    """

    def decided(holds: bool) -> str:
        return 'os_name != ""' if holds else 'os_name == ""'

    def of_extra(match: re.Match[str]) -> str:
        return decided((canonicalize_name(match[2]) in choice.extras) == (match[1] == "=="))

    def of_set(match: re.Match[str]) -> str:
        chosen = choice.extras if match[3] == "extras" else choice.groups
        return decided((canonicalize_name(match[1]) in chosen) != bool(match[2]))

    marker = re.sub(rf"\bextra *(==|!=) *{_QUOTED}", of_extra, marker)
    return _checked(re.sub(rf"{_QUOTED} *(not )?in (extras|dependency_groups)", of_set, marker))


def absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))
