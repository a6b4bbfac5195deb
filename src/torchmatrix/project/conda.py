"""conda's environment.yml and pixi's files. Their Python packages are taken from PyPI."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN

from torchmatrix.model.dependencies import Dependencies, Dependency, Index, Parts
from torchmatrix.model.errors import InputError, unknown
from torchmatrix.project.channels import require_public
from torchmatrix.project.lines import (
    absolute,
    at,
    dependency,
    from_git_table,
    from_url,
    git_url,
    index_at,
    name_pattern,
    origin_of,
    read_toml,
    shown,
)
from torchmatrix.project.pyproject import Pyproject
from torchmatrix.project.requirements import read_requirements
from torchmatrix.system.clients import conda_channels
from torchmatrix.system.platform import local_platform
from torchmatrix.system.scratch import scratch

_ON_PYPI = {  # These conda packages have another name on PyPI.
    **dict.fromkeys(("pytorch", "pytorch-cpu", "pytorch-gpu"), "torch"),
    **dict.fromkeys(("opencv", "py-opencv"), "opencv-python-headless"),
    **dict.fromkeys(("faiss", "faiss-gpu"), "faiss-cpu"),
    **{f"{name}-base": name for name in ("matplotlib", "numpy", "seaborn")},
    **{f"python-{name}": name for name in ("tzdata", "xxhash", "graphviz", "fastjsonschema")},
    **{f"{name}-python": name for name in ("brotli", "msgpack")},
    **dict.fromkeys(("pyg", "pytorch_geometric"), "torch-geometric"),
    "pytables": "tables",
}


def read_environment(path: Path, _project: Path, _choice: Parts) -> Dependencies:
    content = _read_yaml(path)
    if not isinstance(content.get("dependencies"), list):
        raise InputError(f'{shown(path)}: it has no list of "dependencies"')
    channels = content.get("channels") or []
    dependencies = _from_channels(path, channels)
    if "nodefaults" not in channels:
        origin = f'{shown(path)} lacks "nodefaults", so it uses the channels of your .condarc'
        require_public(conda_channels(), origin)
    for entry in content["dependencies"]:
        if isinstance(entry, dict):
            dependencies += _pip_section(path, list(map(str, entry.get("pip") or ())))
        else:
            origin = origin_of(path, rf"""-\s*["']?{re.escape(str(entry))}(?![\w.-])""")
            dependencies += _conda_package(str(entry), origin)
    return dependencies


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        return at(yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(f"{shown(path)}:{mark.line + 1 if mark else 1}: not valid YAML") from None


def _from_channels(path: Path, channels: list[Any]) -> Dependencies:
    names = (channel["channel"] if isinstance(channel, dict) else channel for channel in channels)
    require_public(map(str, names), shown(path))
    note = f"The Python packages of {shown(path)} come from PyPI, and not from conda's channels."
    return Dependencies(files=(path,), notes=(note,))


def _pip_section(path: Path, lines: list[str]) -> Dependencies:
    def origin_of_line(number: int) -> str:
        return origin_of(path, re.escape(lines[number - 1]))

    with scratch() as folder:
        (folder / path.name).write_text("\n".join(lines), encoding="utf-8")
        return read_requirements(folder / path.name, path.parent, origin_of_line)


def _conda_package(text: str, origin: str) -> Dependencies:
    from rattler import MatchSpec
    from rattler.exceptions import InvalidMatchSpecError

    try:
        spec = MatchSpec(text)
    except InvalidMatchSpecError as error:
        raise InputError(f'{origin}: "{text}" is not a conda package ({error})') from None
    require_public(re.findall(r"^\s*(\S+)::", text), origin)
    require_public(re.findall(r"""\bchannel *= *["']?([^\s"',\]]+)""", text), origin)
    name = re.findall(r"[\w.-]+", text.rpartition("::")[2])[0].lower()
    version = re.sub(r"(^|,)(?=\d)", r"\1==", (spec.version or "").strip("*") and str(spec.version))
    if name == "python":
        return Dependencies(pythons=(version,) if version else ())
    if name == "pip":
        return Dependencies()
    is_python = name in _ON_PYPI or (spec.build or "").startswith("py")
    if name.startswith("_") or (spec.build and "*" not in spec.build and not is_python):
        return Dependencies(not_python=(name,))
    # conda's pytorch=2.3.1 means 2.3.1.*, and a release has no fourth number.
    version = re.sub(r"^(==\d+\.\d+\.\d+)\.\*$", r"\1", version) if "torch" in name else version
    package = dependency(_ON_PYPI.get(name, name) + version, origin, Path())
    return Dependencies((replace(package, is_conda=not is_python),))


def pixi_tables(path: Path) -> dict[str, Any]:
    content = read_toml(path)
    return at(content, "tool", "pixi") if path.name == "pyproject.toml" else content


def read_pixi(path: Path, project: Path, choice: Parts) -> Dependencies:
    """Read a pixi manifest, where a chosen group stands for one of its environments.

    The lock pins what the manifest asks for.
    """
    if not (top := pixi_tables(path)):
        return Dependencies()
    name, environments = (*choice.groups, "default")[0], {"default": [], **at(top, "environments")}
    environments = {canonicalize_name(key): value for key, value in environments.items()}
    if name not in environments:
        raise InputError(f"{shown(path)}: {unknown('environment', name, environments)}")
    environment = environments[canonicalize_name(name)]
    features = environment if isinstance(environment, list) else environment.get("features", [])
    tables = [] if at(environment).get("no-default-feature") else [top]
    tables += [at(top, "feature", feature) for feature in features]
    subdir = local_platform().conda_subdir
    targets = "unix", subdir.partition("-")[0], subdir
    tables += [at(table, "target", target) for table in tables for target in targets]

    workspace = at(top, "workspace") or at(top, "project")
    channels = [channel for table in (workspace, *tables) for channel in table.get("channels", ())]
    dependencies = _locked(project / "pixi.lock", name, subdir) + _from_channels(path, channels)
    # pixi treats the project's extras and groups as features too.
    if path.name == "pyproject.toml":
        names = tuple(map(canonicalize_name, features))
        dependencies += Pyproject(project).read(Parts(names, names))
    for table in (workspace, *tables):
        dependencies += Dependencies(indexes=tuple(_pixi_indexes(at(table, "pypi-options"), path)))
    for table in tables:
        for key, spec in at(table, "dependencies").items():
            version = spec if isinstance(spec, str) else spec.get("version", "*")
            origin = origin_of(path, f"^{name_pattern(key)}")
            if source := at(spec).get("channel") or at(spec).get("url"):
                require_public([source], origin)
            dependencies += _conda_package(f"{key} {version}", origin)
        entries = at(table, "pypi-dependencies").items()
        dependencies += Dependencies(tuple(_pixi_package(key, spec, path) for key, spec in entries))
    return dependencies


def _pixi_indexes(options: dict[str, Any], path: Path) -> Iterator[Index]:
    origin, folder = shown(path), path.parent
    yield from (index_at(url, origin, folder) for url in options.get("extra-index-urls", ()))
    for place in options.get("find-links", ()):
        yield index_at(place.get("url") or place["path"], origin, folder, is_flat=True)
    if url := options.get("index-url"):
        yield index_at(url, origin, folder, replaces_pypi=True)


def _pixi_package(name: str, entry: Any, path: Path) -> Dependency:
    spec, folder = entry if isinstance(entry, dict) else {"version": entry}, path.parent
    origin = origin_of(path, f"^{name_pattern(name)}")
    package = dependency(name + spec.get("version", "").lstrip("*"), origin, folder)
    package = replace(package, extras=tuple(spec.get("extras", ())))
    if "path" in spec:
        is_editable = bool(spec.get("editable"))
        return replace(package, path=absolute(folder / spec["path"]), is_editable=is_editable)
    if "git" in spec:
        return from_git_table(package, spec, folder)
    if "index" in spec:
        return replace(package, index=index_at(spec["index"], origin, folder))
    return from_url(package, spec["url"], folder) if "url" in spec else package


def _locked(lock: Path, environment: str, subdir: str) -> Dependencies:
    if not lock.is_file():
        return Dependencies()
    content = _read_yaml(lock)
    environments = {
        canonicalize_name(key): value for key, value in at(content, "environments").items()
    }
    by_platform = at(environments, environment, "packages")
    names = [
        platform["name"]
        for platform in content.get("platforms", ())
        if platform.get("subdir") == subdir
    ]
    entries = next(filter(None, map(by_platform.get, (subdir, *names))), None)
    if not entries:
        cause = f'{shown(lock)} has no environment "{environment}" for {subdir}'
        raise InputError(cause, "add that platform, and run `pixi lock`")
    details = {package["pypi"]: package for package in content["packages"] if "pypi" in package}
    limits, pythons, origin = [], [], shown(lock)
    for entry in entries:
        if url := entry.get("conda"):
            name, version, build = url.rpartition("/")[2].rsplit("-", 2)
            if name == "python":
                pythons.append(f"=={version.rpartition('.')[0]}.*")
            elif re.search(r"py[\dh_]", build) and re.fullmatch(VERSION_PATTERN, version, re.X):
                name = canonicalize_name(_ON_PYPI.get(name, name))
                limits.append(Dependency(name, f"=={version}", origin, "constraint"))
        else:
            about = details[entry["pypi"]]
            limit = Dependency(canonicalize_name(about["name"]), "", origin, "constraint")
            if about["pypi"].startswith("git+"):
                repo, _, commit = about["pypi"].partition("#")
                inside = re.search(r"subdirectory=([^&]+)", repo)
                url = git_url(repo.partition("?")[0], commit, inside[1] if inside else None)
                limits.append(from_url(limit, url, lock.parent))
            elif "sha256" in about and "://" in about["pypi"]:
                hashes = (f"sha256:{about['sha256']}",)
                limits.append(replace(limit, specifier=f"=={about['version']}", hashes=hashes))
    return Dependencies(tuple(limits), files=(lock,), pythons=tuple(pythons))
