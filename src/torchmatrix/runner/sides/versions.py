"""Reads the versions that --from and --to name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from torchmatrix.matrix.document import argument
from torchmatrix.matrix.readers import read_package, read_torch

_TORCH = re.compile(r"v?\d|(latest|stable|nightly)$|torch(?![\w.-])", re.I)


@dataclass(frozen=True)
class Versions:
    torch: str | None = None
    packages: tuple[str, ...] = ()  # These are requirements.


def is_version(text: str) -> bool:
    """Return whether --from names a release, and not an environment."""
    return bool(re.fullmatch(r"v?\d+\.\d+[\w.+*]*|latest|stable|[\w.\[\],-]+ *[<>=~@].*", text))


def read_versions(texts: Sequence[str], flag: str) -> Versions:
    torch, packages = None, []
    for text in texts:
        if _TORCH.match(text.strip()):
            torch = read_torch(argument(text, flag))
        else:
            packages.append(read_package(argument(text, flag)))
    return Versions(torch, tuple(packages))
