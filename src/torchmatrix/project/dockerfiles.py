"""The packages that a project's Dockerfile installs, and the torch of its base image."""

import argparse
import io
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path, PurePosixPath

from torchmatrix.model.dependencies import Dependencies, Dependency, Parts, comes_with_torch
from torchmatrix.model.errors import InputError
from torchmatrix.project.lines import absolute, dependency, index_at, is_wheel_index, shown
from torchmatrix.project.requirements import as_constraints, read_requirements

_PYTORCH_IMAGE = re.compile(r"pytorch/pytorch:(\d+\.\d+\.\d+)-cuda(\d+)\.(\d)")
_PYTHON_IMAGE = re.compile(r"(?:.*/)?python:(3\.\d+)")
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
# These flags of pip and uv take a value, which must not pass for a package.
_OTHER_FLAGS = (
    *("-e", "--editable", "-f", "--find-links", "-t", "--target", "--prefix", "--python"),
    *("--trusted-host", "--timeout", "--retries", "--cache-dir", "--only-binary", "--no-binary"),
    *("--index-strategy", "--torch-backend"),
)


def read_dockerfile(path: Path, project: Path, _choice: Parts) -> Dependencies:
    """Return what a Dockerfile leaves installed: a pip command replaces the image's torch."""
    from dockerfile_parse import DockerfileParser

    parser = DockerfileParser(fileobj=io.BytesIO(path.read_text(encoding="utf-8-sig").encode()))
    dependencies, of_image = Dependencies(files=(path,)), Dependencies()
    copied: list[str] = []
    variables: dict[str, str] = {}
    for line, context in zip(parser.structure, parser.context_structure, strict=True):
        variables |= {
            name: value for name, value in {**context.args, **context.envs}.items() if value
        }
        text, origin = _expanded(line["value"], variables), f"{shown(path)}:{line['startline'] + 1}"
        if line["instruction"] == "FROM":
            of_image = _of_image(text, origin) or of_image
        elif line["instruction"] in ("COPY", "ADD"):
            copied += text.split()[:-1]
        elif line["instruction"] == "RUN":
            for arguments in _pip_installs(text):
                dependencies += _installed(arguments, origin, [project, path.parent], copied)
    if any(package.name == "torch" and package.version for package in dependencies.packages):
        return dependencies + replace(of_image, packages=())
    return dependencies + of_image


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda name: variables.get(name[1] or name[2], name[0]), text)


def _of_image(text: str, origin: str) -> Dependencies | None:
    if image := _PYTORCH_IMAGE.search(text):
        return Dependencies((Dependency("torch", f"=={image[1]}+cu{image[2]}{image[3]}", origin),))
    if image := _PYTHON_IMAGE.match(text):
        return Dependencies(pythons=(f"=={image[1]}.*",))
    return None


def _pip_installs(command: str) -> Iterator[list[str]]:
    """Yield the arguments of each `pip install` in a line of shell."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars="&|;")
    lexer.whitespace_split = True
    with suppress(ValueError):  # A here-document or an open quote installs nothing that we can see.
        for _, group in groupby(lexer, key=lambda word: not word.strip("&|;")):
            words = list(group)
            for index, word in enumerate(words):
                if re.fullmatch(r"(.*/)?pip[\d.]*", word) and "install" in words[index:]:
                    yield words[words.index("install", index) + 1 :]
                    break


def _installed(
    arguments: Sequence[str], origin: str, folders: Sequence[Path], copied: Sequence[str]
) -> Dependencies:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    indexes_flags = "--index", "--index-url", "--extra-index-url", "-i"
    for names in (("--requirement", "-r"), ("--constraint", "-c"), indexes_flags, _OTHER_FLAGS):
        parser.add_argument(*names, action="append", nargs="?", default=[])
    flags, others = parser.parse_known_args(arguments)
    dependencies = Dependencies()
    for name in (*flags.requirement, *flags.constraint):
        if path := _source_of(name or "", folders, copied):
            listed = read_requirements(path, folders[0])
            dependencies += as_constraints(listed) if name in flags.constraint else listed
    for text in (word for word in others if re.fullmatch(r"[A-Za-z][^/$]*", word)):
        with suppress(InputError):  # It is a word of the shell's, such as a redirection.
            package = dependency(text, origin, folders[0])
            # An image also has tools that the workload does not need, so these only set versions.
            if not package.is_direct:
                is_needed = comes_with_torch(package.name)
                dependencies += Dependencies((package if is_needed else _as_limit(package),))
    indexes = (index_at(url, origin, folders[0]) for url in flags.index if url and "$" not in url)
    return dependencies + Dependencies(indexes=tuple(filter(is_wheel_index, indexes)))


def _as_limit(package: Dependency) -> Dependency:
    return replace(package, role="constraint", extras=())


def _source_of(name: str, folders: Sequence[Path], copied: Sequence[str]) -> Path | None:
    """Return the project's file that lies at this path in the image."""
    parts = PurePosixPath(name.lstrip("/")).parts
    endings = [str(PurePosixPath(*parts[start:])) for start in range(len(parts))]
    alike = [source for source in copied if PurePosixPath(source).name == PurePosixPath(name).name]
    inside = [f"{source}/{ending}" for ending in endings for source in copied]
    paths = (folder / place for place in (*alike, *endings, *inside) for folder in folders)
    return next((absolute(path) for path in paths if path.is_file()), None)
