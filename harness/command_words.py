"""Reads the parts of a user's command. The host imports this file too, through a link."""

from __future__ import annotations

import re
import shlex

_PORT = re.compile(r"(?:port[ =]|-p |:)(\d{2,5})\b", re.I)


def split_interpreter_flags(words: list[str]) -> tuple[list[str], list[str]]:
    """Split what follows `python` into the interpreter's own flags and the program to run."""
    count = 0
    while count < len(words) and words[count].startswith("-") and words[count] not in ("-m", "-c"):
        count += 2 if words[count] in ("-W", "-X", "--check-hash-based-pycs") else 1
    return words[:count], words[count:]


def read_assignments(text: str) -> dict[str, str]:
    """Return the variables that words such as `A=1 B='x y'` set."""
    return dict(word.partition("=")[::2] for word in shlex.split(text))


def ports_named_in(command: str) -> list[int]:
    return [int(port) for port in _PORT.findall(command)]
