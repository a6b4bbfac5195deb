"""Where this user keeps Hugging Face models."""

import os
from pathlib import Path

from torchmatrix.system.clients import first_variable
from torchmatrix.system.paths import with_home


def hub_cache() -> Path | None:
    """As huggingface_hub finds it, which is too slow to import for this. Its token is elsewhere."""
    caches = first_variable("XDG_CACHE_HOME") or "~/.cache"
    home = first_variable("HF_HOME") or f"{caches}/huggingface"
    chosen = first_variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    path = with_home(chosen).absolute()
    return path if os.access(f"{path}/", os.R_OK | os.X_OK) else None
