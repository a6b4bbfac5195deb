"""A request as a result stores it, so that --resume needs none of its flags again."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from torchmatrix.arguments.flags import Flag, flags_of
from torchmatrix.arguments.shared import BaseRequest
from torchmatrix.model.errors import InputError
from torchmatrix.model.run import Arguments
from torchmatrix.model.secrets import MASK, is_plain_setting, shown_param
from torchmatrix.model.settings import redact

R = TypeVar("R", bound=BaseRequest)


def to_stored(request: BaseRequest) -> Arguments:
    """Return the remembered fields that are not at their default, without any password.

    The value of a `Path` field is stored as a relative path, and not in full.
    """
    stored: Arguments = {}
    for name in _remembered(request):
        value = getattr(request, name)
        if value == getattr(type(request), name):
            continue
        if isinstance(value, Path):
            stored[name] = os.path.relpath(value)
        elif isinstance(value, tuple):
            mask = {"sweep": _without_params, "env": _without_value}.get(name, redact)
            stored[name] = [mask(item) for item in value]
        else:
            stored[name] = _without_secret(value) if name == "repo" else value
    return stored


def restored(request: R, stored: Arguments) -> R:
    """Fill in the flags that the stored result was started with and that are not given now."""
    changes: dict[str, Any] = {}
    for name, flag in _remembered(request).items():
        if name not in stored or getattr(request, name) != getattr(type(request), name):
            continue
        value = stored[name]
        if isinstance(value, list):
            if name != "case" and any(MASK in item for item in value):
                raise InputError(f"a secret in --{name} was not stored", f"give --{name} again")
            changes[name] = tuple(value)
        else:
            changes[name] = value and flag.parse(value)
    return replace(request, **changes)


def folder_to_resume(resume: Path | bool, out: Path | None) -> Path | None:
    """Return the folder that --resume or --out names, or None to mean the latest run."""
    if not isinstance(resume, Path):
        return out
    if out:
        raise InputError("--resume adds to the run's own folder", "leave out --out")
    return resume


def _remembered(request: BaseRequest) -> dict[str, Flag]:
    return {name: flag for name, (_, flag) in flags_of(type(request)).items() if flag.remembered}


def _without_params(sweep: str) -> str:
    key, _, values = sweep.partition("=")
    return f"{key}={','.join(shown_param(key, value) for value in values.split(','))}"


def _without_value(variable: str) -> str:
    name, _, value = variable.partition("=")
    return variable if is_plain_setting(name, value) else f"{name}={MASK}"


def _without_secret(repo: str) -> str:
    """Remove the login from a repository's URL, but keep the user's name over ssh.

    Over HTTP a user's name may be a token. Over ssh it is an account such as `git`.
    """
    parts = urlsplit(repo)
    user, _, host = parts.netloc.rpartition("@")
    if not user:
        return repo
    account = f"{parts.username}@" if parts.scheme == "ssh" else ""
    return parts._replace(netloc=account + host).geturl()
