"""From a request to the two sides of an upgrade, and to the builder that installs them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from torchmatrix.arguments.shared import WorkloadRequest
from torchmatrix.builder.builder import Builder
from torchmatrix.builder.moving import PackageMover
from torchmatrix.builder.probe import inventory_of
from torchmatrix.matrix.selection import matching
from torchmatrix.model.build import Build
from torchmatrix.model.errors import InputError, MachineError
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.run import Upgrade
from torchmatrix.project.indexes import indexes_for
from torchmatrix.runner.sides import UnpinnedError, project_of, sides_of, template_build
from torchmatrix.runner.sides.environment import Start
from torchmatrix.runner.sides.finding import Environment, named_environment, usual_environment
from torchmatrix.runner.sides.fixed import in_one_install
from torchmatrix.runner.sides.pair import Sides
from torchmatrix.runner.sides.versions import is_version, read_versions
from torchmatrix.sources import source_of
from torchmatrix.system import console
from torchmatrix.system.scratch import scratch


@dataclass(frozen=True)
class OpenSides:
    matrix: Matrix
    builder: Builder
    sides: Sides


@contextmanager
def open_sides(
    request: WorkloadRequest, asked: Upgrade, *, needs_recipes: bool = False
) -> Iterator[OpenSides]:
    """Yield the two sides of an upgrade, with the builder that installs them.

    With `needs_recipes`, the user's environment is installed anew, and not run in place.
    """
    if asked.start and asked.base:
        raise InputError("--from and --base both name the old side", "give one of them")
    matrix = request.load_matrix()
    with scratch() as checkout:
        if environment := _given_environment(matrix, asked):
            opened = _from_environment(request, matrix, asked, environment, needs_recipes)
            if asked.base:
                sides = in_one_install(opened.sides, opened.matrix, checkout)
                opened = replace(opened, sides=sides)
        else:
            opened = _from_files(request, matrix, asked, checkout, needs_recipes)
        yield replace(opened, builder=replace(opened.builder, dependencies=opened.sides.packages))


def _from_files(
    request: WorkloadRequest, matrix: Matrix, asked: Upgrade, checkout: Path, needs_recipes: bool
) -> OpenSides:
    """Take the two sides from the project's dependency files.

    If those pin no torch, the environment that the user works in takes their place.
    """
    with_project, template = template_build(matrix, asked.build or None)
    builder = request.open_builder(with_project, [template])
    try:
        question = replace(asked, build=template.name)
        sides = sides_of(with_project, template, question, builder.lookup, checkout)
    except UnpinnedError as unpinned:
        if environment := usual_environment(project_of(matrix)):
            console.say(f"{unpinned.cause}, so the old side is {environment.described}.")
            return _from_environment(request, matrix, asked, environment, needs_recipes)
        if not unpinned.sides:
            raise
        sides = unpinned.sides
    return OpenSides(with_project, builder, sides)


def _given_environment(matrix: Matrix, asked: Upgrade) -> Environment | None:
    if places := [text for text in asked.start if not is_version(text)]:
        if len(asked.start) > 1:
            raise InputError(f"{places[0]} decides every version", "give no other --from")
        return named_environment(places[0])
    named = matching(matrix.builds, asked.build) if asked.build else []
    if not asked.start and len(named) == 1 and not source_of(named[0]).installs:
        return Environment(named[0], f"the build {named[0].name}")
    return None


def _from_environment(
    request: WorkloadRequest,
    matrix: Matrix,
    asked: Upgrade,
    environment: Environment,
    needs_recipes: bool,
) -> OpenSides:
    # The environment has all that the workloads need, even if the project's files cannot be read.
    workloads = tuple(replace(workload, needs_project=False) for workload in matrix.workloads)
    matrix = replace(matrix, workloads=workloads)
    to, user_build = read_versions(asked.to, "--to"), environment.build
    native_engine = "docker" if user_build.image else "local"
    builder = replace(request, engine=native_engine).open_builder(matrix, [user_build])
    inventory, project = inventory_of(builder.launcher, user_build), project_of(matrix)
    indexes = indexes_for([project] if project else [])
    start = Start(environment, PackageMover(inventory, indexes, builder.lookup))
    uses_gpu = bool(inventory.cuda and builder.launcher.card())

    template: Build | None = None
    if asked.build and environment.argument:
        template = template_build(matrix, asked.build)[1]
    lacks_isolation = not (user_build.image or inventory.can_isolate or request.network == "all")
    if lacks_isolation and request.engine == "auto" and _has_docker(request, matrix):
        console.say("This host cannot isolate a launch, so the same packages go into Docker.")
        request = replace(request, engine="docker")
    # Laying a wheel over conda's torch would test a different change from the one that conda would
    # make.
    moves_condas_torch = start.torch.is_conda and to.torch and not user_build.image
    is_elsewhere = request.engine not in ("auto", native_engine)
    if not (template or needs_recipes or moves_condas_torch or is_elsewhere):
        return OpenSides(matrix, builder, start.in_place(asked, to, uses_gpu=uses_gpu))
    sides = start.copied(asked, to, template or start.like_it(uses_gpu=uses_gpu), project)
    return OpenSides(matrix, request.open_builder(matrix, sides.builds), sides)


def _has_docker(request: WorkloadRequest, matrix: Matrix) -> bool:
    try:
        replace(request, engine="docker").open_builder(matrix, [])
    except MachineError:
        return False
    return True
