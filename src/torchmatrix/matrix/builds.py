"""The `matrix`, `exclude` and `builds` keys."""

import itertools
import math
import re
from dataclasses import replace
from typing import Any

from torchmatrix.matrix.document import Node
from torchmatrix.matrix.keys import AXES, RUNTIME_KEYS, TREE_KEYS
from torchmatrix.matrix.kinds import Fields, scalar
from torchmatrix.matrix.readers import read_interpreter, read_tree
from torchmatrix.model.build import LATEST, Build
from torchmatrix.sources import SOURCES, source_of
from torchmatrix.sources.compile_recipe import SWITCHES
from torchmatrix.sources.source import KeyConflictError

MAX_BUILDS = 2000


def name_of(build: Build) -> str:
    """Return a name that depends on the build alone, so that adding a row renames nothing."""
    parts = [
        f"cuda{build.cuda}" if build.cuda else "cpu",
        build.source,
        build.blas if build.blas != "mkl" else None,
        f"torch{build.torch}" if build.torch != LATEST else None,
        f"py{build.python}" if build.python else None,
        build.frontend if build.frontend != "python" else None,
        *map(package_label, build.packages),
    ]
    return "-".join(part for part in parts if part)


def package_label(requirement: str) -> str:
    return (
        re.sub(r"[^\w.<>-]", "", requirement.partition("@")[0])
        .replace("<", "-lt")
        .replace(">", "-gt")
    )


def read_builds(top: Fields) -> tuple[Build, ...]:
    crossed = []
    if "matrix" in top:
        crossed = _cross(top["matrix"])
    elif "builds" not in top:
        crossed = [_build_of({})]
    for rule in top.get("exclude", ()):
        crossed = _without(crossed, rule)
    builds = {build.name: build for build in crossed}
    for key, fields in top.get("builds", ()):
        name = key.matching(r"[^\x00-\x1f\x7f]{1,100}", "a build name of one short line")
        if name in builds:
            raise key.error(f'the matrix already has a build "{name}"', "choose another name")
        builds[name] = _named(name, fields)
    if len(builds) > MAX_BUILDS:
        raise top.nodes["builds"].error(f"this file has more than {MAX_BUILDS} builds", "drop some")
    if not builds:
        culprit = top.nodes.get("exclude") or top.nodes["builds"]
        raise culprit.error("no build is left", "add one or exclude fewer")
    return tuple(builds.values())


def _cross(fields: Fields) -> list[Build]:
    axes = {axis: list(dict.fromkeys(fields[axis])) for axis in AXES if axis in fields}
    for source in axes.get("source", ()):
        if not SOURCES[source].installs:
            cause = f'"{source}" needs an image or a python, so it goes under "builds"'
            raise fields.nodes["source"].error(cause)
    packages = fields.get("packages", [])
    if math.prod(map(len, (*axes.values(), *packages))) > MAX_BUILDS:
        raise fields.node.error(f"this matrix has more than {MAX_BUILDS} builds", "shorten an axis")
    axes["packages"] = list(dict.fromkeys(itertools.product(*packages)))
    rows = itertools.product(*axes.values())
    return [_build_of(dict(zip(axes, row, strict=True))) for row in rows]


def _build_of(axes: dict[str, Any]) -> Build:
    build = Build("", **axes)
    return replace(build, name=name_of(build))


def _without(builds: list[Build], rule: Fields) -> list[Build]:
    axes = rule.values()
    if not axes:
        raise rule.node.error("this rule is empty and would exclude every build")

    packages = axes.pop("packages", [])

    def is_excluded(build: Build) -> bool:
        has_packages = all(set(build.packages) & set(versions) for versions in packages)
        # A build with no BLAS counts as MKL, as it does in its name.
        named = replace(build, blas=build.blas or "mkl")
        return has_packages and all(
            getattr(build, axis) in values or getattr(named, axis) in values
            for axis, values in axes.items()
        )

    return [build for build in builds if not is_excluded(build)]


def _named(name: str, fields: Fields) -> Build:
    source_name = fields.get("source", Build.source)
    source = SOURCES[source_name]
    for key, node in fields.nodes.items():
        if key not in (*AXES, *RUNTIME_KEYS, "packages", *source.keys):
            sources = " or ".join(known for known in SOURCES if key in SOURCES[known].keys)
            raise node.error(
                f'"{key}" goes with source: {sources}, and this build is {source_name}'
            )
    if not source.installs:  # An existing build's "python" is a program, and not a version.
        read = Node.text if "image" in fields else read_interpreter
        fields = replace(fields, table={**fields.table, "python": scalar("", read)})

    values = {key: value for key, value in fields.values().items() if key not in TREE_KEYS}
    switches = {key: values.pop(key) for key in SWITCHES if key in values}
    build = Build(name, **values, switches=switches, tree=read_tree(fields))
    try:
        source_of(build).check_keys(build, fields.nodes.keys())
    except KeyConflictError as conflict:
        raise fields.nodes[conflict.key].error(conflict.cause, conflict.fix) from None
    return build
