"""Replaces the secrets in a text with a mask. It is for showing a text, never for comparing it."""

import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

from torchmatrix.model.secret_syntax import MASK, Span, secret_spans

LEAST_LENGTH = 6  # A shorter value is too often an ordinary word to be looked for in texts.
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def mask_secrets(text: str, known: Iterable[str] = ()) -> str:
    """Mask the `known` strings, and whatever its key or its form shows to be a secret."""
    spans = [span for secret in known for span in _occurrences(secret, text)]
    parts, done = [], 0
    for start, end in sorted([*spans, *secret_spans(text)]):  # Secrets may overlap.
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join(parts) + text[done:]


def strip_control_codes(text: str) -> str:
    """Remove colour codes and control characters, which could split a secret or a report."""
    return _CONTROL.sub("", text)


def spellings(secrets: Iterable[str]) -> set[str]:
    """Return the ways in which programs print these: raw, escaped, in a URL, or line by line."""
    whole = set(secrets)
    lines = {line.strip() for secret in whole for line in secret.splitlines()}
    return {
        spelling
        for secret in whole | {line for line in lines if len(line) >= LEAST_LENGTH}
        for spelling in (
            strip_control_codes(secret),
            *(encode(secret, safe="", errors="replace") for encode in (quote, quote_plus)),
            *(encode(secret)[1:-1] for encode in (repr, json.dumps)),
            repr(f'"{secret}')[2:-1],  # This has its single quotes escaped.
        )
        if spelling
    }


def _occurrences(secret: str, text: str) -> Iterator[Span]:
    start = text.find(secret)
    while start >= 0:
        yield start, start + len(secret)
        start = text.find(secret, start + 1)
