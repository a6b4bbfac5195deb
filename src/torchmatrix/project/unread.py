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
    is_installed: bool = True  # if not, it is about a package that neither side has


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
        for line in (each for each in after if each not in before):
            if module_of(line.name) in imported and not _named(line, new, target):
                yield UnreadChange(
                    f"{shown(path)} has changed {line.text}, which the workload imports, but that "
                    "file was not installed; name it with --requirements"
                )
            elif line.is_wanted or _named(line, new, target):
                yield from _unmet(line, path, new, target, "")
        # Where both sides have the same, as from a lock that git does not track.
        for line in (each for each in before if each not in after and each.is_wanted):
            if path.exists() and _named(line, old, target) == _named(line, new, target):
                found = _unmet(line, path, old, target, f" at {checkout.ref}")
                yield from (each for each in found if each.is_installed)


def _in_other_parts(
    path: Path, earlier: Path, side: Dependencies, target: Target
) -> Iterator[UnreadChange]:
    """Yield the changes in extras and groups that were not chosen."""
    manifest, before = Pyproject(path.parent), Pyproject(earlier.parent).parts(may_build=False)
    for part, texts in manifest.parts(may_build=False).items():
        for line in (manifest.parsed(x) for x in texts if part and x not in before.get(part, ())):
            is_met = any(_meets(each, line) for each in _named(line, side, target))
            if not (is_met or line.name in side.own):
                text = f"{shown(path)} has changed {line.text} in {part}, which is not installed"
                yield UnreadChange(text, False)


def _listed(path: Path, project: Path, target: Target) -> list[Dependency]:
    found = read_found_file(path, project).on(target) if path.is_file() else []
    return [each for each in found if not each.path]


def _named(line: Dependency, side: Dependencies, target: Target) -> list[Dependency]:
    return [
        each for each in (*side.on(target), *side.with_torch_on(target)) if each.name == line.name
    ]


def _unmet(
    line: Dependency, path: Path, side: Dependencies, target: Target, when: str
) -> Iterator[UnreadChange]:
    found = _named(line, side, target)
    if not found:
        yield UnreadChange(f"{shown(path)} has changed {line.text}, which is not installed", False)
    elif not any(_meets(each, line) for each in found):
        yield UnreadChange(
            f"{shown(path)} and {found[0].origin.partition(':')[0]} disagree{when}: the first has "
            f"{line.text}, and the second, which is installed, has {found[0].text}"
        )


def _meets(installed: Dependency, line: Dependency) -> bool:
    if line.is_direct:
        return installed.is_direct
    if installed.role == "override" or line.specifier in ("", installed.specifier):
        return True
    return fits(installed.version, re.sub(r"\+[\w.]+", "", line.specifier))
