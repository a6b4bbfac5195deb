"""The workloads' packages that come from a folder, a repository, a URL or a private index."""

import shutil
from dataclasses import replace
from pathlib import Path

from torchmatrix.builder.log import BuildLog
from torchmatrix.builder.prepared import ReadyBuild
from torchmatrix.engines.scripts import fetch_package
from torchmatrix.model.dependencies import Dependency
from torchmatrix.model.errors import InputError
from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.recipe import Recipe, Step
from torchmatrix.model.releases import TORCH_AND_LIBRARIES
from torchmatrix.model.secrets import secrets_in, without_secrets
from torchmatrix.model.settings import Settings
from torchmatrix.project.files import copy_tree


def from_an_index(fingerprint: Fingerprint) -> Fingerprint:
    """Return the fingerprint without the wheels of the user's own packages.

    An index may well have something else under the name of such a package.
    """
    user_packages = set(fingerprint.direct) - set(TORCH_AND_LIBRARIES)
    return replace(
        fingerprint, wheels=tuple(name for name in fingerprint.wheels if name not in user_packages)
    )


def with_direct_packages(
    recipe: Recipe, ready: ReadyBuild, settings: Settings, work: Path
) -> Recipe:
    """Return the recipe with a step that installs the packages that no index has, if there are any.

    `work` holds their files until they are copied.
    """
    wanted = ready.added
    urls = [f"{package.name} @ {package.url}" for package in wanted if package.url]
    if leaking := next(filter(secrets_in, urls), None):
        raise InputError(
            f"the token in {without_secrets(leaking)} would be in the Dockerfile",
            "download that package, and name its file",
        )
    log = BuildLog(ready.build.name, settings)
    archives = [
        _archive(package, work / f"package-{number}", settings, log)
        for number, package in enumerate(wanted)
        if package.path or package.tree
    ]
    if not (urls or archives):
        return recipe
    arguments = ("--no-deps", *urls, *(f"./{path.name}" for path in archives))
    files = {path.name: path for path in archives}
    if tools := {tool.name: tool.path for tool in ready.build_requirements if tool.path}:
        constraints = work / "build-constraints.txt"
        constraints.write_text("".join(f"{name} @ ./{path.name}\n" for name, path in tools.items()))
        files |= {path.name: path for path in (constraints, *tools.values())}
        arguments += (f"--build-constraints={constraints.name}",)
    return replace(
        recipe,
        steps=(*recipe.steps, Step("The packages that no index has.", "wheels.sh", arguments)),
        steps_with_files=recipe.steps_with_files + 1,
        files={**recipe.files, **files},
    )


def _archive(package: Dependency, folder: Path, settings: Settings, log: BuildLog) -> Path:
    if package.path and package.path.is_file():
        return package.path
    if package.tree:
        fetch_package(package.tree, folder, settings, log)
        shutil.rmtree(folder / ".git", ignore_errors=True)
    elif package.path:
        copy_tree(package.path, folder)
    root = folder / package.subdirectory
    if package.tree and package.version:
        # Without .git, a build backend such as setuptools-scm takes the version from this file.
        about = f"Metadata-Version: 2.1\nName: {package.name}\nVersion: {package.version}\n"
        (root / "PKG-INFO").write_text(about, encoding="utf-8")
    return Path(shutil.make_archive(str(folder), "gztar", root.parent, root.name))
