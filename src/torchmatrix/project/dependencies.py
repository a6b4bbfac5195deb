"""The packages that workloads need, apart from torch and its companions, which a build brings."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from packaging.utils import canonicalize_name

from torchmatrix.model.case import Workload
from torchmatrix.model.dependencies import Dependencies, Dependency, Parts, comes_with_torch
from torchmatrix.model.errors import InputError, UnreadableError, unknown
from torchmatrix.model.releases import LIBRARY_REPOS
from torchmatrix.project.code import reach_of
from torchmatrix.project.conda import pixi_tables, read_environment, read_pixi
from torchmatrix.project.dockerfiles import read_dockerfile
from torchmatrix.project.indexes import indexes_for
from torchmatrix.project.lines import at, is_wheel_index, read_toml, shown
from torchmatrix.project.locks import read_pdm_lock, read_poetry_lock, read_pylock, read_uv_lock
from torchmatrix.project.manifests import UNREADABLE, is_dockerfile
from torchmatrix.project.pin_files import as_the_list, further_lists
from torchmatrix.project.pyproject import Pyproject, workspace_of
from torchmatrix.project.requirements import as_constraints, read_requirements
from torchmatrix.project.script_header import read_header

# A reader takes a file, its project's folder, and the chosen extras and groups.
Reader = Callable[[Path, Path, Parts], Dependencies]


def _read_listed(path: Path, project: Path, _choice: Parts) -> Dependencies:
    return read_requirements(path, project)


def _read_declared(path: Path, _project: Path, choice: Parts) -> Dependencies:
    return Pyproject(path.parent).read(choice)


def _read_if_static(path: Path, project: Path, choice: Parts) -> Dependencies:
    is_static = Pyproject(path.parent).is_static
    return _read_declared(path, project, choice) if is_static else Dependencies()


# A project's dependencies come from the first of these files that lists any. Running a build
# backend comes last.
_READERS: tuple[tuple[str, Reader], ...] = (
    ("uv.lock", read_uv_lock),
    ("poetry.lock", read_poetry_lock),
    ("pdm.lock", read_pdm_lock),
    ("pylock.toml", read_pylock),
    ("pixi.toml", read_pixi),
    ("pyproject.toml", read_pixi),
    ("requirements.txt", _read_listed),
    ("pyproject.toml", _read_if_static),
    ("environment.yml", read_environment),
    ("environment.yaml", read_environment),
    ("setup.py", _read_declared),
    ("setup.cfg", _read_declared),
    ("pyproject.toml", _read_declared),
)
_WITHOUT_CHOICES = (_read_listed, read_environment)
# conda-build ends its folders' names with the time in milliseconds.
_CONDA_BUILD = re.compile(r"_\d{13}(/|$)")
_read_before: dict[object, Dependencies] = {}


def dependencies_of(workloads: Sequence[Workload], cuda: str | None = None) -> Dependencies:
    """Return the dependencies of all the workloads together.

    `cuda` is the build's CUDA version. It matters for a project that has an extra for each kind of
    torch.
    """
    wanted = sum((_of_workload(workload, cuda) for workload in workloads), Dependencies())
    return replace(
        wanted,
        indexes=indexes_for(_config_folders(workloads), wanted.indexes),
        wheel_indexes=tuple(filter(is_wheel_index, wanted.indexes)),
    )


def _config_folders(workloads: Sequence[Workload]) -> list[Path]:
    """Return the folders in which the user would run uv to install for these workloads."""
    projects = []
    for project in filter(None, (workload.project for workload in workloads)):
        try:
            projects.append(workspace_of(project))
        except InputError:  # Reading the project's dependencies has already reported this error.
            projects.append(project)
    return projects or [workload.folder or Path.cwd() for workload in workloads]


def _of_workload(workload: Workload, cuda: str | None) -> Dependencies:
    listed = Dependencies()
    for path in workload.requirement_files:
        listed += _sorted_out(read_file(path, path.parent), workload.root)
    for path in workload.listed_in:
        folder = workload.project or path.parent
        listed += _as_the_projects(as_the_list(path, read_file(path, folder)), workload.root)
    if workload.project is None or workload.listed_in:
        return listed
    try:
        of_project = _of_project(workload.project, workload.choice, cuda)
        of_project += _as_the_projects(
            _further_pins(workload, workload.project, of_project), workload.project
        )
    except InputError as error:
        if workload.needs_project or workload.choice:
            raise
        return listed + Dependencies(notes=(f"The project's dependencies were left out: {error}.",))
    if not (workload.needs_project or workload.choice):
        # Keep only the domain libraries that the workload imports, since each one changes the build
        # itself and limits which versions it can have.
        used = tuple(name for name in of_project.libraries if name in reach_of(workload).modules)
        of_project = replace(of_project, libraries=used, is_optional=True)
    return listed + of_project


def undecided_lists(workload: Workload, cuda: str | None) -> list[Path]:
    """Return the files that may each hold the project's pins, if there are several of them."""
    is_decided = workload.listed_in or workload.requirement_files or workload.pinned_in
    if workload.project is None or is_decided:
        return []
    further = _further_lists(workload.project, _of_project(workload.project, workload.choice, cuda))
    return list(further) if len(further) > 1 else []


def _further_pins(workload: Workload, project: Path, usual: Dependencies) -> Dependencies:
    """Return the pins of a further file that completes the usual ones, if there is only one."""
    if workload.pinned_in:
        return read_found_file(workload.pinned_in, project)
    further = {} if workload.requirement_files else _further_lists(project, usual)
    return further.popitem()[1] if len(further) == 1 else Dependencies()


def _further_lists(project: Path, usual: Dependencies) -> dict[Path, Dependencies]:
    return further_lists(project, usual, lambda path: read_found_file(path, project))


def _as_the_projects(dependencies: Dependencies, root: Path | None) -> Dependencies:
    dependencies = _sorted_out(dependencies, root)
    return replace(
        dependencies,
        packages=tuple(replace(package, is_the_projects=True) for package in dependencies.packages),
    )


def read_file(path: Path, project: Path) -> Dependencies:
    """Read a dependency file as it stands, with the reader that its name calls for."""
    if UNREADABLE.fullmatch(path.name) or path.name == "pixi.lock":
        raise UnreadableError(
            f"{shown(path)}: torchmatrix cannot read such a file as requirements",
            "name a requirements.txt, an environment.yml or a pixi.toml instead",
        )
    name = "pylock.toml" if fnmatch(path.name, "pylock.*.toml") else path.name
    if is_dockerfile(path):
        return _read(read_dockerfile, path, project, Parts())
    by_suffix = {".py": read_header, ".yml": read_environment, ".yaml": read_environment}
    reader = dict(_READERS).get(name) or by_suffix.get(path.suffix, _read_listed)
    return _read(reader, path, project, Parts())


def read_found_file(path: Path, project: Path) -> Dependencies:
    """Nobody has named this file, so only its name tells whether its lines are to be installed."""
    dependencies = read_file(path, project)
    return as_constraints(dependencies) if "constraints" in path.name else dependencies


def _of_project(project: Path, choice: Parts, cuda: str | None) -> Dependencies:
    for name, reader in _READERS:
        path = (workspace_of(project) if name == "uv.lock" else project) / name
        if not path.is_file() or (choice and reader in _WITHOUT_CHOICES):
            continue
        parts = _parts(reader, path, project)
        # uv checks the choice itself, and knows the extras of a setup.py too.
        if parts is not None and reader is not read_uv_lock:
            _require_known(choice, parts, path)
        listed = _read(reader, path, project, choice)
        fitting = _with_fitting_torch(parts or {}, cuda)
        if fitting and not _has_own_torch(project, parts or {}, choice):
            note = f"torch is optional in {shown(path)}, so {fitting} was installed with it."
            listed = _read(reader, path, project, choice + fitting) + Dependencies(notes=(note,))
        if any(package.is_wanted for package in listed.packages):
            return _as_the_projects(listed, project) + _own_python(project)
    if choice:
        raise InputError(f"the project has no file that could have {choice}")
    return _own_python(project)


def optional_parts(project: Path) -> list[Parts]:
    """Return the project's extras and groups, except those that only choose a kind of torch."""
    with _as_written(project / "pyproject.toml"):
        parts = Pyproject(project).parts()
    return [part for part, texts in parts.items() if part and not _names_torch(texts)]


def _parts(reader: Reader, path: Path, project: Path) -> dict[Parts, list[str]] | None:
    """Return the extras and groups to choose from, or None if this file does not decide them."""
    with _as_written(path):
        if reader is read_pixi:
            top = pixi_tables(path)
            names = ("default", *at(top, "environments"))
            return {Parts(groups=(canonicalize_name(name),)): [] for name in names} if top else None
        if reader is read_pylock:
            content = read_toml(path)
            parts: dict[Parts, list[str]] = {
                Parts((extra,)): [] for extra in content.get("extras", ())
            }
            parts |= {Parts((), (name,)): [] for name in content.get("dependency-groups", ())}
            declared = Pyproject(project).parts(may_build=False)
            return {part: declared.get(part, []) for part in (Parts(), *parts)}
        manifest = Pyproject(project)
        if reader in _WITHOUT_CHOICES or (reader is _read_if_static and not manifest.is_static):
            return None
        return manifest.parts(may_build=reader is _read_declared)


def _require_known(choice: Parts, parts: dict[Parts, list[str]], path: Path) -> None:
    known = sum(parts, Parts())
    for kind, asked, names in (
        ("extra", choice.extras, known.extras),
        ("group", choice.groups, known.groups),
    ):
        if lacking := [name for name in asked if name not in names]:
            raise InputError(f"{shown(path)}: {unknown(kind, lacking[0], names)}")


def _names_torch(texts: list[str]) -> bool:
    return any(re.match(r"\s*torch(?![\w.-])", text, re.I) for text in texts)


def _has_own_torch(project: Path, parts: dict[Parts, list[str]], choice: Parts) -> bool:
    chosen = choice + Pyproject(project).default_groups()
    taken = [Parts(), *(Parts((extra,)) for extra in chosen.extras)]
    taken += [Parts((), (name,)) for name in chosen.groups]
    return any(_names_torch(parts.get(part, [])) for part in taken)


def _with_fitting_torch(parts: dict[Parts, list[str]], cuda: str | None) -> Parts | None:
    """Return the extra or group whose torch fits best, going by a name such as cpu or cu124."""

    def merit(part: Parts) -> tuple[object, ...]:
        name = "".join((*part.extras, *part.groups))
        is_for_cuda = bool(re.search(r"cu\d|cuda|gpu", name))
        is_foreign = bool(re.search(r"rocm|xpu|mps|amd", name))
        digits = "".join(re.findall(r"\d", name))
        fit = ("cpu" in name, not is_for_cuda)
        if cuda:
            fit = (is_for_cuda and digits.startswith(cuda.replace(".", "")), is_for_cuda)
        return not is_foreign, fit, "torch" in name, -len(parts[part]), name

    return max(
        (part for part in parts if part and _names_torch(parts[part])), key=merit, default=None
    )


def _own_python(project: Path) -> Dependencies:
    path = workspace_of(project) / ".python-version"
    match = re.search(rb"3\.\d+", path.read_bytes()) if path.is_file() else None
    return Dependencies(pythons=(f"=={match[0].decode()}.*",)) if match else Dependencies()


@contextmanager
def _as_written(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        cause = f"{shown(path)}: an entry is not as its tool writes it ({error!r})"
        raise UnreadableError(cause, "write the file again with that tool") from None
    except InputError as error:
        raise UnreadableError(error.cause, error.fix) from None


def _read(reader: Reader, path: Path, project: Path, choice: Parts) -> Dependencies:
    """Read a file with `reader`, and reuse the result for as long as the file is unchanged."""
    key = reader, path, project, choice, path.read_bytes()
    if key not in _read_before:
        with _as_written(path):
            _read_before[key] = reader(path, project, choice)
    return _read_before[key]


def _sorted_out(
    dependencies: Dependencies, root: Path | None, above: tuple[Path, ...] = ()
) -> Dependencies:
    """Separate torch's companions and the local packages from the other dependencies.

    `root` is the folder that workers get a copy of.
    """
    of_torch = [listed for listed in dependencies.packages if comes_with_torch(listed.name)]
    libraries = [
        companion.name
        for companion in of_torch
        if companion.name in LIBRARY_REPOS and companion.is_wanted
    ]
    plain, placed = [], Dependencies()
    for package in dependencies.packages:
        if package.path and package not in of_torch:
            placed += _placed(package, package.path, root, above)
        elif not comes_with_torch(package.name):
            plain.append(package)
    dependencies = replace(dependencies, packages=tuple(plain), with_torch=tuple(of_torch))
    return dependencies + Dependencies(libraries=tuple(libraries)) + placed


def _placed(
    package: Dependency, path: Path, root: Path | None, above: tuple[Path, ...]
) -> Dependencies:
    if not path.exists():
        # `pip freeze` lists a conda package by the path that it was built in.
        if package.name and _CONDA_BUILD.search(str(path)):
            note = f"{package.origin}: that path is conda's, so {package.name} comes from PyPI."
            return Dependencies((replace(package, path=None),), notes=(note,))
        raise InputError(f"{package.origin}: {shown(path)} does not exist")
    if not (root and (path == root or (package.is_editable and path.is_relative_to(root)))):
        return Dependencies((package,))
    with _as_written(path / "pyproject.toml"):
        in_place = Dependencies(importable=(path,), own=(package.name or Pyproject(path).name,))
    # A lock already lists this package's dependencies, and one in `above` is being read.
    if package.role != "requirement" or path in above:
        return in_place
    with _as_written(path / "pyproject.toml"):
        own = Pyproject(path).read(Parts(package.extras), with_groups=False)
    return in_place + _sorted_out(replace(own, pythons=()), root, (*above, path))
