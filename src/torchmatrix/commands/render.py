"""A folder per build that plain `docker build` can build."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.shared import BaseRequest, Refresh, Selectors
from torchmatrix.builder.log import BuildLog
from torchmatrix.builder.resolve import resolve
from torchmatrix.engines.docker import dockerfile
from torchmatrix.engines.docker.images import base_for_dockerfile
from torchmatrix.engines.scripts import fetch_tree
from torchmatrix.matrix.selection import chosen_builds
from torchmatrix.model.build import Resolved
from torchmatrix.model.errors import BuildError, InputError, TorchmatrixError
from torchmatrix.model.names import slug
from torchmatrix.model.settings import Settings
from torchmatrix.sources import recipe_for, source_of
from torchmatrix.sources.upstream.lookup import open_lookup
from torchmatrix.system import console
from torchmatrix.system.platform import local_platform

_OURS = "# Written by torchmatrix."


@dataclass(frozen=True, kw_only=True)
class RenderRequest(BaseRequest):
    selectors: Selectors = ()
    out: Annotated[Path, Flag("where to write a folder for each build", "DIR", Path)]
    refresh: Refresh = False


def render(request: RenderRequest) -> int:
    """Write each build's Dockerfile and context, for plain `docker build`."""
    matrix = request.load_matrix()
    builds = chosen_builds(matrix, request.selectors)
    in_image = replace(local_platform(), system="linux")
    lookup = open_lookup(matrix.settings, in_image, refresh=request.refresh)
    status = 0
    for name, resolved in resolve(builds, lookup, offline_ok=True).items():
        try:
            if isinstance(resolved, TorchmatrixError):
                raise resolved
            if not source_of(resolved.build).installs:
                console.say(f"{name}: exists already, so it has no Dockerfile")
                continue
            folder = request.out / slug(name)
            _write(resolved, folder, matrix.settings)
            print(folder / "Dockerfile")
        except InputError:
            raise
        except (TorchmatrixError, OSError) as error:
            console.say(f"{name}: FAILED: {error}")
            status = BuildError.exit_code
    return status


def _require_ours(folder: Path) -> None:
    existing = folder / "Dockerfile"
    if existing.exists() and _OURS not in existing.read_text(errors="replace"):
        raise InputError(f"{existing} is not ours to overwrite", "give --out another folder")


def _write(resolved: Resolved, folder: Path, settings: Settings) -> None:
    log = BuildLog(resolved.build.name, settings)
    _require_ours(folder)
    recipe = recipe_for(resolved, settings)
    toolchain = (
        base_for_dockerfile(recipe.toolchain.base_image, settings) if recipe.toolchain else None
    )
    text = dockerfile.build_dockerfile(
        recipe, base_for_dockerfile(recipe.base_image, settings), toolchain, settings
    )
    dockerfile.write_context(folder, text, dockerfile.steps_of(recipe), settings)
    if recipe.packages and (secrets := recipe.packages[0].secrets):
        flags = " ".join(f"--build-arg {name}" for name in secrets)
        console.say(
            f"{resolved.build.name}: some of build_env may be secret, so build with {flags}"
        )
    for name, path in recipe.files.items():
        shutil.copyfile(path, folder / name)
    for package in recipe.packages:
        if package.tree.is_local:
            shutil.rmtree(folder / package.name, ignore_errors=True)
            fetch_tree(package.tree, (folder / package.name).absolute(), settings, log)
