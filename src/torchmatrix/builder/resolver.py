"""Requirements become pins, by uv on the host. Empty wheels stand in for what is already there."""

import json
import math
import re
import sys
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlsplit

from torchmatrix.model.dependencies import PYPI, Dependency, Index, Parts, Target
from torchmatrix.model.errors import BuildError, UnreachableError
from torchmatrix.model.settings import split_credential
from torchmatrix.project.backend import copy_package
from torchmatrix.project.files import files_digest
from torchmatrix.project.lines import git_url, parse_toml
from torchmatrix.project.locks import pylock_pins
from torchmatrix.project.uv_command import index_config, index_table, run_uv
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.sources.upstream.package_files import GLIBC, PUBLIC, is_pypi, search_order
from torchmatrix.system.credentials import with_login
from torchmatrix.system.scratch import scratch
from torchmatrix.system.secrets import scrubbed

# uv exits with this code if there is no solution, or if a source archive does not build.
_NO_SOLUTION = 1
_LOCK_HEADER = 'lock-version = "1.0"\ncreated-by = "torchmatrix"\n'
_MOST_SAID = 600  # characters


class UnresolvableError(BuildError):
    """uv could not resolve the requirements. The message is in uv's own words."""


@dataclass(frozen=True)
class Problem:
    packages: tuple[Dependency, ...]  # requirements, constraints and overrides
    target: Target
    indexes: tuple[Index, ...] = ()
    prereleases: bool = False
    # These three give versions by package name. Held and forced packages are already there.
    # Requirements must fit a held version, whereas a forced one overrides them. A preferred version
    # is kept where possible.
    held: Mapping[str, str] = field(default_factory=dict)
    forced: Mapping[str, str] = field(default_factory=dict)
    preferred: Mapping[str, str] = field(default_factory=dict)


def solve(problem: Problem, lookup: Lookup, *, fresh_for: float = math.inf) -> list[Dependency]:
    """Return the pins of all the needed packages that are not there already.

    The answer is cached, so by default the pins stay the same until --refresh.
    """
    paths = list(dict.fromkeys(package.path for package in problem.packages if package.path))
    indexes = [*problem.indexes, *(package.index for package in problem.packages if package.index)]
    folders = [index.folder for index in indexes if index.folder]
    contents = [files_digest([path], path) for path in (*paths, *filter(Path.exists, folders))]
    texts = _texts(problem, paths, Path("/"), lookup, lambda url: url)
    question = "pins", texts, contents, repr(problem.target), problem.prereleases
    answer = lookup.answers.recall(
        question, lambda: _run(problem, paths, lookup), fresh_for=fresh_for
    )
    with scratch() as folder:
        (folder / "pylock.toml").write_text(answer, encoding="utf-8")
        pins = pylock_pins(parse_toml(answer), folder / "pylock.toml", Parts()).packages
    private = [index for index in indexes if not is_pypi(index, lookup.settings.mirrors.pypi)]
    return [
        _as_asked(pin, problem, paths, private, lookup)
        for pin in pins
        if pin.name not in {**problem.held, **problem.forced}
    ]


def _as_asked(
    pin: Dependency, problem: Problem, paths: list[Path], private: list[Index], lookup: Lookup
) -> Dependency:
    if pin.path and (match := re.search(r"/local-(\d+)/[^/]+$", str(pin.path))):
        pin = replace(pin, path=paths[int(match[1])])
    asked = [
        package
        for package in problem.packages
        if package.name == pin.name or (package.path and package.path == pin.path)
    ]
    pin = replace(
        pin,
        origin=next((package.origin for package in asked if package.origin), ""),
        marker="",
        index=next((package.index for package in asked if package.index), None),
        files=tuple(split_credential(url)[0] for url in pin.files),
        hashes=next((package.hashes for package in asked if package.hashes), pin.hashes),
    )
    if pin.index and pin.url:  # The URL is a file on that index, which was given as a constraint.
        return replace(pin, url="", files=(pin.url,))
    # uv does not say which index a file came from. A file on the mirror's host is public, unless
    # that host also serves a private index.
    hosts = {urlsplit(url).netloc for url in pin.files}
    mirror = urlsplit(lookup.settings.mirrors.pypi or PYPI).netloc
    is_mirrored = hosts == {mirror} and all(
        urlsplit(index.url).netloc != mirror for index in private
    )
    return replace(pin, index=PUBLIC) if is_mirrored else pin


def _texts(
    problem: Problem, paths: list[Path], folder: Path, lookup: Lookup, log_in: Callable[[str], str]
) -> dict[str, str]:
    """Return uv's input files by name. `log_in` may add a login to the URL of an index."""

    def reachable(index: Index) -> Index:
        url = lookup.settings.mirrors.pypi or PYPI if index.url == PYPI else index.url
        return replace(index, url=log_in(url))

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
        return [line(package) for package in problem.packages if package.role == role]

    def stubs(versions: Mapping[str, str]) -> list[str]:
        return [
            f"{name} @ {_stub(folder, name, version).as_uri()}"
            for name, version in versions.items()
        ]

    present = {**problem.held, **problem.forced}
    overrides = [
        line(package)
        for package in problem.packages
        if package.role == "override" and package.name not in present
    ]
    preferred = (
        f"{{name = {json.dumps(name)}, version = {json.dumps(version)}}}"
        for name, version in problem.preferred.items()
    )
    searched = search_order(problem.indexes, lookup.settings.mirrors.pypi)
    tied = {
        package.name: package.index
        for package in problem.packages
        if package.index and package.role == "requirement"
    }
    return {
        "requirements.in": "\n".join([*lines("requirement"), *stubs(problem.held)]),
        "constraints.in": "\n".join(lines("constraint")),
        "overrides.in": "\n".join([*overrides, *stubs(problem.forced)]),
        "pyproject.toml": _manifest({name: reachable(index) for name, index in tied.items()}),
        "uv.toml": index_config([reachable(index) for index in searched]),
        # uv keeps the versions of the file that it is to write, where it can.
        "pylock.toml": f"{_LOCK_HEADER}packages = [{', '.join(preferred)}]",
    }


def _manifest(tied: Mapping[str, Index]) -> str:
    """Only in a pyproject.toml can a package be tied to one index."""
    return "\n".join(
        [
            '[project]\nname = "the-workloads"\nversion = "0"',
            f"dependencies = {json.dumps(list(tied))}",
            "[tool.uv.sources]",
            *(f'{name} = {{index = "for-{name}"}}' for name in tied),
            *(
                index_table("tool.uv.index", index, name=f"for-{name}", explicit=True)
                for name, index in tied.items()
            ),
        ]
    )


def _copy_of(path: Path, paths: list[Path], folder: Path) -> Path:
    return folder / f"local-{paths.index(path)}" / path.name


def _stub(folder: Path, name: str, version: str) -> Path:
    return folder / f"{name.replace('-', '_')}-{version}-py3-none-any.whl"


def _run(problem: Problem, paths: list[Path], lookup: Lookup) -> str:
    platform = problem.target.platform
    system = "apple-darwin" if platform.system == "darwin" else f"manylinux_2_{GLIBC}"
    arguments = [
        *("pip", "compile", "pyproject.toml", "requirements.in"),
        *("--constraints=constraints.in", "--overrides=overrides.in", "--output-file=pylock.toml"),
        *("--no-header", "--no-python-downloads", f"--python={sys.executable}"),
        f"--python-version={problem.target.python}",
        f"--python-platform={platform.machine}-{system}",
        *(["--prerelease=allow"] if problem.prereleases else []),
    ]
    with scratch() as folder:
        _write_inputs(problem, paths, folder, lookup)
        process = run_uv(arguments, folder)
        if not process.returncode:
            return lookup.settings.redact((folder / "pylock.toml").read_text(encoding="utf-8"))
    message = " ".join(
        re.sub(r"[×│├╰─▶]", " ", scrubbed(lookup.settings.redact(process.stderr))).split()
    )
    message = message.replace(f"file://{folder}/", "").replace(f"{folder}/", "")
    if len(message) > _MOST_SAID:
        message = f"{message[: _MOST_SAID // 2]} … {message[-_MOST_SAID // 2 :]}"
    if process.returncode == _NO_SOLUTION:
        raise UnresolvableError(message, _advice(problem, lookup))
    raise UnreachableError(f"cannot resolve the dependencies ({message})", _advice(problem, lookup))


def _advice(problem: Problem, lookup: Lookup) -> str:
    """Return advice that says where the indexes were set.

    The user may not think of this host's settings as the cause of an error.
    """
    indexes = search_order(problem.indexes, lookup.settings.mirrors.pypi)
    origins = dict.fromkeys(index.origin for index in indexes if index.origin)
    if not origins:
        return ""
    return (
        f"if the cause is an index from {' or '.join(origins)}, check its URL, login and versions, "
        "since PyPI never stands in for it"
    )


def _write_inputs(problem: Problem, paths: Sequence[Path], folder: Path, lookup: Lookup) -> None:
    log_in = partial(with_login, known=lookup.settings.credentials)
    for name, text in _texts(problem, list(paths), folder, lookup, log_in).items():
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
