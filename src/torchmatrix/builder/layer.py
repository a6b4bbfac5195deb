"""What the workloads need on top of a build."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchmatrix.builder.build_requirements import SourceBuilds
from torchmatrix.builder.packages import installer_input
from torchmatrix.model.build import Build, Tree
from torchmatrix.model.case import Case, Workload
from torchmatrix.model.dependencies import Dependencies, Dependency
from torchmatrix.model.errors import InputError
from torchmatrix.model.recipe import Layer, Step
from torchmatrix.model.releases import transformers_for
from torchmatrix.project.code import speaks_of_compiling, speaks_of_git
from torchmatrix.project.lines import dependency
from torchmatrix.sources import source_of
from torchmatrix.sources.recipe_key import key_of
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.sources.upstream.trees import pinned_tree
from torchmatrix.system.paths import asset, file_digest

# Some models install from git, and the OpenCV that all of them get links the two libraries.
_FOR_TORCHBENCH = ("git", "libgl1", "libglib2.0-0")


def layer_for(
    build: Build,
    cases: Sequence[Case],
    torchbench: Tree | None,
    pins: Sequence[Dependency],
    build_requirements: Sequence[Dependency] = (),
    unisolated: SourceBuilds | None = None,
) -> Layer | None:
    """`build_requirements` are the files of private packages that building the pins needs."""
    if build.frontend == "cpp":
        program = asset("harness/cpp/nets.cpp")
        steps = [Step("A venv.", "overlay.sh"), Step("The C++ nets.", "libtorch.sh")]
        key = key_of(steps, file_digest(program))
        return Layer(key, tuple(steps), compiler=True, files={"nets.cpp": program})
    models = sorted(
        {case.workload.arguments["model"] for case in cases if case.workload.torchbench}
    )
    # A build of the user's own is not given a compiler: without one its cells are skipped.
    compiler = source_of(build).installs and _may_compile(build, cases)
    workloads = {case.workload.name: case.workload for case in cases}.values()
    calls_git = source_of(build).installs and any(map(speaks_of_git, workloads))
    if not (pins or models or compiler or calls_git):
        return None
    unisolated_names = {pin.name for pin in unisolated.pins} if unisolated else set()
    main_input = installer_input(
        [pin for pin in pins if pin.name not in unisolated_names], build_requirements
    )
    steps = [Step("A venv with the packages.", "overlay.sh", tuple(main_input.texts))]
    inputs, texts = [main_input], main_input.texts
    if unisolated and unisolated_names:
        inputs += [installer_input(unisolated.pins), installer_input(unisolated.tools)]
        lists = {"unisolated.txt": inputs[1].text, "build-tools.txt": inputs[2].text}
        arguments = (*lists, *unisolated.variables)
        steps.append(Step("The packages whose builds need torch.", "unisolated.sh", arguments))
        texts, compiler = texts | lists, True
    package_trees = {name: tree for part in inputs for name, tree in part.trees.items()}
    if models:
        steps.append(Step("TorchBench.", "torchbench.sh", tuple(models)))
    trees = {"torchbench": torchbench} if models and torchbench else {}
    # A build backend such as setuptools-scm asks git for the package's version.
    for_packages = ("git",) if package_trees or calls_git else ()
    keys = [part.key for part in inputs]
    return Layer(
        key_of(steps, compiler, [tree.ref for tree in trees.values()], *keys, *for_packages),
        tuple(steps),
        compiler=compiler,
        system_packages=_FOR_TORCHBENCH if models else for_packages,
        files={name: path for part in inputs for name, path in part.files.items()},
        trees=trees | package_trees,
        texts=texts,
    )


def _may_compile(build: Build, cases: Sequence[Case]) -> bool:
    if build.options.get("mode") == "compile" or any(case.compiles for case in cases):
        return True
    user_workloads = {
        case.workload.name: case.workload for case in cases if not case.workload.is_built_in
    }
    # On a GPU, torch sends even some eager operators to Triton, which needs a C compiler.
    return any(build.cuda or speaks_of_compiling(workload) for workload in user_workloads.values())


def own_requirements(workloads: Sequence[Workload]) -> Dependencies:
    """Return the requirements that the workloads list directly, and not in a file."""
    lines = [(line, workload.name) for workload in workloads for line in workload.requirements]
    return Dependencies(tuple(dependency(line, name, Path.cwd()) for line, name in lines))


def needs_transformers_limit(wanted: Dependencies) -> bool:
    """Return whether transformers is wanted, and nobody has said which version."""
    requirements = [package for package in wanted.packages if package.name == "transformers"]
    return bool(requirements) and not any(
        requirement.specifier or requirement.is_direct for requirement in requirements
    )


def with_transformers_limit(wanted: Dependencies, oldest_torch: str | None) -> Dependencies:
    """Constrain transformers to versions that suit `oldest_torch`, if it needs a limit.

    `oldest_torch` is the oldest among the compared builds, which should all get the same
    transformers.
    """
    if not (oldest_torch and needs_transformers_limit(wanted)):
        return wanted
    limit = dependency(transformers_for(oldest_torch), "", Path.cwd())
    return wanted + Dependencies((replace(limit, role="constraint"),))


def torchbench_tree(workloads: Sequence[Workload], lookup: Lookup) -> Tree | None:
    wanted = {workload.torchbench for workload in workloads if workload.torchbench}
    if len(wanted) > 1:
        raise InputError('the torchbench workloads of one run must share their "repo" and "ref"')
    if not wanted:
        return None
    [tree] = wanted
    repo = tree.repo or f"{lookup.settings.mirrors.git}/benchmark.git"
    return pinned_tree(replace(tree, repo=repo), lookup)
