"""`build`: installs builds without timing them."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.shared import Selectors, VersionsRequest
from torchmatrix.builder.prepared import exit_code, ready_among
from torchmatrix.engines.wheels import wheel_folder
from torchmatrix.matrix.selection import chosen_builds
from torchmatrix.model.errors import BuildError, InputError
from torchmatrix.model.names import slug
from torchmatrix.model.recipe import Recipe
from torchmatrix.system import console


@dataclass(frozen=True, kw_only=True)
class BuildRequest(VersionsRequest):
    selectors: Selectors = ()
    wheels: Annotated[Path | None, Flag("copy compiled wheels here", "DIR", Path)] = None
    push: Annotated[bool, Flag("push the images to the registry")] = False


def build(request: BuildRequest) -> int:
    """Install and check the builds that are not there yet."""
    matrix = request.load_matrix()
    builds = chosen_builds(matrix, request.selectors)
    builder = request.open_builder(matrix, builds)
    if request.push and not matrix.settings.registry:
        raise InputError('--push needs a "registry" in the matrix file, or TORCHMATRIX_REGISTRY')
    prepared = builder.prepare(builds)
    recipes = {ready.build.name: ready.recipe for ready in ready_among(prepared) if ready.recipe}
    if request.push:
        for recipe in {recipe.key: recipe for recipe in recipes.values()}.values():
            console.say(f"Pushed {builder.engine.push(recipe)}")
    if request.wheels:
        _copy_wheels(recipes, builder.engine.name, request.wheels)
    return exit_code(prepared)


def _copy_wheels(recipes: Mapping[str, Recipe], engine: str, folder: Path) -> None:
    if not any(recipe.packages for recipe in recipes.values()):
        console.say("No wheel to export: only builds from source have their own.")
    for name, recipe in recipes.items():
        for package in recipe.packages:
            wheels = list(wheel_folder(package, engine).glob("*.whl"))
            if not wheels:
                raise BuildError(f"the wheel of {name} was removed from the cache")
            target = folder / slug(name)
            target.mkdir(parents=True, exist_ok=True)
            console.say(f"Wrote {shutil.copy(wheels[0], target)}")
