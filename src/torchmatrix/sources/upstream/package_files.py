"""The file behind a pin. One from a private index is fetched by the host, with its logins."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache as memoised
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from packaging import tags
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from torchmatrix.model.dependencies import NO_INDEX, PYPI, PYPI_URLS, Dependency, Index, Target
from torchmatrix.model.errors import BuildError, UnreachableError
from torchmatrix.model.names import digest
from torchmatrix.model.settings import PYTORCH_INDEX
from torchmatrix.sources.upstream.indexes import (
    LOGIN_PLACES,
    TIMEOUT,
    file_name,
    http_for,
    packages_on,
)
from torchmatrix.sources.upstream.lookup import FRESH_SECONDS, Lookup
from torchmatrix.system.credentials import login_for
from torchmatrix.system.paths import cache
from torchmatrix.system.scratch import scratch

PYPI_FILES = "files.pythonhosted.org"
PUBLIC = Index(PYPI)
GLIBC = 35  # Ubuntu 22.04, the oldest image that builds start from, has glibc 2.35.


def located(pin: Dependency, indexes: Sequence[Index], lookup: Lookup) -> Dependency:
    """Return the pin with PUBLIC as its index, or else with its files on its own index.

    A pin that names a URL, a path or a repository is returned as it is.
    """
    if pin.is_direct:
        return pin
    if _is_public(pin, lookup):
        return replace(pin, index=PUBLIC)
    if pin.index and pin.index.url.startswith(PYTORCH_INDEX):
        mirror = pin.index.url.replace(PYTORCH_INDEX, lookup.settings.mirrors.pytorch, 1)
        try:
            return _on_first(pin, [replace(pin.index, url=mirror, replaces_pypi=True)], lookup)
        except UnreachableError:
            # PyTorch's index holds copies of PyPI's files, so try PyPI and let the hashes check
            # that.
            return replace(pin, index=PUBLIC, files=())
    if pin.files:
        return pin
    own = [replace(pin.index, replaces_pypi=True)] if pin.index else indexes
    return _on_first(pin, own, lookup)


def is_pypi(index: Index, mirror: str | None) -> bool:
    known = *PYPI_URLS, mirror
    return index.url.rstrip("/") in (url.rstrip("/") for url in known if url)


def _is_public(pin: Dependency, lookup: Lookup) -> bool:
    if pin.index:
        return is_pypi(pin.index, lookup.settings.mirrors.pypi)
    return bool(pin.files) and all(urlsplit(url).hostname == PYPI_FILES for url in pin.files)


def search_order(indexes: Sequence[Index], mirror: str | None) -> list[Index]:
    """Return the indexes in which a name is sought, ending with PUBLIC if PyPI may serve.

    PyPI comes last wherever it was listed, so it serves only names that no other index has.
    """
    own = [index for index in indexes if index.url and not is_pypi(index, mirror)]
    default = next((index for index in indexes if index.replaces_pypi and index.url), PUBLIC)
    ordered = [index for index in own if not index.replaces_pypi]
    if default in own:
        ordered.append(default)
    lists_pypi = any(is_pypi(index, mirror) and not index.replaces_pypi for index in indexes)
    if NO_INDEX not in indexes and (default not in own or lists_pypi):
        ordered.append(PUBLIC)
    return ordered


def _on_first(pin: Dependency, indexes: Sequence[Index], lookup: Lookup) -> Dependency:
    ordered = search_order(indexes, lookup.settings.mirrors.pypi)
    for index in ordered:
        if index == PUBLIC:
            return replace(pin, index=PUBLIC)
        if files := _files_of(pin, index, lookup):
            return replace(pin, index=index, files=files)
        # With hashes, a later index can serve only the very file that was locked.
        if releases_on(index, pin.name, lookup) and not pin.hashes:
            break
    places = " or ".join(index.url for index in ordered if index != PUBLIC) or "any index"
    raise BuildError(f"{pin.origin}: {pin.name} {pin.version} is not on {places}")


def _files_of(pin: Dependency, index: Index, lookup: Lookup) -> tuple[str, ...]:
    wanted = Version(pin.version)
    # A cached listing of any age will do if it has that release. Otherwise ask again.
    for fresh_for in (math.inf, 0):
        releases = releases_on(index, pin.name, lookup, fresh_for)
        if files := releases.get(wanted) or next(
            (urls for version, urls in releases.items() if version.public == str(wanted)), None
        ):
            return tuple(files)
    return ()


def releases_on(
    index: Index, name: str, lookup: Lookup, fresh_for: float = FRESH_SECONDS
) -> dict[Version, list[str]]:
    """Return the URLs of a package's files on an index, by release."""
    if index.folder:
        folder = index.folder if index.is_flat else index.folder / name
        urls = [path.as_uri() for path in sorted(folder.glob("*"))]
    else:
        question = "files", index.url, lookup.settings.mirrors.pypi, name
        urls = lookup.answers.recall(
            question, lambda: _list(index, name, lookup), fresh_for=fresh_for
        )
    urls_by_version: dict[Version, list[str]] = {}
    for url in urls:
        parse = parse_wheel_filename if _is_wheel(url) else parse_sdist_filename
        try:
            project, version = parse(file_name(url))[:2]
        except ValueError:
            continue
        if project == canonicalize_name(name):
            urls_by_version.setdefault(version, []).append(url)
    return urls_by_version


def _list(index: Index, name: str, lookup: Lookup) -> list[str]:
    if not index.is_flat:
        url = lookup.settings.mirrors.pypi if index == PUBLIC else index.url
        return [
            package.url for package in packages_on(url, name, lookup, optional=True, yanked=True)
        ]
    import requests
    from pypi_simple import RepositoryPage

    try:
        reply = http_for(index.url, lookup).get(index.url, timeout=TIMEOUT)
        reply.raise_for_status()
    except requests.RequestException as error:
        raise UnreachableError(f"cannot list {index.url} ({type(error).__name__})") from None
    return [link.url for link in RepositoryPage.from_html(reply.content, reply.url).links]


def wheel_of(pin: Dependency, target: Target, lookup: Lookup) -> str | None:
    """Return the URL of a located pin's wheel, or None if the package has to be built."""
    if pin.is_direct:
        url = pin.path.as_uri() if pin.path else pin.url
        return url if _is_wheel(url) else None
    is_listed = pin.files and not (pin.index == PUBLIC and lookup.settings.mirrors.pypi)
    return best_wheel(pin.files if is_listed else _files_of(pin, PUBLIC, lookup), target)


def best_wheel(urls: Sequence[str], target: Target) -> str | None:
    ranks, ranked = _ranks(target), []
    for url in filter(_is_wheel, urls):
        *_, build, wheel_tags = parse_wheel_filename(file_name(url))
        if fitting := [ranks[tag] for tag in wheel_tags if tag in ranks]:
            ranked.append((-min(fitting), build, url))
    return max(ranked)[2] if ranked else None


@memoised
def _ranks(target: Target) -> dict[tags.Tag, int]:
    machine = target.platform.machine
    levels = [*(f"_2_{minor}" for minor in range(GLIBC, 4, -1)), "2014", "2010", "1"]
    platforms = [*(f"manylinux{level}_{machine}" for level in levels), f"linux_{machine}"]
    if target.platform.system != "linux":  # A build that is not for Linux runs on this host.
        platforms = list(tags.platform_tags())
    python, name = tuple(map(int, target.series.split("."))), f"cp{target.series.replace('.', '')}"
    supported = [
        *tags.cpython_tags(python, [name], platforms),
        *tags.compatible_tags(python, name, platforms),
    ]
    return {tag: rank for rank, tag in reversed(list(enumerate(supported)))}


def _is_wheel(url: str) -> bool:
    return file_name(url).endswith(".whl")


def fetched(pin: Dependency, target: Target, lookup: Lookup) -> Dependency:
    """Return a located pin as a file on this host, if its index is private or it needs a login.

    Any other pin is returned as it is.
    """
    fragment = dict(parse_qsl(urlsplit(pin.url).fragment))
    if "subdirectory" not in fragment and login_for(pin.url, lookup.settings.credentials):
        hashes = [
            f"{algorithm}:{value}"
            for algorithm, value in fragment.items()
            if algorithm in hashlib.algorithms_guaranteed
        ]
        pin = replace(pin, url="", index=None, files=(pin.url,), hashes=pin.hashes or (*hashes,))
    if pin.is_direct or pin.index == PUBLIC:
        return pin
    sources = (url for url in pin.files if not _is_wheel(url))
    if not (url := best_wheel(pin.files, target) or next(sources, None)):
        raise BuildError(
            f"{pin.origin}: {pin.name} {pin.version} has no file for Python {target.series} here"
        )
    path = cache("downloads", "files", digest(url, pin.hashes), file_name(url))
    if url.startswith("file:"):
        path = Path(unquote(urlsplit(url).path))
        _check(pin, path)
    elif not path.exists():
        with scratch() as folder:
            _download(url, folder / path.name, lookup)
            _check(pin, folder / path.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            (folder / path.name).replace(path)
    return replace(pin, path=path, hashes=())


def source_archive(pin: Dependency, target: Target, lookup: Lookup) -> Dependency:
    """Return a pin that has no wheel as a file on this host, also if it is from PyPI."""
    if pin.index == PUBLIC and not pin.is_direct:
        pin = replace(pin, index=None, files=_files_of(pin, PUBLIC, lookup))
    return fetched(pin, target, lookup)


def _download(url: str, path: Path, lookup: Lookup) -> None:
    import requests

    try:
        reply = http_for(url, lookup).get(url, timeout=TIMEOUT, stream=True)
        with reply, path.open("wb") as file:
            reply.raise_for_status()
            file.writelines(reply.iter_content(1 << 20))
    except requests.RequestException as error:
        status = getattr(error.response, "status_code", None)
        raise UnreachableError(
            f"cannot download {path.name} from {urlsplit(url).hostname} "
            f"({f'HTTP {status}' if status else type(error).__name__})",
            f"check that server, and its login in {LOGIN_PLACES}",
        ) from None


def _check(pin: Dependency, path: Path) -> None:
    if not path.is_file():
        raise BuildError(f"{pin.origin}: {path.name} does not exist")
    hashers = {kind: hashlib.new(kind) for kind in {text.partition(":")[0] for text in pin.hashes}}
    with path.open("rb") as file:
        while hashers and (chunk := file.read(1 << 20)):
            for hasher in hashers.values():
                hasher.update(chunk)
    if hashers and {
        f"{kind}:{finished.hexdigest()}" for kind, finished in hashers.items()
    }.isdisjoint(pin.hashes):
        raise BuildError(f"{pin.origin}: {path.name} has another hash than the lock's")
