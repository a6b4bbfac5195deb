"""What the workloads need on top of a build."""

import re
from collections.abc import Sequence
from dataclasses import replace

from torchmatrix.builder.packages import pip_input
from torchmatrix.model.build import Build, Tree
from torchmatrix.model.case import Case, Workload
from torchmatrix.model.dependencies import Dependencies
from torchmatrix.model.errors import InputError
from torchmatrix.model.names import digest
from torchmatrix.model.recipe import Layer, Step
from torchmatrix.model.releases import transformers_for
from torchmatrix.sources import source_of
from torchmatrix.sources.recipe_key import key_of
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.sources.upstream.trees import pinned_tree
from torchmatrix.system.paths import asset, file_digest

# Some models install from git, and the OpenCV that all of them get links the two libraries.
_FOR_TORCHBENCH = ("git", "libgl1", "libglib2.0-0")
_NONE = Dependencies()


def layer_for(
    build: Build,
    cases: Sequence[Case],
    torchbench: Tree | None,
    oldest_torch: str | None = None,
    wanted: Dependencies = _NONE,
) -> Layer | None:
    """`oldest_torch` is among the compared builds, which should all get one transformers."""
    if build.frontend == "cpp":
        program = asset("harness/cpp/nets.cpp")
        steps = [Step("A venv.", "overlay.sh"), Step("The C++ nets.", "libtorch.sh")]
        key = key_of(steps, file_digest(program))
        return Layer(key, tuple(steps), compiler=True, files={"nets.cpp": program})
    workloads = [case.workload for case in cases]
    requirements = sorted({line for workload in workloads for line in workload.requirements})
    if oldest_torch and needs_transformers_limit(cases, wanted):
        requirements = sorted({*requirements, transformers_for(oldest_torch)})
    models = sorted({w.arguments["model"] for w in workloads if w.torchbench})
    # A build of the user's own is not given a compiler: without one its cells are skipped.
    compiles = build.options.get("mode") == "compile" or any(case.compiles for case in cases)
    compiler = compiles and source_of(build).installs
    from_files = pip_input(wanted, more=requirements)
    if not (requirements or models or compiler or from_files):
        return None
    steps = [Step("The requirements, with torch held fixed.", "overlay.sh", tuple(requirements))]
    if from_files:
        steps = [Step("A venv.", "overlay.sh"), Step("The dependencies.", "dependencies.sh")]
    if models:
        steps.append(Step("TorchBench.", "torchbench.sh", tuple(models)))
    trees = {"torchbench": torchbench} if models and torchbench else {}
    key = key_of(steps, compiler, [tree.ref for tree in trees.values()])
    packages = _FOR_TORCHBENCH if models else ()
    layer = Layer(key, tuple(steps), compiler=compiler, system_packages=packages, trees=trees)
    if not from_files:
        return layer
    return replace(
        layer,
        key=digest(key, from_files.key),
        system_packages=packages or (("git",) if from_files.needs_git else ()),
        files=from_files.files,
        trees=trees | from_files.trees,
        texts=from_files.texts,
    )


def needs_transformers_limit(cases: Sequence[Case], wanted: Dependencies) -> bool:
    """Whether transformers is wanted, and nobody has said which."""
    lines = {line for case in cases for line in case.workload.requirements}
    lines |= {package.text for package in wanted.packages}
    return {line for line in lines if re.match(r"transformers(?![\w.-])", line)} == {"transformers"}


def torchbench_tree(workloads: Sequence[Workload], lookup: Lookup) -> Tree | None:
    wanted = {workload.torchbench for workload in workloads if workload.torchbench}
    if len(wanted) > 1:
        raise InputError('the torchbench workloads of one run must share their "repo" and "ref"')
    if not wanted:
        return None
    [tree] = wanted
    repo = tree.repo or f"{lookup.settings.mirrors.git}/benchmark.git"
    return pinned_tree(replace(tree, repo=repo), lookup)
