"""The wheels that an index lists."""

import re
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from torchmatrix.model.build import Platform
from torchmatrix.model.errors import UnreachableError
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.system.credentials import login_for

if TYPE_CHECKING:
    import requests
    from pypi_simple import DistributionPackage

TIMEOUT = (4, 30)
LOGIN_PLACES = "~/.netrc, `uv auth login`, or UV_INDEX_<NAME>_USERNAME and _PASSWORD"


def wheels_on(
    index: str | None, project: str, lookup: Lookup, *, optional: bool = False
) -> list[tuple[str, str]]:
    """Return the version and the Python of each of a project's wheels on an index.

    Prereleases count only where there is nothing else.
    """
    names = lookup.answers.recall(
        ("wheels", index, project),
        lambda: _list_files(index, project, lookup, optional),
        remember_unreachable=optional,
    )
    for prereleases in (False, True):
        parsed = {wheel_versions(name, lookup.platform, prereleases=prereleases) for name in names}
        if wheels := sorted(wheel for wheel in parsed if wheel):
            return wheels
    return []


def wheel_versions(name: str, platform: Platform, *, prereleases: bool) -> tuple[str, str] | None:
    """Return a wheel's version and Python from its file name, or None if we cannot use it."""
    version, interpreters = wheel_for(name, platform, prereleases=prereleases) or ("", [])
    pythons = [f"3.{tag.removeprefix('cp3')}" for tag in interpreters if tag.startswith("cp3")]
    return (version, pythons[0]) if pythons else None


def wheel_for(name: str, platform: Platform, *, prereleases: bool) -> tuple[str, list[str]] | None:
    """Return a wheel's version and its interpreters, such as cp312 or py3.

    Return None if the wheel is for another platform.
    """
    from packaging.utils import parse_wheel_filename

    try:
        _, version, _, tags = parse_wheel_filename(name)
    except ValueError:
        return None
    if not prereleases and version.public != version.base_version:
        return None
    system = {"linux": r"(many)?linux", "darwin": "macosx"}.get(platform.system, platform.system)
    machine = {"aarch64": "(aarch64|arm64)"}.get(platform.machine, platform.machine)
    interpreters = sorted(
        tag.interpreter
        for tag in tags
        if not tag.abi.endswith("t")  # Free-threaded wheels have an ABI tag that ends in t.
        and re.match(f"any$|{system}.*{machine}", tag.platform)
    )
    return (version.public, interpreters) if interpreters else None


def http_for(url: str, lookup: Lookup) -> "requests.Session":
    import requests

    http = requests.Session()
    http.verify = str(lookup.settings.ca_bundle or "") or True
    if login := login_for(url, lookup.settings.credentials):
        http.auth = (login.user, login.password)
    return http


def _list_files(index: str | None, project: str, lookup: Lookup, optional: bool) -> list[str]:
    return [package.filename for package in packages_on(index, project, lookup, optional=optional)]


def file_name(url: str) -> str:
    return unquote(urlsplit(url).path).rpartition("/")[2]


def packages_on(
    index: str | None, project: str, lookup: Lookup, *, optional: bool = False, yanked: bool = False
) -> "list[DistributionPackage]":
    import pypi_simple
    import requests

    url = index or pypi_simple.PYPI_SIMPLE_ENDPOINT
    with pypi_simple.PyPISimple(url, session=http_for(url, lookup)) as client:
        try:
            page = client.get_project_page(project, timeout=TIMEOUT)
        except pypi_simple.NoSuchProjectError:
            return []
        except (requests.RequestException, pypi_simple.UnsupportedContentTypeError) as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            if optional and status == 403:  # PyTorch's index answers 403 for "not found".
                return []
            cause = f"HTTP {status}" if status else type(error).__name__
            raise UnreachableError(
                f"cannot list {project} on {index or 'PyPI'} ({cause})",
                "check the URL, its credentials, and the mirrors and proxy settings",
            ) from None
    return [package for package in page.packages if yanked or not package.is_yanked]
