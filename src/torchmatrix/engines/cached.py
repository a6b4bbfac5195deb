"""What we keep in the cache folder, for `clean`."""

import shutil
from functools import partial

from torchmatrix.model.engine import Stored
from torchmatrix.system.paths import cache, folder_size

_EACH = {"prefixes": "prefix", "wheels": "wheel"}
_WHOLE = (
    *("ccache", "downloads", "fingerprints", "history", "logs"),
    *("models", "resolved", "scratch", "toolchain"),
)


def cached() -> list[Stored]:
    folders = [
        (kind, path) for name, kind in _EACH.items() for path in sorted(cache(name).glob("*"))
    ]
    folders += [("cache", cache(name)) for name in _WHOLE if cache(name).exists()]
    return [
        Stored(
            kind,
            str(path.relative_to(cache())),
            folder_size(path),
            partial(shutil.rmtree, path),
            costly=kind == "wheel" or path.name == "ccache",
        )
        for kind, path in folders
    ]
