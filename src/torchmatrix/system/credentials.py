"""Finds the login for a package index in the places where uv and pip keep theirs."""

import base64
import json
import netrc
import os
import subprocess
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from urllib.parse import quote, urlsplit

from torchmatrix.model.settings import Credential, split_credential
from torchmatrix.system.secrets import remember

_HELPER_SECONDS = 30
# Logins by the URL of their index. They are kept here so that no URL that we store holds one.
_index_logins: dict[str, Credential | None] = {}


def register_index(url: str, login_prefix: str = "") -> str:
    """Note the login of an index for `login_for`, and return the URL without it.

    The variables `login_prefix`_USERNAME and `login_prefix`_PASSWORD outrank a login in the URL.
    """
    url, login = split_credential(url)
    user, password = (
        os.environ.get(f"{login_prefix}_{suffix}", "") for suffix in ("USERNAME", "PASSWORD")
    )
    if login_prefix and (user or password):
        login = Credential(_origin(url), user, password)
    key = url.rstrip("/") + "/"
    _index_logins[key] = login or _index_logins.get(key)
    return url


def login_for(url: str, known: Iterable[Credential] = ()) -> Credential | None:
    """Return the login for an index's page or file. `known` has those of the matrix file."""
    origin = _origin(url)
    if not origin.startswith("http"):
        return None
    # One server may hold several indexes with a token each, and their files need not lie below
    # them. So the indexes whose URLs begin most like this one are asked first.
    indexes = [index for index in list(_index_logins) if _origin(index) == origin]
    indexes.sort(key=lambda index: len(os.path.commonpath([index, url])), reverse=True)
    own = next((index for index in indexes if f"{url}/".startswith(index)), f"{origin}/")

    def candidates() -> Iterable[Credential | None]:
        yield _with_password(own)
        yield from (login for login in known if login.origin == origin)
        yield _from_uv_store(own)
        yield netrc_credential(origin)
        yield from (_with_password(index) or _from_uv_store(index) for index in indexes)

    login = next(filter(None, candidates()), None)
    if login:
        remember([login.password or login.user, login.header.split()[1]])
    return login


def with_login(url: str, known: Iterable[Credential] = ()) -> str:
    """Return the URL with its login in it, for a client that runs on this host."""
    if not (login := login_for(url, known)):
        return url
    return url.replace("://", f"://{quote(login.user, '')}:{quote(login.password, '')}@", 1)


def netrc_credential(origin: str) -> Credential | None:
    # Given no path, Python refuses a ~/.netrc that others can read, which uv and pip accept.
    path = os.environ.get("NETRC") or Path.home() / ".netrc"
    try:
        entry = netrc.netrc(path).hosts.get(urlsplit(origin).hostname or "")
    except (OSError, netrc.NetrcParseError):
        return None
    return Credential(origin, entry[0], entry[2] or "") if entry else None


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"


def _with_password(index: str) -> Credential | None:
    """Return an index's own login. A user name alone is completed from netrc or the keyring."""
    login = _index_logins.get(index)
    if not login or login.password:
        return login
    if (stored := netrc_credential(login.origin)) and stored.user == login.user:
        return stored
    services = index, urlsplit(index).netloc
    passwords = (_output_of("keyring", "get", service, login.user) for service in services)
    return replace(login, password=next(filter(None, passwords), ""))


def _from_uv_store(url: str) -> Credential | None:
    """Return the login that `uv auth login` has stored for this URL, or None."""
    from uv import find_uv_bin

    command = find_uv_bin(), "auth", "helper", "--no-config", "--protocol=bazel", "get"
    reply = json.loads(_output_of(*command, stdin=json.dumps({"uri": url})) or "{}")
    scheme, _, encoded = reply.get("headers", {}).get("Authorization", [""])[0].partition(" ")
    if scheme != "Basic":
        return None
    user, _, password = base64.b64decode(encoded).decode().partition(":")
    return Credential(_origin(url), user, password)


@cache
def _output_of(*command: str, stdin: str = "") -> str:
    """Return what a credential helper prints, or "" if it is missing or has no answer."""
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, timeout=_HELPER_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout.strip()
