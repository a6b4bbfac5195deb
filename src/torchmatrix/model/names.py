"""Keys and names for things on disk."""

import hashlib
import json
import re


def digest(*values: object) -> str:
    """A short, stable key for JSON-like values."""
    text = json.dumps(values, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def slug(name: str) -> str:
    """`name` if it can name a folder and an image, else a safe stand-in that is still unique."""
    safe = re.sub(r"[^a-z0-9]{2,}|[^a-z0-9._-]", "-", name.lower())[:60].strip("._-")
    return name if name and safe == name else f"{safe or 'build'}-{digest(name)[:6]}"
