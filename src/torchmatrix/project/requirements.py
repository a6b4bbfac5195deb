"""A requirements file, with those that it includes."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchmatrix.model.dependencies import NO_INDEX, Dependencies
from torchmatrix.model.errors import InputError
from torchmatrix.model.settings import redact
from torchmatrix.project.lines import absolute, dependency, expanded, index_at, shown


def read_requirements(
    path: Path, folder: Path, origin_of_line: Callable[[int], str] | None = None
) -> Dependencies:
    """`folder` is where pip would be run. `origin_of_line` is for a file that we have written."""
    dependencies = _read(path, folder, origin_of_line, ())
    wanted = [
        package for package in dependencies.packages if package.is_wanted and not package.is_direct
    ]
    if not (wanted and all(package.hashes for package in wanted)):
        return dependencies
    # Every package has hashes, so treat the file as a lock, as pip does.
    pins = (
        replace(package, role="pin") if package in wanted else package
        for package in dependencies.packages
    )
    return replace(dependencies, packages=tuple(pins))


def _read(
    path: Path, folder: Path, origin_of_line: Callable[[int], str] | None, above: tuple[Path, ...]
) -> Dependencies:
    from pip_requirements_parser import InstallationError, RequirementsFile

    def origin(line: Any) -> str:
        number = line.line_number
        return origin_of_line(number) if origin_of_line else f"{shown(path)}:{number}"

    try:
        file = RequirementsFile.from_file(str(path))
    except (InstallationError, UnicodeError) as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else "it cannot be opened"
        raise InputError(f"{shown(path)}: {cause}") from None
    here = folder if origin_of_line else path.parent
    dependencies = Dependencies(files=() if origin_of_line else (path,))
    lines = [*file.requirements, *file.options, *file.invalid_lines]
    for line in sorted(lines, key=lambda line: line.line_number):
        options = getattr(line, "options", {})
        if not options:
            dependencies += _requirement(
                line.line, getattr(line, "hash_options", []), origin(line), folder
            )
        for kind in ("requirements", "constraints"):
            for name in options.get(kind, ()):
                included = _included(name, here, origin(line), (*above, path))
                of_included = _read(included, folder, None, (*above, path))
                dependencies += (
                    as_constraints(of_included) if kind == "constraints" else of_included
                )
        dependencies += _indexes(options, origin(line), here)
    return dependencies


def _requirement(line: str, hashes: list[str], origin: str, folder: Path) -> Dependencies:
    text, editable = re.subn(r"^(-e|--editable)[ =]*", "", expanded(line))
    # After -e, a bare word is a folder and not a package's name.
    if editable and re.fullmatch(r"[\w-]+(\[.*\])?", text.strip()):
        text = f"./{text}"
    package = dependency(re.split(r"\s--", text)[0].strip(), origin, folder)
    return Dependencies((replace(package, is_editable=bool(editable), hashes=tuple(hashes)),))


def _included(name: str, folder: Path, origin: str, above: tuple[Path, ...]) -> Path:
    if "://" in name:
        raise InputError(
            f"{origin}: cannot include {redact(name)}", "save that file in the project"
        )
    path = absolute(folder / name.removeprefix("file:"))
    if not path.is_file():
        raise InputError(f"{origin}: {shown(path)} does not exist")
    if path in above:
        raise InputError(f"{origin}: {shown(path)} includes itself")
    return path


def as_constraints(dependencies: Dependencies) -> Dependencies:
    return replace(
        dependencies,
        packages=tuple(replace(package, role="constraint") for package in dependencies.packages),
    )


def _indexes(options: Mapping[str, Any], origin: str, folder: Path) -> Dependencies:
    kinds: dict[str, dict[str, Any]] = {
        "index_url": {"replaces_pypi": True},
        "extra_index_urls": {},
        "find_links": {"is_flat": True},
    }
    indexes = [
        index_at(expanded(place), origin, folder, **kind)
        for name, kind in kinds.items()
        if (places := options.get(name))
        for place in ([places] if isinstance(places, str) else places)
    ]
    if options.get("no_index"):
        indexes.append(NO_INDEX)
    return Dependencies(indexes=tuple(indexes), prereleases=bool(options.get("pre")))
