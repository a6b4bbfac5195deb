"""The secret values that this process has met, to be taken out of whatever a program prints."""

import os
import re
from collections.abc import Iterable
from urllib.parse import quote

from torchmatrix.model.secrets import LEAST_LENGTH, MASK, has_secret_name, without_secrets

_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_known: set[str] = set()


def remember(values: Iterable[str]) -> None:
    _known.update(value for value in values if len(value) >= LEAST_LENGTH)


def scrubbed(text: str) -> str:
    """Also without colour codes and control characters."""
    text = _CONTROL.sub("", text)
    for secret in sorted({*_known, *_of_the_host()}, key=len, reverse=True):
        for spelling in (secret, quote(secret, safe=""), repr(secret)[1:-1]):
            text = text.replace(spelling, MASK)
    return without_secrets(text)


def _of_the_host() -> list[str]:
    """A path, as in PWD or SSH_AUTH_SOCK, only says where something is."""
    values = (value for name, value in os.environ.items() if has_secret_name(name))
    return [value for value in values if len(value) >= LEAST_LENGTH and not value.startswith("/")]
