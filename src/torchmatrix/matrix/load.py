"""A whole matrix file."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from torchmatrix.matrix.builds import read_builds
from torchmatrix.matrix.catalog import SUITES
from torchmatrix.matrix.document import Node, argument, read_document
from torchmatrix.matrix.keys import TOP_KEYS, TREE_KEYS
from torchmatrix.matrix.kinds import Fields
from torchmatrix.matrix.network import read_settings
from torchmatrix.matrix.readers import (
    read_mount,
    read_network,
    read_step,
    read_steps,
    read_tree,
    read_writable,
)
from torchmatrix.matrix.selection import matching
from torchmatrix.matrix.workloads import read_workloads, with_sweeps
from torchmatrix.model.build import Build, Tree
from torchmatrix.model.dependencies import Parts
from torchmatrix.model.devices import DEVICES, GPU
from torchmatrix.model.errors import InputError, unknown
from torchmatrix.model.matrix import Matrix
from torchmatrix.project.lines import absolute
from torchmatrix.project.placing import placed
from torchmatrix.sources import may_have_cuda
from torchmatrix.system import console
from torchmatrix.system.paths import asset
from torchmatrix.system.secrets import remember_variables


def find_matrix(from_flag: Path | None) -> Path:
    """Return the path of the matrix file.

    That is --matrix, else $TORCHMATRIX_MATRIX, else ./matrix.yaml or ./matrix.yml, else the file
    that ships with torchmatrix.
    """
    if named := from_flag or os.environ.get("TORCHMATRIX_MATRIX"):
        return Path(named)
    local_files = (Path(name) for name in ("matrix.yaml", "matrix.yml"))
    return next(filter(Path.exists, local_files), asset("matrix.yaml"))


def say_which(path: Path) -> None:
    is_shipped = path.is_absolute() and path.resolve() == asset("matrix.yaml").resolve()
    console.say(f"Reading {'the matrix that ships with torchmatrix' if is_shipped else path}.")


def load_matrix(path: Path) -> Matrix:
    top = Fields.of(read_document(path), TOP_KEYS)
    builds = read_builds(top)
    for selector in top.get("default", ()):
        if not matching(builds, selector.text()):
            raise selector.error(
                unknown("build", selector.text(), (build.name for build in builds))
            )
    workloads = [
        workload for entry in top.get("workloads", ()) for workload in read_workloads(entry)
    ]
    project = top.get("project")
    matrix = Matrix(
        builds=builds,
        workloads=tuple(placed(workload, project) for workload in workloads or SUITES["quick"]),
        project=project,
        mounts=top.get("mounts", ()),
        writable=top.get("writable", ()),
        accept=top.get("accept", ()),
        default=tuple(selector.text() for selector in top.get("default", ())),
        baselines=_baselines(top["baseline"], builds) if "baseline" in top else {},
        devices=top.get("device", ()),
        allocator=top.get("allocator", Matrix.allocator),
        memory=top.get("memory"),
        gate=top.get("gate"),
        settings=read_settings(top),
    )
    return with_parts(matrix, top.get("extras", ()), top.get("groups", ()))


def with_parts(matrix: Matrix, extras: Sequence[str], groups: Sequence[str]) -> Matrix:
    """Apply --extra and --group. Each may be a list of names with commas between them."""

    def names(texts: Sequence[str]) -> tuple[str, ...]:
        return tuple(canonicalize_name(name.strip()) for text in texts for name in text.split(","))

    choice = matrix.choice + Parts(names(extras), names(groups))
    workloads = tuple(replace(workload, choice=choice) for workload in matrix.workloads)
    return replace(matrix, choice=choice, workloads=workloads)


def with_workloads(matrix: Matrix, names: Sequence[str], sweeps: Sequence[str]) -> Matrix:
    """Apply --workload and --sweep. A workload that the file describes keeps its settings."""
    chosen = []
    for name in names:
        path = Path(name).resolve()
        described = [
            workload
            for workload in matrix.workloads
            if workload.name == name
            or (workload.module is None and workload.file and workload.file.resolve() == path)
        ]
        chosen += described or [
            placed(workload, matrix.project)
            for workload in read_workloads(argument(name, "--workload"))
        ]
    return replace(matrix, workloads=tuple(with_sweeps(chosen or matrix.workloads, sweeps)))


def with_requirements(matrix: Matrix, names: Sequence[str]) -> Matrix:
    """Apply --requirements, whose files take the place of the project's own."""
    files = tuple(absolute(argument(name, "--requirements").path()) for name in names)
    if not files:
        return matrix
    workloads = tuple(replace(workload, listed_in=files) for workload in matrix.workloads)
    return replace(matrix, workloads=workloads)


def with_paths(matrix: Matrix, mounts: Sequence[str], writable: Sequence[str]) -> Matrix:
    """Apply --mount and --writable."""
    all_mounts = [*matrix.mounts, *(read_mount(argument(path, "--mount")) for path in mounts)]
    all_writable = [
        *matrix.writable,
        *(read_writable(argument(path, "--writable")) for path in writable),
    ]
    return replace(
        matrix, mounts=tuple(dict.fromkeys(all_mounts)), writable=tuple(dict.fromkeys(all_writable))
    )


def with_network(matrix: Matrix, text: str) -> Matrix:
    """Apply --network, which overrides each workload's own key."""
    network = read_network(argument(text, "--network"))
    workloads = tuple(replace(workload, network=network) for workload in matrix.workloads)
    return replace(matrix, workloads=workloads)


def with_variables(matrix: Matrix, assignments: Sequence[str]) -> Matrix:
    """Apply --env. A name without a value takes the one that it has here."""
    variables = {}
    for text in assignments:
        name, has_value, value = text.partition("=")
        if not (has_value or name in os.environ):
            raise InputError(
                f"--env: {name} is not set here", f"export it, or give --env {name}=VALUE"
            )
        variables[name] = value if has_value else os.environ[name]
    remember_variables(variables)
    return replace(matrix, env=variables)


def with_step(matrix: Matrix, name: str) -> Matrix:
    """Apply --step."""
    step = {"step": read_step(argument(name, "--step"))}
    if not any(workload.kind.is_script for workload in matrix.workloads):
        raise InputError("--step goes with a workload such as loop:train.py")
    workloads = [
        replace(workload, arguments={**workload.arguments, **step})
        if workload.kind.is_script
        else workload
        for workload in matrix.workloads
    ]
    return replace(matrix, workloads=tuple(workloads))


def with_steps(matrix: Matrix, count: str) -> Matrix:
    """Apply --steps."""
    steps = read_steps(argument(count, "--steps"))
    if not any(workload.takes_steps for workload in matrix.workloads):
        raise InputError("--steps goes with a workload of your own, such as loop:train.py")
    workloads = (
        replace(workload, steps=steps) if workload.takes_steps else workload
        for workload in matrix.workloads
    )
    return replace(matrix, workloads=tuple(workloads))


def with_tree(matrix: Matrix, repo: str | None, ref: str) -> tuple[Matrix, Tree]:
    """Read --repo and --ref, and keep the URL's credential with the matrix's other ones."""
    ref_node = argument(ref, "--ref")
    nodes = {"ref": ref_node}
    if repo:
        nodes["repo"] = ref_node.overridden(repo, "--repo")
    tree = read_tree(Fields(ref_node, TREE_KEYS, nodes))
    credentials = (*matrix.settings.credentials, *ref_node.credentials.values())
    return replace(matrix, settings=replace(matrix.settings, credentials=credentials)), tree


def _baselines(baseline: Node | Fields, builds: Sequence[Build]) -> dict[str, str]:
    names = baseline.nodes if isinstance(baseline, Fields) else dict.fromkeys(DEVICES, baseline)
    by_name = {build.name: build for build in builds}
    for device, name in names.items():
        build = by_name.get(name.text())
        if build is None:
            raise name.error(unknown("build", name.text(), by_name))
        if isinstance(baseline, Fields) and device == GPU and not may_have_cuda(build):
            raise name.error(f"{build.name} has no CUDA, so it cannot be the baseline for cuda")
    return {device: name.text() for device, name in names.items()}
