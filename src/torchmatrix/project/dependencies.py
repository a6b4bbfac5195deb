"""The packages that workloads need, with every pin kept but those of torch and its companions."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement

from torchmatrix.model.case import Workload
from torchmatrix.model.dependencies import Dependencies, Dependency
from torchmatrix.model.errors import InputError
from torchmatrix.model.releases import LIBRARY_REPOS
from torchmatrix.project.code import reach_of
from torchmatrix.project.lines import shown
from torchmatrix.project.locks import read_poetry_lock, read_pylock, read_uv_lock
from torchmatrix.project.manifests import read_environment, read_pyproject
from torchmatrix.project.requirements import read_requirements

Reader = Callable[[Path, Path], Dependencies]
# A project's are in the first of these that lists any.
_READERS: dict[str, Reader] = {
    "uv.lock": read_uv_lock,
    "poetry.lock": read_poetry_lock,
    "pylock.toml": read_pylock,
    "requirements.txt": read_requirements,
    "pyproject.toml": read_pyproject,
    "environment.yml": read_environment,
    "environment.yaml": read_environment,
}
_WITH_TORCH = re.compile(
    r"torch(vision|audio|text)?|(pytorch-|torch)?triton(-\w+)?|pytorch-(cuda|mutex)|cpuonly"
    r"|nvidia-(cu|nccl|nvjitlink|nvtx|nvshmem)[\w-]*|cuda-(toolkit|bindings|pathfinder|version)"
    r"|cudatoolkit|intel-(openmp|extension-for-pytorch)|mkl(-\w+)?"
)
_TORCH_INDEX = re.compile(r"pytorch\.org|/whl/(cpu|cu\d+|rocm|xpu|nightly|torch_)")


def dependencies_of(workloads: Sequence[Workload]) -> Dependencies:
    return sum(map(_of_workload, workloads), Dependencies())


def _of_workload(workload: Workload) -> Dependencies:
    found = Dependencies()
    for path in workload.requirement_files:
        reader = _READERS.get("pylock.toml" if fnmatch(path.name, "pylock.*.toml") else path.name)
        reader = reader or (read_environment if ".y" in path.suffix else read_requirements)
        found += _sorted_out(_read(reader, path, path.parent), workload.root)
    if workload.project is None:
        return found
    try:
        own = project_dependencies(workload.project)
    except InputError as error:
        if workload.needs_project:
            raise
        return found + Dependencies(notes=(f"The project's dependencies were left out: {error}.",))
    if not workload.needs_project:
        # A domain library changes the build itself, and which versions it can have.
        used = tuple(name for name in own.libraries if name in reach_of(workload).modules)
        own = replace(own, libraries=used, is_optional=True)
    return found + own


def project_dependencies(project: Path) -> Dependencies:
    files = {name: project / name for name in _READERS}
    files["uv.lock"] = _workspace_of(project) / "uv.lock"
    for name, path in files.items():
        if path.is_file() and (found := _read(_READERS[name], path, project)).packages:
            found = _sorted_out(found, project)
            packages = tuple(replace(each, is_the_projects=True) for each in found.packages)
            return replace(found, packages=packages)
    return Dependencies()


def _workspace_of(project: Path) -> Path:
    for folder in project.parents if (project / "pyproject.toml").is_file() else ():
        manifest = folder / "pyproject.toml"
        if manifest.is_file() and b"[tool.uv.workspace]" in manifest.read_bytes():
            return project if (project / "uv.lock").exists() else folder
    return project


def _read(reader: Reader, path: Path, project: Path) -> Dependencies:
    return _read_once(reader, path, project, path.read_bytes())


@cache
def _read_once(reader: Reader, path: Path, project: Path, _content: bytes) -> Dependencies:
    try:
        return reader(path, project)
    except (KeyError, TypeError, AttributeError) as error:
        cause = f"{shown(path)}: an entry is not as its tool writes it ({error!r})"
        raise InputError(cause, "write the file again with that tool") from None


def _sorted_out(found: Dependencies, root: Path | None) -> Dependencies:
    """`root` is the folder that workers get a copy of."""
    indexes = [line for line in found.options if _TORCH_INDEX.search(line)]
    options = tuple(line for line in found.options if line not in indexes)
    result = replace(found, packages=(), options=options)
    for package in found.packages:
        result += _placed(package, root, has_lock=any("lock" in name for name in found.files))
    return result


def _placed(package: Dependency, root: Path | None, *, has_lock: bool) -> Dependencies:
    if _WITH_TORCH.fullmatch(package.name):
        return _of_torch(package)
    path = package.path
    if path is None:
        return Dependencies((package,))
    if not path.exists() and package.name:  # `pip freeze` names the folder that conda built it in
        anywhere = replace(package, text=package.name + package.text, path=None)
        note = f"{package.origin}: that path is not here, so {package.name} comes from the index."
        return Dependencies((anywhere,), notes=(note,))
    if not path.exists():
        raise InputError(f"{package.origin}: {shown(path)} does not exist")
    if not (root and (path == root or (package.is_editable and path.is_relative_to(root)))):
        return Dependencies((package,))
    in_place = Dependencies(importable=(path,))
    if has_lock or not (path / "pyproject.toml").is_file():
        return in_place
    extras = tuple(re.findall(r"[\w.-]+", package.text.partition(";")[0]))
    return in_place + _sorted_out(read_pyproject(path / "pyproject.toml", path, extras), None)


def _of_torch(package: Dependency) -> Dependencies:
    """The build decides these."""
    is_plain = not (package.path or package.tree or "://" in package.text)
    specifier = str(Requirement(package.text).specifier) if is_plain else ""
    pinned = re.fullmatch(r"===?(\d+\.\d+(\.\d+)?)(\.\*|\+[\w.]+)?", specifier)
    is_library = package.name in LIBRARY_REPOS and not package.is_constraint
    return Dependencies(
        torch=pinned[1] if pinned and package.name == "torch" else "",
        libraries=(package.name,) if is_library else (),
        let_go=(package.name + specifier,) if specifier or not is_plain else (),
    )
