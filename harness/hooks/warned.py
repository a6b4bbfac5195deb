"""The warnings that this process has given."""

from __future__ import annotations

import warnings
from typing import Any

_MOST = 100
seen: dict[str, None] = {}  # This is a set that keeps its order.


def record() -> None:
    show = warnings.showwarning

    def keep(message: Any, category: Any, *where: Any, **kwargs: Any) -> None:
        if len(seen) < _MOST:
            seen[f"{category.__name__}: {message}"] = None
        show(message, category, *where, **kwargs)

    warnings.showwarning = keep


def show_deprecations() -> None:
    """Show deprecation warnings.

    Python hides most of them, and they say what a later release will break.
    """
    for category in (DeprecationWarning, PendingDeprecationWarning):
        warnings.filterwarnings("default", category=category)
