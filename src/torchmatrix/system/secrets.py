"""The secret values that this process has met, to be taken out of whatever a program prints."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from torchmatrix.model.masking import LEAST_LENGTH, mask_secrets, spellings, strip_control_codes
from torchmatrix.model.secrets import has_secret_name, is_plain_setting, secrets_in
from torchmatrix.system.env_files import find_env_files, read_env_file

SEARCHED = 1 << 16  # Of a longer text, only this many characters at one end are searched.
_SHORTEST_VARIABLE = 4  # To mask a shorter value wherever it occurs would garble every message.
_known: set[str] = set()


def remember(values: Iterable[str]) -> None:
    """Mask these values from now on, unless they are so short that they could be words."""
    _known.update(value for value in values if len(value) >= LEAST_LENGTH)


def remember_variables(variables: Mapping[str, str]) -> None:
    """Mask the values of these environment variables from now on, except plain settings."""
    for name, value in variables.items():
        if len(value) >= _SHORTEST_VARIABLE and not is_plain_setting(name, value):
            _known.add(value)
            remember(secrets_in(value))  # A program may print only the password of a URL.


def remember_env_files(root: Path) -> None:
    """Mask the values of every .env file in this folder and its subfolders from now on."""
    for path in find_env_files(root.absolute()):
        remember_variables(read_env_file(path))


def scrubbed(text: str) -> str:
    """Return the text with its secrets masked, and without colour codes or control characters."""
    return mask_secrets(strip_control_codes(text), _spellings())


def masked_bytes(data: bytes) -> bytes:
    """Mask the secrets in encoded text, and leave every other byte as it is."""
    text = str(data, "utf-8", "surrogateescape")
    return mask_secrets(text, _spellings()).encode(errors="surrogateescape")


def start_of(text: str, length: int) -> str:
    """Mask the text and then cut it, since a part of a secret would not be recognised."""
    masked = scrubbed(text[:SEARCHED])
    return masked[: min(length, max(len(masked) - _doubtful(text), 0))]


def end_of(text: str, length: int) -> str:
    """Mask the text as `start_of` does, and return its end."""
    return scrubbed(text[-SEARCHED:])[_doubtful(text) :][-length:]


def _doubtful(text: str) -> int:
    """Count the characters that may be the rest of a secret, where a long text's search ends."""
    return max(map(len, _spellings()), default=0) if len(text) > SEARCHED else 0


def _spellings() -> set[str]:
    return spellings([*_known, *_of_the_host()])


def _of_the_host() -> list[str]:
    """Return the host's own secrets. A path, as in PWD or SSH_AUTH_SOCK, is not one."""
    values = (value for name, value in os.environ.items() if has_secret_name(name))
    return [value for value in values if len(value) >= LEAST_LENGTH and not value.startswith("/")]
