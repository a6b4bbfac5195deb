"""Keys and names for things on disk."""

import hashlib
import json
import re
from collections.abc import Sequence


def digest(*values: object) -> str:
    """A short, stable key for JSON-like values."""
    text = json.dumps(values, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def first_few(names: Sequence[str], most: int) -> str:
    """Such as "a, b and 3 more"."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def slug(name: str) -> str:
    """`name` if it can name a folder and an image, else a safe stand-in that is still unique."""
    safe = re.sub(r"[^a-z0-9]{2,}|[^a-z0-9._-]", "-", name.lower())[:60].strip("._-")
    return name if name and safe == name else f"{safe or 'build'}-{digest(name)[:6]}"
