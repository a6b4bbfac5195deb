"""Requirements become pins, by uv on the host. Empty wheels stand in for what is already there."""

import json
import math
import os
import re
import subprocess
import sys
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from torchmatrix.model.dependencies import PYPI, Dependency, Index, Parts, Target
from torchmatrix.model.errors import BuildError, UnreachableError
from torchmatrix.model.settings import Settings, split_credential
from torchmatrix.project.backend import copy_package
from torchmatrix.project.files import files_digest
from torchmatrix.project.lines import git_url, parse_toml
from torchmatrix.project.locks import pylock_pins
from torchmatrix.sources.upstream.files import GLIBC, PUBLIC, is_pypi
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.system.paths import cache
from torchmatrix.system.scratch import scratch

_NO_SOLUTION = 1  # uv's exit code, also for a source archive that does not build
_LOCK_HEADER = 'lock-version = "1.0"\ncreated-by = "torchmatrix"\n'
_MOST_SAID = 600  # characters


class UnresolvableError(BuildError):
    """It has uv's own words."""


@dataclass(frozen=True)
class Problem:
    packages: tuple[Dependency, ...]  # requirements, constraints and overrides
    target: Target
    indexes: tuple[Index, ...] = ()
    prereleases: bool = False
    # By name, the versions of what is there: a package has to fit the held ones.
    held: Mapping[str, str] = field(default_factory=dict)
    forced: Mapping[str, str] = field(default_factory=dict)
    preferred: Mapping[str, str] = field(default_factory=dict)


def solve(problem: Problem, lookup: Lookup, *, fresh_for: float = math.inf) -> list[Dependency]:
    """The pins of all that is not there. They stay the same until --refresh."""
    paths = list(dict.fromkeys(each.path for each in problem.packages if each.path))
    indexes = [*problem.indexes, *(each.index for each in problem.packages if each.index)]
    folders = [Path(unquote(urlsplit(i.url).path)) for i in indexes if i.url.startswith("file:")]
    contents = [files_digest([path], path) for path in (*paths, *filter(Path.exists, folders))]
    texts = _texts(problem, paths, Path("/"), Settings(mirrors=lookup.settings.mirrors))
    question = "pins", texts, contents, repr(problem.target), problem.prereleases
    answer = lookup.answers.recall(
        question, lambda: _run(problem, paths, lookup.settings), fresh_for=fresh_for
    )
    with scratch() as folder:
        (folder / "pylock.toml").write_text(answer, encoding="utf-8")
        pins = pylock_pins(parse_toml(answer), folder / "pylock.toml", Parts()).packages
    private = [index for index in indexes if not is_pypi(index, lookup)]
    return [
        _as_asked(pin, problem, paths, private, lookup)
        for pin in pins
        if pin.name not in {**problem.held, **problem.forced}
    ]


def _as_asked(
    pin: Dependency, problem: Problem, paths: list[Path], private: list[Index], lookup: Lookup
) -> Dependency:
    if pin.path and (number := re.search(r"/local-(\d+)/[^/]+$", str(pin.path))):
        pin = replace(pin, path=paths[int(number[1])])
    asked = [p for p in problem.packages if p.name == pin.name or (p.path and p.path == pin.path)]
    pin = replace(
        pin,
        origin=next((each.origin for each in asked if each.origin), ""),
        marker="",
        index=next((each.index for each in asked if each.index), None),
        files=tuple(split_credential(url)[0] for url in pin.files),
        hashes=next((each.hashes for each in asked if each.hashes), pin.hashes),
    )
    if pin.index and pin.url:  # a file of that index, which was given as a constraint
        return replace(pin, url="", files=(pin.url,))
    # uv does not name a file's index. The mirror's host tells, unless it serves another too.
    hosts = {urlsplit(url).netloc for url in pin.files}
    mirror = urlsplit(lookup.settings.mirrors.pypi or PYPI).netloc
    is_mirrored = hosts == {mirror} and all(urlsplit(i.url).netloc != mirror for i in private)
    return replace(pin, index=PUBLIC) if is_mirrored else pin


def _texts(problem: Problem, paths: list[Path], folder: Path, settings: Settings) -> dict[str, str]:
    def line(package: Dependency) -> str:
        place = package.url
        if package.path:
            place = _copy_of(package.path, paths, folder).as_uri()
        elif tree := package.tree:
            repo = f"file://{quote(tree.place)}" if tree.is_local else tree.place
            place = git_url(repo, tree.ref, package.subdirectory)
        bare = replace(package, specifier="").text
        if not place:
            return package.text
        return f"{bare} @ {place}" if package.name else place + bare

    def lines(role: str) -> list[str]:
        return [line(each) for each in problem.packages if each.role == role]

    def stubs(versions: Mapping[str, str]) -> list[str]:
        return [f"{name} @ {_stub(folder, name, v).as_uri()}" for name, v in versions.items()]

    there = {**problem.held, **problem.forced}
    overrides = [line(p) for p in problem.packages if p.role == "override" and p.name not in there]
    preferred = (
        f"{{name = {json.dumps(n)}, version = {json.dumps(v)}}}"
        for n, v in problem.preferred.items()
    )
    return {
        "requirements.in": "\n".join([*lines("requirement"), *stubs(problem.held)]),
        "constraints.in": "\n".join(lines("constraint")),
        "overrides.in": "\n".join([*overrides, *stubs(problem.forced)]),
        "pyproject.toml": _manifest(problem, settings),
        # uv keeps the versions of the file that it is to write, where it can.
        "pylock.toml": f"{_LOCK_HEADER}packages = [{', '.join(preferred)}]",
    }


def _manifest(problem: Problem, settings: Settings) -> str:
    """Only there can a package be tied to one index. A JSON text is one in TOML too."""

    def table(name: str, index: Index, role: str) -> str:
        url = settings.mirrors.pypi or PYPI if index.url == PYPI else index.url
        for each in settings.credentials:
            login = f"://{quote(each.user, safe='')}:{quote(each.password, safe='')}@"
            url = url.replace("://", login, 1) if url.startswith(f"{each.origin}/") else url
        kind = "flat" if index.is_flat else "simple"
        keys = f'name = "{name}"', f"url = {json.dumps(url)}", f'format = "{kind}"', role
        return "\n".join(["[[tool.uv.index]]", *keys])

    tied = {p.name: p.index for p in problem.packages if p.index and p.role == "requirement"}
    usual = [index for index in problem.indexes if index.url]
    last = next((index for index in usual if index.replaces_pypi), PUBLIC)
    if usual and len(usual) < len(problem.indexes):  # --no-index
        last = usual[-1]
    return "\n".join(
        [
            '[project]\nname = "the-workloads"\nversion = "0"',
            f"dependencies = {json.dumps(list(tied))}",
            "[tool.uv.sources]",
            *(f'{name} = {{index = "for-{name}"}}' for name in tied),
            *(table(f"own-{n}", index, "") for n, index in enumerate(usual) if index != last),
            *(table(f"for-{name}", index, "explicit = true") for name, index in tied.items()),
            table("last", last, "default = true"),
        ]
    )


def _copy_of(path: Path, paths: list[Path], folder: Path) -> Path:
    return folder / f"local-{paths.index(path)}" / path.name


def _stub(folder: Path, name: str, version: str) -> Path:
    return folder / f"{name.replace('-', '_')}-{version}-py3-none-any.whl"


def _run(problem: Problem, paths: list[Path], settings: Settings) -> str:
    from uv import find_uv_bin

    platform = problem.target.platform
    system = "apple-darwin" if platform.system == "darwin" else f"manylinux_2_{GLIBC}"
    command = [
        find_uv_bin(),
        *("pip", "compile", "pyproject.toml", "requirements.in", "--quiet", "--color=never"),
        *("--constraints=constraints.in", "--overrides=overrides.in", "--output-file=pylock.toml"),
        *("--no-header", "--no-python-downloads", f"--python={sys.executable}"),
        f"--python-version={problem.target.python}",
        f"--python-platform={platform.machine}-{system}",
        f"--cache-dir={cache('downloads', 'uv')}",
        *["--prerelease=allow"] * problem.prereleases,
    ]
    # Other settings of the host's uv could put PyPI before a private index.
    env = {name: text for name, text in os.environ.items() if not name.startswith("UV_")}
    env |= {"UV_HTTP_TIMEOUT": "300", "UV_NO_WRAP": "1"}
    with scratch() as folder:
        _write_inputs(problem, paths, folder, settings)
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, encoding="utf-8")
        if not done.returncode:
            return settings.redact((folder / "pylock.toml").read_text(encoding="utf-8"))
    said = " ".join(re.sub(r"[×│├╰─▶]", " ", settings.redact(done.stderr)).split())
    said = said.replace(f"file://{folder}/", "").replace(f"{folder}/", "")
    if len(said) > _MOST_SAID:
        said = f"{said[: _MOST_SAID // 2]} … {said[-_MOST_SAID // 2 :]}"
    if done.returncode == _NO_SOLUTION:
        raise UnresolvableError(said)
    raise UnreachableError(f"cannot resolve the dependencies ({said})")


def _write_inputs(
    problem: Problem, paths: Sequence[Path], folder: Path, settings: Settings
) -> None:
    for name, text in _texts(problem, list(paths), folder, settings).items():
        (folder / name).write_text(text + "\n", encoding="utf-8")
    for path in paths:
        copy = _copy_of(path, list(paths), folder)
        if path.is_dir():
            copy_package(path, copy)
        else:
            copy.parent.mkdir()
            copy.symlink_to(path)
    for name, version in {**problem.held, **problem.forced}.items():
        about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        with zipfile.ZipFile(_stub(folder, name, version), "w") as wheel:
            wheel.writestr(f"{name.replace('-', '_')}-{version}.dist-info/METADATA", about)
