"""What a project declares: pyproject.toml and conda's environment.yml."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from packaging.utils import canonicalize_name

from torchmatrix.model.dependencies import Dependencies, Dependency
from torchmatrix.model.errors import InputError
from torchmatrix.project.lines import (
    dependency,
    name_pattern,
    origin_of,
    read_toml,
    refuse_password,
    shown,
)
from torchmatrix.project.requirements import read_requirements
from torchmatrix.system.scratch import scratch

_ON_PYPI = {  # conda's names that differ
    **dict.fromkeys(("pytorch", "pytorch-cpu", "pytorch-gpu"), "torch"),
    **dict.fromkeys(("opencv", "py-opencv"), "opencv-python-headless"),
    **dict.fromkeys(("faiss", "faiss-gpu"), "faiss-cpu"),
    **{f"{name}-base": name for name in ("matplotlib", "numpy", "seaborn")},
    **{f"python-{name}": name for name in ("tzdata", "xxhash", "graphviz", "fastjsonschema")},
    **{f"{name}-python": name for name in ("brotli", "msgpack")},
    "pytables": "tables",
    "pytorch_geometric": "torch-geometric",
}


@dataclass(frozen=True)
class Declared:
    """What a pyproject.toml says, apart from its dependencies."""

    name: str = ""
    version: str = ""
    code_folders: tuple[str, ...] = ()  # that its build backend takes packages from


def declared(path: Path) -> Declared:
    """A mistake in the file is reported where its dependencies are read."""
    try:
        content = read_toml(path)
    except (InputError, OSError):
        return Declared()
    poetry = _at(content, "tool", "poetry")
    about = {**poetry, **_at(content, "project")}
    setuptools = _at(content, "tool", "setuptools")
    hatch = _at(content, "tool", "hatch", "build", "targets", "wheel")
    folders = [
        *_at(setuptools, "packages", "find").get("where", ()),
        _at(setuptools, "package-dir").get(""),
        *(str(Path(package).parent) for package in hatch.get("packages", ())),
        *(package.get("from") for package in poetry.get("packages", ())),
    ]
    return Declared(
        name=about.get("name", ""),
        version=about.get("version", ""),
        code_folders=tuple(filter(None, folders)),
    )


def index_options(path: Path) -> tuple[str, ...]:
    """A pyproject.toml's own indexes, for pip."""
    tools = _at(read_toml(path), "tool")
    indexes = [*_at(tools, "uv").get("index", ()), *_at(tools, "poetry").get("source", ())]
    urls = [index["url"] for index in indexes if "url" in index]
    for url in urls:
        refuse_password(url, origin_of(path, re.escape(url)))
    return tuple(f"--extra-index-url {url}" for url in urls)


def _at(table: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}


def read_pyproject(path: Path, _project: Path, extras: tuple[str, ...] = ()) -> Dependencies:
    content = read_toml(path)
    project = _at(content, "project")
    texts, python = list(project.get("dependencies", ())), project.get("requires-python", "")
    texts += [t for extra in extras for t in _at(project, "optional-dependencies").get(extra, ())]
    if not texts and _at(content, "tool", "poetry", "dependencies"):
        texts = _of_poetry(path)
    packages = [
        dependency(text, origin_of(path, rf"""(^|["']){name_pattern(name)}"""), path.parent)
        for text in texts
        for name in re.findall(r"^[\w.-]*", text.strip())
    ]
    sources = set(map(canonicalize_name, _at(content, "tool", "uv", "sources")))
    for package in packages:
        # PyPI may have a stranger's package of that name.
        if package.name in sources and not package.name.startswith("torch"):
            cause = f"{package.origin}: {package.name} comes from tool.uv.sources"
            raise InputError(cause, "run `uv lock`, so that it can be taken from there")
    return Dependencies(tuple(packages), index_options(path), (shown(path),), python)


def _of_poetry(path: Path) -> list[str]:
    """Its own table spells versions in its own way."""
    from poetry.core.factory import Factory

    try:
        package = Factory().create_poetry(path.parent).package
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{shown(path)}: {' '.join(str(error).split())}") from None
    return [each.to_pep_508() for each in package.requires if not each.is_optional()]


def read_environment(path: Path, _project: Path) -> Dependencies:
    """Its Python packages are taken from PyPI, at the same versions, in every kind of build."""
    try:
        entries = list(yaml.safe_load(path.read_bytes())["dependencies"])
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(f"{shown(path)}:{mark.line + 1 if mark else 1}: not valid YAML") from None
    except (KeyError, TypeError):
        raise InputError(f'{shown(path)}: it has no list of "dependencies"') from None
    found = Dependencies(files=(shown(path),))
    for entry in entries:
        if isinstance(entry, dict):
            found += _pip_section(path, list(map(str, entry.get("pip") or ())))
        else:
            found += _conda_package(path, str(entry))
    return found


def _pip_section(path: Path, lines: list[str]) -> Dependencies:
    def origin_of_line(number: int) -> str:
        return origin_of(path, re.escape(lines[number - 1]))

    # conda runs pip beside the file, and so an included file is found from there.
    included = re.compile(r"^(-[rc]|--requirement|--constraint)[ =]+(?:file:)?(\S+)")
    text = "\n".join(included.sub(lambda m: f'{m[1]} "{path.parent / m[2]}"', x) for x in lines)
    with scratch() as folder:
        (folder / path.name).write_text(text, encoding="utf-8")
        found = read_requirements(folder / path.name, path.parent, origin_of_line)
    return replace(found, files=())


def _conda_package(path: Path, text: str) -> Dependencies:
    from rattler import MatchSpec
    from rattler.exceptions import InvalidMatchSpecError

    origin = origin_of(path, rf"""-\s*["']?{re.escape(text)}(?![\w.-])""")
    try:
        spec = MatchSpec(text)
    except InvalidMatchSpecError as error:
        raise InputError(f'{origin}: "{text}" is not a conda package ({error})') from None
    name = re.findall(r"[\w.-]+", text.rpartition("::")[2])[0].lower()
    version = re.sub(r"(^|,)(?=\d)", r"\1==", (spec.version or "").strip("*") and str(spec.version))
    if name == "python":
        return Dependencies(python=version)
    if name == "pip":
        return Dependencies()
    is_python = name in _ON_PYPI or (spec.build or "").startswith("py")
    if spec.build and "*" not in spec.build and not is_python:
        return Dependencies(not_python=(name,))
    package: Dependency = dependency(_ON_PYPI.get(name, name) + version, origin, path.parent)
    return Dependencies((replace(package, is_conda=not is_python),))
