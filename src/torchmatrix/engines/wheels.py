"""Compiled wheels, kept on the host so that no compile is ever repeated."""

import shutil
from collections.abc import Callable
from pathlib import Path

from torchmatrix.engines.scripts import fetch_tree
from torchmatrix.model.build import Tree
from torchmatrix.model.engine import Log
from torchmatrix.model.names import slug
from torchmatrix.model.recipe import Package, Recipe
from torchmatrix.model.settings import NVIDIA_GIT, PYTORCH_GIT, Settings
from torchmatrix.system.locks import exclusive
from torchmatrix.system.paths import cache
from torchmatrix.system.scratch import scratch

# Such a function compiles the tree in WORK/<name> and leaves the result in WORK/out.
Compile = Callable[[Package, Path], None]


def wheel_folder(package: Package, engine: str) -> Path:
    """Return the folder in the cache for a package's compiled wheel.

    Each engine has its own, since a wheel links against the system that it was compiled on.
    """
    return cache("wheels", f"{package.name}-{slug(engine)}-{package.key}")


def gather_wheels(
    recipe: Recipe, engine: str, compile_one: Compile, into: Path, settings: Settings, log: Log
) -> None:
    """Compile the packages that are not cached yet, and copy every package's files to `into`."""
    into.mkdir()
    for package in recipe.packages:
        kept = wheel_folder(package, engine)
        if kept.exists():
            log.write(f"Reusing the wheel of {package.name}\n")
        else:
            # Compiles run one at a time, since each one's job count assumes it has all the memory.
            with exclusive("compile"):
                if not kept.exists():
                    _compile(package, compile_one, into, kept, settings, log)
        shutil.copytree(kept, into, dirs_exist_ok=True)


def _compile(
    package: Package, compile_one: Compile, earlier: Path, kept: Path, settings: Settings, log: Log
) -> None:
    with scratch() as work:
        fetch_tree(package.tree, work / package.name, settings, log)
        if package.nccl_for:
            _fetch_nccl(work / package.name, package.nccl_for, settings, log)
        shutil.copytree(earlier, work / "out")
        compile_one(package, work)
        for file in earlier.iterdir():
            (work / "out" / file.name).unlink()
        kept.parent.mkdir(parents=True, exist_ok=True)
        (work / "out").rename(kept)


def _fetch_nccl(torch: Path, cuda: str, settings: Settings, log: Log) -> None:
    """Fetch the release of NCCL that PyTorch's tree pins.

    From torch 2.7 on, the build would otherwise clone NCCL itself, bypassing any mirror, and would
    guess the version of CUDA.
    """
    pins, folder = torch / ".ci/docker/ci_commit_pins", torch / "third_party/nccl"
    names = f"nccl-cu{cuda.partition('.')[0]}.txt", "nccl.txt", "nccl-cu12.txt"
    pin = next((pins / name for name in names if (pins / name).is_file()), None)
    if pin and not folder.exists():
        server = NVIDIA_GIT if settings.mirrors.git == PYTORCH_GIT else settings.mirrors.git
        folder.parent.mkdir(exist_ok=True)
        release = pin.read_text(encoding="utf-8").strip()
        fetch_tree(Tree(f"{server}/nccl.git", release), folder, settings, log)
