"""The secret values that this process has met, to be taken out of whatever a program prints."""

import json
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, quote_plus

from torchmatrix.model.secrets import (
    LEAST_LENGTH,
    MASK,
    has_secret_name,
    is_plain_setting,
    secrets_in,
    without_secrets,
)

SEARCHED = 1 << 16  # characters at one end of a text, where it is longer
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_known: set[str] = set()


def remember(values: Iterable[str]) -> None:
    _known.update(value for value in values if len(value) >= LEAST_LENGTH)


def remember_env_files(folders: Iterable[Path]) -> None:
    """The values in each folder's .env, .env.local and so on."""
    for path in (path for folder in folders for path in folder.glob(".env*")):
        from dotenv import dotenv_values

        logging.getLogger("dotenv").setLevel(logging.ERROR)  # its odd lines are not our business
        with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
            for name, value in dotenv_values(stream=file).items():
                if value and not is_plain_setting(name, value):
                    _known.add(value)
                    remember(secrets_in(value))


def scrubbed(text: str) -> str:
    """Also without colour codes and control characters."""
    return _masked(_CONTROL.sub("", text))


def masked_bytes(data: bytes) -> bytes:
    """Whatever is no secret stays as it is."""
    return _masked(str(data, "utf-8", "surrogateescape")).encode(errors="surrogateescape")


def _masked(text: str) -> str:
    spans = sorted(span for spelling in _spellings() for span in _spans(spelling, text))
    parts, done = [], 0
    for start, end in spans:  # secrets may overlap
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return without_secrets("".join(parts) + text[done:])


def start_of(text: str, length: int) -> str:
    """Masked before it is cut, since a part of a secret would not be recognised."""
    masked = scrubbed(text[:SEARCHED])
    return masked[: min(length, max(len(masked) - _doubtful(text), 0))]


def end_of(text: str, length: int) -> str:
    """As `start_of`, from the other end."""
    return scrubbed(text[-SEARCHED:])[_doubtful(text) :][-length:]


def _doubtful(text: str) -> int:
    """The characters that may be the rest of a secret, where the search of a long text ends."""
    return max(map(len, _spellings()), default=0) if len(text) > SEARCHED else 0


def _spellings() -> set[str]:
    """As programs print them. A key of several lines may also appear line by line."""
    secrets = {*_known, *_of_the_host()}
    lines = {line.strip() for secret in secrets for line in secret.splitlines()}
    secrets |= {line for line in lines if len(line) >= LEAST_LENGTH}
    return {
        spelling
        for secret in secrets
        for spelling in (
            _CONTROL.sub("", secret),
            *(encode(secret, safe="", errors="replace") for encode in (quote, quote_plus)),
            *(encode(secret)[1:-1] for encode in (repr, json.dumps)),
            repr(f'"{secret}')[2:-1],  # with its single quotes escaped
        )
        if spelling
    }


def _spans(secret: str, text: str) -> Iterator[tuple[int, int]]:
    start = text.find(secret)
    while start >= 0:
        yield start, start + len(secret)
        start = text.find(secret, start + 1)


def _of_the_host() -> list[str]:
    """A path, as in PWD or SSH_AUTH_SOCK, only says where something is."""
    values = (value for name, value in os.environ.items() if has_secret_name(name))
    return [value for value in values if len(value) >= LEAST_LENGTH and not value.startswith("/")]
