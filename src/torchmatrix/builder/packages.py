"""A workload's dependencies as the installer gets them, and what became of them in a build."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchmatrix.builder.pins import Base
from torchmatrix.builder.wheel_indexes import with_wheel_indexes
from torchmatrix.model.build import Build, Tree
from torchmatrix.model.dependencies import Dependencies, Dependency, fits
from torchmatrix.model.names import digest, first_few
from torchmatrix.project.files import files_digest
from torchmatrix.sources.upstream.channel import packages_named
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.sources.upstream.package_files import PUBLIC
from torchmatrix.sources.upstream.trees import pinned_tree

_MOST_NAMED = 6


@dataclass(frozen=True)
class InstallerInput:
    text: str  # This is the text of a requirements file.
    files: dict[str, Path]  # These are the local packages that `text` names.
    trees: dict[str, Tree]
    key: str
    # These constraints tie the build requirements of source packages to local files.
    build_constraints: str = ""

    @property
    def texts(self) -> dict[str, str]:
        """Return the files that overlay.sh takes, by name and in the order of its arguments."""
        texts = {"requirements.txt": self.text, "build-constraints.txt": self.build_constraints}
        return {name: text for name, text in texts.items() if text}


def looked_up(wanted: Dependencies, lookup: Lookup) -> Dependencies:
    """Pin local and ssh repositories, and drop the conda packages that are not Python's."""
    kept, not_python = [], []
    for package in wanted.packages:
        builds = packages_named(package.name, lookup) if package.is_conda else None
        if builds is not None and not any(re.search(r"py[\dh_]", build) for _, build in builds):
            not_python.append(package.name)
        elif package.tree and not package.tree.place.startswith("http"):
            kept.append(replace(package, tree=pinned_tree(package.tree, lookup)))
        else:  # uv picks the commit of a git+https dependency, and it is kept until --refresh.
            kept.append(package)
    wanted = replace(wanted, packages=tuple(kept), not_python=(*wanted.not_python, *not_python))
    return with_wheel_indexes(wanted, lookup)


def without_the_projects(wanted: Dependencies) -> Dependencies:
    return replace(
        wanted,
        packages=tuple(package for package in wanted.packages if not package.is_the_projects),
    )


def for_an_existing_build(wanted: Dependencies, base: Base) -> Dependencies:
    """Drop those of the project's dependencies that an existing build already has.

    Such a build is measured with the versions that it has, and gets the libraries that it lacks.
    """
    libraries = [Dependency(name, is_the_projects=True) for name in wanted.libraries]
    packages = (*wanted.packages, *libraries)
    kept = [
        package
        for package in packages
        if not (package.is_the_projects and package.name in base.versions)
    ]
    private = [
        package for package in packages if package.is_direct or package.index not in (None, PUBLIC)
    ]
    already_installed = [package.name for package in private if package not in kept]
    return replace(wanted, packages=tuple(kept), own=(*wanted.own, *already_installed))


def installer_input(
    pins: Sequence[Dependency], build_requirements: Sequence[Dependency] = ()
) -> InstallerInput:
    files, trees, lines = {}, {}, []
    for pin in sorted(pins, key=lambda pin: pin.name):
        line = f"{pin.name} @ {pin.url}" if pin.url else pin.name + pin.specifier
        if pin.path:
            line = f"./package-{pin.name}/{pin.path.name}"
            files[line.removeprefix("./")] = pin.path
        elif pin.tree:
            line = f"./{Path(f'package-{pin.name}', pin.subdirectory)}"
            trees[f"package-{pin.name}"] = pin.tree
        lines.append(" ".join([line, *(f"--hash={text}" for text in sorted(pin.hashes))]) + "\n")
    constraints = []
    for pin in build_requirements:
        assert pin.path
        files[f"build-{pin.name}/{pin.path.name}"] = pin.path
        constraints.append(f"{pin.name} @ ./build-{pin.name}/{pin.path.name}\n")
    contents = [files_digest([path], path.parent) for path in files.values()]
    key = digest(lines, contents, [tree.ref for tree in trees.values()])
    return InstallerInput("".join(lines), files, trees, key, "".join(constraints))


def package_notes(wanted: Dependencies, bases: Sequence[Base]) -> Iterator[str]:
    unmet = [pin for pin in wanted.with_torch if any(_departs_from(pin, base) for base in bases)]
    if ignored := list(dict.fromkeys(pin.name + pin.specifier for pin in unmet)):
        ordered = sorted(ignored, key=lambda name: not name.startswith("torch"))
        if len(nvidia := [name for name in ordered if name.startswith("nvidia-")]) > 1:
            ordered = [*(name for name in ordered if name not in nvidia), "nvidia-*"]
        yield (
            "Each build brings its own torch and what goes with it, so it ignores these pins: "
            f"{first_few(ordered, _MOST_NAMED)}."
        )
    if wanted.not_python:
        yield (
            f"These conda packages are not Python's, and were left out: "
            f"{first_few(wanted.not_python, _MOST_NAMED)}. "
            'A build\'s "system_packages" can add programs.'
        )
    yield from wanted.notes


def _departs_from(pin: Dependency, base: Base) -> bool:
    specifier = re.sub(r"\+[\w.]+", "", pin.specifier)
    is_met = not specifier or fits(base.versions.get(pin.name), specifier)
    return base.target.takes(pin.marker) and (pin.is_direct or not is_met)


def unmet_note(wanted: Dependencies, build: Build, result: Base) -> str | None:
    """Return a note on the wanted versions that the build lacks, or None if it has them all.

    `result` describes the build including the packages that were installed on top of it.
    """
    asked = [
        package
        for package in wanted.on(result.target)
        if package.is_wanted and not package.is_direct
    ]
    unmet = [
        f"{package.name} {version} in place of {package.specifier}"
        for package in asked
        if (version := result.versions.get(package.name)) and not fits(version, package.specifier)
        # A build that lists its own packages is meant to differ, so it gets no note.
        if not build.packages
    ]
    python = result.target.python
    unmet += [
        f"Python {python} in place of {specifier}"
        for specifier in wanted.pythons[:1]
        if not fits(python, specifier)
    ]
    listed = first_few(unmet, _MOST_NAMED)
    return f"it has {listed}, since the build needs or has its own" if unmet else None
