"""Changes to a project's dependency files that the packages of the two sides do not reflect."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.model.dependencies import Dependencies, Dependency, Target, fits, module_of
from torchmatrix.model.errors import InputError
from torchmatrix.project.checkout import Checkout
from torchmatrix.project.dependencies import read_found_file
from torchmatrix.project.lines import shown
from torchmatrix.project.manifests import READ_WITH_ANOTHER, UNREADABLE, is_dependency_file
from torchmatrix.project.pyproject import Pyproject


@dataclass(frozen=True)
class UnreadChange:
    text: str
    # This is False if the change is about a package that neither side has.
    is_installed: bool = True


def unread_changes(
    checkout: Checkout,
    project: Path,
    old: Dependencies,
    new: Dependencies,
    target: Target,
    imported: Collection[str],
) -> Iterator[UnreadChange]:
    """`imported` has the top-level modules that the workloads' code imports."""
    for path in checkout.changed_in(project):
        if not is_dependency_file(path, project) or path.name in READ_WITH_ANOTHER:
            continue
        if UNREADABLE.fullmatch(path.name):
            yield UnreadChange(
                f"{shown(path)} has changed, and torchmatrix cannot read such a file"
            )
            continue
        try:
            if path.name == "pyproject.toml":
                yield from _in_other_parts(path, checkout.earlier(path), new, target)
            if path in new.files[:1]:
                continue
            before = _listed(checkout.earlier(path), checkout.earlier(project.resolve()), target)
            after = _listed(path, project, target)
        except InputError as error:
            yield UnreadChange(f"{shown(path)} has changed, and cannot be read: {error.cause}")
            continue
        for line in (package for package in after if package not in before):
            if module_of(line.name) in imported and not _named(line, new, target):
                yield UnreadChange(
                    f"{shown(path)} has changed {line.text}, which the workload imports, but that "
                    "file was not installed; name it with --requirements"
                )
            elif line.is_wanted or _named(line, new, target):
                yield from _unmet(line, path, new, target, "")
        # Check the old lines too where both sides got the same package, as they do from a lock that
        # git does not track.
        for line in (package for package in before if package not in after and package.is_wanted):
            if path.exists() and _named(line, old, target) == _named(line, new, target):
                changes = _unmet(line, path, old, target, f" at {checkout.ref}")
                yield from (change for change in changes if change.is_installed)


def _in_other_parts(
    path: Path, earlier: Path, side: Dependencies, target: Target
) -> Iterator[UnreadChange]:
    """Yield the changes in extras and groups that were not chosen."""
    manifest, before = Pyproject(path.parent), Pyproject(earlier.parent).parts(may_build=False)
    for part, texts in manifest.parts(may_build=False).items():
        for line in (
            manifest.parsed(requirement)
            for requirement in texts
            if part and requirement not in before.get(part, ())
        ):
            is_met = any(_meets(package, line) for package in _named(line, side, target))
            if not (is_met or line.name in side.own):
                text = f"{shown(path)} has changed {line.text} in {part}, which is not installed"
                yield UnreadChange(text, False)


def _listed(path: Path, project: Path, target: Target) -> list[Dependency]:
    packages = read_found_file(path, project).on(target) if path.is_file() else []
    return [package for package in packages if not package.path]


def _named(line: Dependency, side: Dependencies, target: Target) -> list[Dependency]:
    return [
        package
        for package in (*side.on(target), *side.with_torch_on(target))
        if package.name == line.name
    ]


def _unmet(
    line: Dependency, path: Path, side: Dependencies, target: Target, when: str
) -> Iterator[UnreadChange]:
    installed = _named(line, side, target)
    if not installed:
        yield UnreadChange(f"{shown(path)} has changed {line.text}, which is not installed", False)
    elif not any(_meets(package, line) for package in installed):
        yield UnreadChange(
            f"{shown(path)} and {installed[0].origin.partition(':')[0]} disagree{when}: the first "
            f"has {line.text}, and the second, which is installed, has {installed[0].text}"
        )


def _meets(installed: Dependency, line: Dependency) -> bool:
    if line.is_direct:
        return installed.is_direct
    if installed.role == "override" or line.specifier in ("", installed.specifier):
        return True
    return fits(installed.version, re.sub(r"\+[\w.]+", "", line.specifier))
