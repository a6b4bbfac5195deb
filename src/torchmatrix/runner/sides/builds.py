"""The build that a side's dependency files ask for."""

import platform
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from torchmatrix.builder.align import PYTHONS
from torchmatrix.builder.resolve import offers_of, suits
from torchmatrix.model.build import LATEST, Build, Tree
from torchmatrix.model.dependencies import Dependencies, Target
from torchmatrix.model.errors import InputError
from torchmatrix.model.releases import numbers
from torchmatrix.project.lines import dependency
from torchmatrix.sources.upstream.lookup import Lookup

NEWEST = "the newest release that fits, since nothing pins it"


def pythons_of(wanted: Dependencies, template: Build) -> list[str]:
    """Return the Python versions that a side could get, the likeliest first."""
    if template.python:
        return [platform.python_version() if template.python == "system" else template.python]
    pythons = list(PYTHONS)
    for specifier in wanted.pythons:
        pythons = [python for python in pythons if suits(python, specifier)] or pythons
    return pythons


def _torch_in(wanted: Dependencies, target: Target) -> str:
    """Return the torch that the dependencies ask for, as a specifier with any label like +cpu."""
    entries = [entry for entry in wanted.with_torch_on(target) if entry.name == "torch"]
    entries = [entry for entry in entries if entry.role == "override"] or entries
    wheels = (re.search(r"torch-(\d[\w.+]*)-", entry.url.replace("%2B", "+")) for entry in entries)
    parts = [entry.specifier for entry in entries] + [f"=={match[1]}" for match in wheels if match]
    return ",".join(dict.fromkeys(filter(None, parts)))


def locked_build(
    template: Build, wanted: Dependencies, both: Sequence[Dependencies], lookup: Lookup
) -> tuple[Build, str]:
    """Return the build that a side asks for, and where its version of torch comes from.

    That origin is NEWEST if torch has no pin.
    """

    def by_python(side: Dependencies) -> list[str]:
        return [
            _torch_in(side, Target(python, lookup.platform))
            for python in pythons_of(side, template)
        ]

    if any(len(set(by_python(side))) > 1 for side in both):
        template = replace(template, python=pythons_of(wanted, template)[0])
    specifier = by_python(wanted)[0]
    pinned = re.findall(r"==(\d+\.\d+(?:\.\d+)?)", specifier)
    version, origin = max(pinned, key=len, default=template.torch), f"the build {template.name}"
    if pinned:
        entries = wanted.with_torch_on(Target(pythons_of(wanted, template)[0], lookup.platform))
        fitting = (
            entry
            for entry in entries
            if entry.name == "torch" and version in entry.specifier + entry.url
        )
        origin = next(fitting).origin
    elif version == LATEST:  # The project's own tool would take the newest that fits.
        offered = {offer.torch or "" for offer in offers_of(template, lookup)}
        if not (allowed := list(SpecifierSet(specifier).filter(offered))):
            raise InputError(f"{template.name} has no torch{specifier}", "name another build")
        version, origin = max(allowed, key=numbers), NEWEST
    libraries = dict.fromkeys(wanted.libraries, Tree()) | dict(template.libraries)
    return replace(template, torch=version, libraries=libraries), origin


def name_in(text: str) -> str:
    return dependency(text, "", Path.cwd()).name


def overridden(packages: Sequence[str], later: Sequence[str]) -> tuple[str, ...]:
    return tuple({name_in(text): text for text in (*packages, *later)}.values())
