"""Words for what differs between the two sides of an upgrade."""

from collections.abc import Sequence

from torchmatrix.analysis.differences import can_matter, package_changes
from torchmatrix.model.comparison import Analysis, Cell
from torchmatrix.model.dependencies import comes_with_torch
from torchmatrix.model.devices import GPU
from torchmatrix.model.explanation import BuildDifference
from torchmatrix.model.names import first_few
from torchmatrix.model.releases import LIBRARY_REPOS, numbers
from torchmatrix.model.run import Run, Upgrade

_MOST_NAMED = 3


def sides_of(run: Run, analysis: Analysis) -> tuple[list[Cell], list[Cell]]:
    old, new = (
        [cell for cell in analysis.cells if cell.build == build.name] for build in run.builds
    )
    return old, new


def torch_origins(asked: Upgrade, versions: Sequence[str]) -> list[str]:
    """Return the line that names each side's torch, if the run has stored where it came from."""
    if not asked.origins:
        return []
    old, new = (
        f"{version} (from {origin})"
        for version, origin in zip(versions, asked.origins, strict=True)
    )
    if old == new:
        return [f"Torch: both sides have {old}."]
    return [f"Torch: old has {old}, and new has {new}."]


def installed_torches(run: Run) -> list[str]:
    """Return each side's torch version, with its CUDA version only if the build uses a GPU."""
    texts = []
    for build, release in zip(run.builds, releases(run), strict=True):
        cuda = build.fingerprint.cuda if build.fingerprint and GPU in build.devices else None
        texts.append(f"{release} for CUDA {cuda}" if cuda else release)
    return texts


def releases(run: Run) -> tuple[str, str]:
    """Return the versions of torch that were installed, without a packager's suffix."""
    assert run.upgrade
    old, new = (
        ".".join(map(str, numbers(build.fingerprint.torch)[:3])) if build.fingerprint else asked
        for build, asked in zip(
            run.builds, (run.upgrade.old_torch, run.upgrade.new_torch), strict=True
        )
    )
    return old, new


def all_changes(run: Run) -> dict[str, str]:
    """Return each change as it was installed, by package. What was asked for comes first."""
    assert run.upgrade
    (old, new), files = releases(run), run.upgrade.files
    changes = {"torch": f"torch {old} → {new}"} if old != new else {}
    if files:
        changes["the code"] = f"the code ({first_few(files, _MOST_NAMED)})"
    installed = package_changes(*run.builds)
    others = [name for name, pair in installed.items() if can_matter(BuildDifference(name, *pair))]
    if old != new:  # It goes without saying that another torch brings its own CUDA libraries.
        others = [name for name in others if name in LIBRARY_REPOS or not comes_with_torch(name)]
    for name in (*run.upgrade.changed, *others):
        if name in installed:
            before, after = installed[name]
            text = f"{before} → {after}" if before and after else f"{after} (new)"
            changes.setdefault(name, f"{name} {text if after else '(removed)'}")
    return changes


def change_in_brief(run: Run) -> str:
    assert run.upgrade
    changes = all_changes(run) | ({"the code": "the code"} if run.upgrade.files else {})
    asked = ("torch", "the code", *run.upgrade.changed)
    parts = [text for name, text in changes.items() if name in asked]
    return framed(run.upgrade, parts or list(changes.values()))


def framed(asked: Upgrade, parts: Sequence[str]) -> str:
    listed = first_few(parts, _MOST_NAMED) or f"torch {asked.new_torch}"
    if not asked.base:
        return listed
    if list(parts) == ["the code"]:
        return f"the change of code since {asked.base}"
    return f"the change {f'since {asked.base}' if asked.files else 'of the lock'} ({listed})"
