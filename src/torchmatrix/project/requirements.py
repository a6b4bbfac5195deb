"""A requirements file, read by pip's own parser."""

from collections.abc import Callable
from dataclasses import replace
from optparse import Values
from pathlib import Path
from typing import Any

from torchmatrix.model.dependencies import Dependencies
from torchmatrix.model.errors import InputError
from torchmatrix.model.settings import redact
from torchmatrix.project.lines import dependency, refuse_password, shown


class _NoDownloads:
    """In the place of pip's session, with which it would fetch a file that another includes."""

    def get(self, url: str) -> None:
        raise InputError(f"cannot include {redact(url)}", "save that file in the project")


def read_requirements(
    path: Path, folder: Path, origin_of_line: Callable[[int], str] | None = None
) -> Dependencies:
    """`folder` is where pip would be run. `origin_of_line` is for a file that we have written."""
    from pip._internal.exceptions import InstallationError
    from pip._internal.req.req_file import RequirementsFileParser, get_line_parser

    session: Any = _NoDownloads()
    try:
        parser = RequirementsFileParser(session, get_line_parser(None))
        lines = list(parser.parse(str(path), constraint=False))
    except (InstallationError, UnicodeError) as error:
        cause = " ".join(redact(str(error)).split()).replace(f"{folder}/", "")
        raise InputError(f"{shown(path)}: {cause}") from None
    packages, options = [], []
    for line in lines:
        origin = f"{shown(Path(line.filename))}:{line.lineno}"
        if origin_of_line and line.filename == str(path):
            origin = origin_of_line(line.lineno)
        if line.requirement:
            found = dependency(line.requirement.strip(), origin, folder)
            packages.append(
                replace(found, is_editable=line.is_editable, is_constraint=line.constraint)
            )
        else:
            options += _options(line.opts, origin, Path(line.filename).parent)
    return Dependencies(tuple(packages), tuple(options), files=(shown(path),))


def _options(given: Values, origin: str, folder: Path) -> list[str]:
    lines = [f"--index-url {given.index_url}"] if given.index_url else []
    lines += [f"--extra-index-url {url}" for url in given.extra_index_urls]
    lines += [f"--trusted-host {host}" for host in given.trusted_hosts]
    for place in given.find_links:
        lines.append(f"--find-links {place if '://' in place else (folder / place).absolute()}")
    lines += [flag for flag, on in (("--pre", given.pre), ("--no-index", given.no_index)) if on]
    for line in lines:
        refuse_password(line, origin)
    return lines
