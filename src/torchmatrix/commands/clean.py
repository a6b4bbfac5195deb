"""Shows, and on request frees, what we have stored."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated

from tabulate import tabulate

from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.shared import BaseRequest
from torchmatrix.engines.cached import cached
from torchmatrix.engines.choose import choose_engine
from torchmatrix.model.engine import Stored
from torchmatrix.model.errors import TorchmatrixError
from torchmatrix.report.figures import size
from torchmatrix.system import console, locks
from torchmatrix.system.paths import cache


@dataclass(frozen=True, kw_only=True)
class CleanRequest(BaseRequest):
    yes: Annotated[bool, Flag("remove what is shown")] = False
    all: Annotated[bool, Flag("compiled wheels and compiler cache too")] = False


def clean(request: CleanRequest) -> int:
    """Show the images and caches that torchmatrix has stored, and free them with --yes."""
    engine = choose_engine(request.engine, request.load_matrix().settings)
    with locks.cleaning() if request.yes else nullcontext():
        return _clean([*engine.stored(), *cached()], request)


def _clean(stored: Sequence[Stored], request: CleanRequest) -> int:
    if not stored:
        print("Nothing is stored.")
        return 0
    freeable = [item for item in stored if request.all or not item.costly]
    rows = [
        (item.kind, item.name, size(item.size), "" if item in freeable else "kept without --all")
        for item in stored
    ]
    print(tabulate(rows, ("Kind", "Name", "Own size", ""), colalign=("left", "left", "right")))
    print(f"\nThe cache is {cache()}. Results are never removed.")
    if not request.yes:
        print(
            f"`torchmatrix clean --yes` frees at least {size(sum(item.size for item in freeable))}."
        )
        return 0
    freed, status = 0, 0
    for item in freeable:
        try:
            item.remove()
            freed += item.size
        except (TorchmatrixError, OSError) as error:
            console.say(f"Kept {item.name}: {error}")
            status = 1
    print(f"Freed at least {size(freed)}.")
    return status
