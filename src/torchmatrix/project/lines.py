"""One requirement as a Dependency, and where in its file it stands."""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchmatrix.model.build import Tree
from torchmatrix.model.dependencies import Dependency
from torchmatrix.model.errors import InputError
from torchmatrix.model.settings import redact

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".zip", ".tar.bz2")
_PASSWORD = re.compile(r"https?://[^/\s]*@|://[^/\s:@]*:(?!\d+/)\S*@")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{shown(path)}: not valid TOML: {error}") from None


def shown(path: Path) -> str:
    """As the user would type it from here, and never a whole path of this host."""
    relative = os.path.relpath(path)
    return path.name if relative.startswith("../../") else relative


def origin_of(path: Path, pattern: str) -> str:
    """The first line that fits, in a format whose parser keeps no line numbers."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    number = next((n for n, line in enumerate(lines, 1) if re.search(pattern, line, re.I)), None)
    return f"{shown(path)}:{number}" if number else shown(path)


def name_pattern(name: str) -> str:
    return "[-_.]+".join(map(re.escape, re.split(r"[-_.]+", name))) + r"(?![\w.-])"


def refuse_password(text: str, origin: str) -> None:
    if _PASSWORD.search(text):
        raise InputError(
            f"{origin}: a password or token in a URL would be stored in the image",
            "use git+ssh for a repository, or mirrors.pypi in the matrix file for an index",
        )


def dependency(text: str, origin: str, folder: Path) -> Dependency:
    """`text` is a requirement, a URL, or a path from `folder`."""
    refuse_password(text, origin)
    place, _, marker = (part.strip() for part in text.partition(";"))
    marker = f" ; {marker}" if marker else ""
    if re.match(r"[a-z+]+://|file:", place):
        egg = parse_qs(urlsplit(place).fragment).get("egg", [""])[0].partition("[")[0]
        return _at(Dependency(canonicalize_name(egg), text, origin), place, marker, folder)
    path, bracket, extras = place.partition("[")
    if "@" not in place and (path.startswith(".") or "/" in path or path.endswith(_ARCHIVES)):
        return Dependency("", bracket + extras + marker, origin, path=_absolute(folder / path))
    try:
        parsed = Requirement(text)
    except InvalidRequirement as error:
        cause = str(error).splitlines()[0]
        raise InputError(f'{origin}: "{redact(text)}" is not a requirement ({cause})') from None
    found = Dependency(canonicalize_name(parsed.name), str(parsed), origin)
    if not parsed.url:
        return found
    extras = f"[{','.join(sorted(parsed.extras))}]" if parsed.extras else ""
    return _at(found, parsed.url, extras + (f" ; {parsed.marker}" if parsed.marker else ""), folder)


def _at(found: Dependency, url: str, suffix: str, folder: Path) -> Dependency:
    """pip fetches it, unless that needs this host's files or ssh keys."""
    parts = urlsplit(url)
    if parts.scheme in ("file", ""):
        return replace(found, text=suffix, path=_absolute(folder / unquote(parts.path)))
    if parts.scheme not in ("git+ssh", "git+file"):
        return found
    path, _, ref = parts.path.partition("@")
    repo = unquote(path) if parts.scheme == "git+file" else f"ssh://{parts.netloc}{path}"
    subdirectory = parse_qs(parts.fragment).get("subdirectory", [""])[0]
    return replace(found, text=suffix, tree=Tree(repo, ref or None), subdirectory=subdirectory)


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))
