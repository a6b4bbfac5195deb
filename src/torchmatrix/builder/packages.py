"""A workload's dependencies as pip gets them, and what became of them in a build."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from torchmatrix.model.build import Tree
from torchmatrix.model.dependencies import Dependencies, Dependency
from torchmatrix.model.names import digest
from torchmatrix.project.snapshot import files_digest
from torchmatrix.sources.upstream.channel import packages_named
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.sources.upstream.trees import pinned_tree

_MOST_NAMED = 6
_PIPS_COMPLAINT = re.compile(
    r"(?:No matching distribution found for|The user requested(?: \(constraint\))?"
    r"|Failed to build|Failed building wheel for) '?(\w[\w.-]*)"
)
_PIPS_LINE = re.compile(r"from -r requirements\.txt \(line (\d+)\)")


@dataclass(frozen=True)
class PipInput:
    texts: dict[str, str]  # requirements.txt and pins.txt
    files: dict[str, Path]  # the local packages that those name
    trees: dict[str, Tree]
    key: str

    @property
    def needs_git(self) -> bool:
        return "git+" in self.texts["requirements.txt"]


def looked_up(wanted: Dependencies, lookup: Lookup) -> Dependencies:
    """With each repository at a commit, and without conda's packages that are not Python's."""
    kept, others = [], []
    for package in wanted.packages:
        builds = packages_named(package.name, lookup) if package.is_conda else None
        if builds is not None and not any(re.search(r"py[\dh_]", build) for _, build in builds):
            others.append(package.name)
        else:
            kept.append(replace(package, tree=package.tree and pinned_tree(package.tree, lookup)))
    return replace(wanted, packages=tuple(kept), not_python=(*wanted.not_python, *others))


def without_the_projects(wanted: Dependencies) -> Dependencies:
    return replace(wanted, packages=tuple(p for p in wanted.packages if not p.is_the_projects))


def for_an_existing_build(wanted: Dependencies, installed: Mapping[str, str]) -> Dependencies:
    """It is measured with the versions that it has. pip finds it the libraries that it lacks."""
    names = set(map(canonicalize_name, installed))
    origin = " or ".join(wanted.files)
    libraries = [Dependency(name, name, origin, is_the_projects=True) for name in wanted.libraries]
    kept = [
        p for p in (*wanted.packages, *libraries) if not (p.is_the_projects and p.name in names)
    ]
    return replace(wanted, packages=tuple(kept))


def pip_input(wanted: Dependencies, more: Sequence[str]) -> PipInput | None:
    """The packages come first, in their order, so that a line's number leads back to one."""
    files, trees, lines = {}, {}, []
    for number, package in enumerate(wanted.asked_for):
        place = f"package-{number}"
        if package.path:
            place += f"/{package.path.name}"
            files[place] = package.path
        elif package.tree:
            trees[place] = package.tree
        if package.path or package.tree:
            lines.append(f"./{Path(place, package.subdirectory)}{package.text}")
        else:
            lines.append(package.text)
    if not lines:
        return None
    lines += more
    for number, option in enumerate(wanted.options):
        if option.startswith("--find-links /"):
            files[f"links-{number}"] = Path(option.partition(" ")[2])
            option = f"--find-links links-{number}"
        lines.append(option)
    pins = [package.text for package in wanted.packages if package.is_constraint]
    texts = {"requirements.txt": "\n".join(lines) + "\n", "pins.txt": "\n".join(pins) + "\n"}
    contents = [files_digest([path], path.parent) for path in files.values()]
    return PipInput(texts, files, trees, digest(texts, contents, [t.ref for t in trees.values()]))


def culprits(wanted: Dependencies, printed: str) -> str:
    """The user's own files and lines, for the packages that pip has complained of."""
    names = set(map(canonicalize_name, _PIPS_COMPLAINT.findall(printed)))
    found = [package for package in wanted.packages if package.name in names]
    if not found:  # then it is the one that pip was last at work on
        numbers = [int(number) - 1 for number in _PIPS_LINE.findall(printed)[-1:]]
        found = [each for number, each in enumerate(wanted.asked_for) if number in numbers]
    places = [f"{package.origin} ({package.name or 'a path'})" for package in found]
    return ", ".join(dict.fromkeys(places)) or " and ".join(wanted.files)


def package_notes(wanted: Dependencies) -> Iterator[str]:
    if wanted.let_go:
        ordered = sorted(wanted.let_go, key=lambda name: not name.startswith("torch"))
        if len(nvidia := [name for name in ordered if name.startswith("nvidia-")]) > 1:
            ordered = [*(name for name in ordered if name not in nvidia), "nvidia-*"]
        yield (
            f"Each build has its own torch and what comes with it, so these pins were let go: "
            f"{_listed(ordered)}."
        )
    if wanted.not_python:
        yield (
            f"These conda packages are not Python's, and were left out: "
            f'{_listed(wanted.not_python)}. A build\'s "system_packages" can add programs.'
        )
    yield from wanted.notes


def unmet_pins_note(wanted: Dependencies, installed: Mapping[str, str]) -> str | None:
    unmet = list(_unmet(wanted, {canonicalize_name(n): v for n, v in installed.items()}))
    return f"it has {_listed(unmet)}, since the build needs or has its own" if unmet else None


def _unmet(wanted: Dependencies, installed: Mapping[str, str]) -> Iterator[str]:
    plain = [package for package in wanted.packages if package.name in installed]
    plain = [p for p in plain if not (p.path or p.tree or "://" in p.text)]
    for name in dict.fromkeys(package.name for package in plain):
        # A lock may have one line for each platform.
        asked = [Requirement(package.text).specifier for package in plain if package.name == name]
        try:
            if not any(each.contains(installed[name], prereleases=True) for each in asked):
                yield f"{name} {installed[name]} in place of {asked[-1]}"
        except InvalidVersion:
            continue


def _listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - _MOST_NAMED} more" if len(items) > _MOST_NAMED else ""
    return ", ".join(items[:_MOST_NAMED]) + more
