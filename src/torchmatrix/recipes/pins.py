"""A recipe with every package at the version that was measured."""

import shlex
from dataclasses import replace

from torchmatrix.model.build import Resolved
from torchmatrix.model.preloads import preloads_of
from torchmatrix.model.recipe import Recipe, Step
from torchmatrix.model.run import Fingerprint
from torchmatrix.recipes.preload import preload_recipe

_CONDA = "conda:"


def conda_pins(found: Fingerprint) -> list[str]:
    return [
        f"{name.removeprefix(_CONDA)} =={version}"
        for name, version in found.packages.items()
        if name.startswith(_CONDA)
    ]


def wheel_pins(found: Fingerprint) -> list[str]:
    """The packages that came as wheels. Those of conda have metadata too, under other names."""
    return [f"{name}=={found.packages[name]}" for name in found.wheels]


def pinned(recipe: Recipe, resolved: Resolved, found: Fingerprint) -> Recipe:
    build = resolved.build
    cuda = ("--cuda", resolved.cuda) if resolved.cuda and build.method != "pip" else ()
    index = ("--index", resolved.index) if resolved.index else ()
    # A wheel of the user's own is in no index, and a file pins itself.
    own = {package.name for package in recipe.packages} | ({"torch"} if build.wheel else set())
    wheels = [pin for pin in wheel_pins(found) if pin.partition("==")[0] not in own]
    steps = [step for step in recipe.steps if step.script == "venv.sh"]
    steps += [s for preload in preloads_of(build) for s in preload_recipe(preload).steps]
    if conda := conda_pins(found):
        specs = (*cuda, *conda)
        steps.insert(0, Step("Python, and every conda package.", "conda.py", specs))
    if wheels:
        steps.append(Step("Every wheel.", "wheels.sh", ("--no-deps", *index, *wheels)))
    if build.wheel:
        wheel = f"./{next(iter(recipe.files))}" if recipe.files else build.wheel
        steps.append(Step("PyTorch.", "wheels.sh", ("--no-deps", wheel)))
    if build.compiled:  # it installs its conda packages anew, so they are pinned there too
        [last] = recipe.steps
        steps.append(replace(last, args=(last.args[0], *cuda, *conda)))
    return replace(recipe, steps=tuple(steps))


def install_command(resolved: Resolved, found: Fingerprint) -> str:
    """The same torch without Docker. The lists of pins beside it give the rest."""
    build = resolved.build
    if build.method == "conda":
        notable = ("python ", "pytorch ", "libblas ", *(f"{name} " for name in build.libraries))
        specs = [pin for pin in conda_pins(found) if pin.startswith(notable)]
        specs = [spec.replace(" ==", "=").replace(" ", "=") for spec in specs]
        cuda = f"CONDA_OVERRIDE_CUDA={resolved.cuda} " if resolved.cuda else ""
        return cuda + shlex.join(["conda", "create", "-n", "torch", "-c", "conda-forge", *specs])
    if build.compiled:
        return "pip install wheels/*.whl"
    notable = ("torch", "intel", "numpy=")
    pins = [pin for pin in wheel_pins(found) if pin.startswith(notable)]
    if build.wheel:
        name = build.wheel.rpartition("/")[2] if build.wheel.startswith("/") else build.wheel
        pins = [name, *(pin for pin in pins if not pin.startswith("torch=="))]
    index = ["--extra-index-url", resolved.index] if resolved.index else []
    return shlex.join(["pip", "install", *index, *(pins or [f"torch=={found.torch}"])])
