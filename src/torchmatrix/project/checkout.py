"""A repository's files as they were at a git ref. The repository itself is only read."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchmatrix.model.case import Workload
from torchmatrix.model.errors import InputError, MachineError
from torchmatrix.project.files import copy_tree
from torchmatrix.project.manifests import is_dependency_file
from torchmatrix.project.snapshot import own_files, place_in_snapshot

_SUBMODULE = "160000"  # This is git's file mode for a submodule.


@dataclass(frozen=True)
class Checkout:
    ref: str
    commit: str
    top: Path  # This is the root of the working tree.
    folder: Path  # This is that root as it was at the ref, with links to what git does not track.
    changed: tuple[Path, ...]  # These tracked files differ in the working tree, or are gone.
    submodules: tuple[Path, ...]  # These submodules are at another commit.
    untracked_lists: tuple[Path, ...]  # These dependency files are new, and not yet added to git.

    def earlier(self, path: Path) -> Path:
        real = path.parent.resolve() / path.name
        return self.folder / real.relative_to(self.top) if real.is_relative_to(self.top) else path

    def changed_in(self, folder: Path, among: Sequence[Path] | None = None) -> list[Path]:
        """Return the changed files in `folder`, or those of `among` that lie in it.

        Each is given as a path through `folder`, which may be named by way of a link.
        """
        real = folder.resolve()
        paths = self.changed if among is None else among
        return [folder / path.relative_to(real) for path in paths if path.is_relative_to(real)]

    def workload(self, workload: Workload) -> Workload:
        """Return the workload with the files that list its packages taken from the ref."""

        def earlier(path: Path) -> Path:
            at_ref = self.earlier(path.resolve())
            return at_ref if at_ref.exists() else path

        return replace(
            workload,
            project=workload.project and self.earlier(workload.project.resolve()),
            root=workload.root and earlier(workload.root),
            requirement_files=tuple(map(earlier, workload.requirement_files)),
            listed_in=tuple(map(earlier, workload.listed_in)),
            pinned_in=workload.pinned_in and earlier(workload.pinned_in),
        )

    def revert(self, snapshot: Path, root: Path, workloads: Sequence[Workload]) -> None:
        """Take a snapshot of the working tree's `root` back to how it was at the ref."""
        new = [
            workload
            for workload in workloads
            if workload.file and not self.earlier(workload.file).exists()
        ]
        kept = [path for workload in new for path in own_files(workload)]
        for path in self.changed_in(root):
            copy, earlier = snapshot / place_in_snapshot(path, root), self.earlier(path)
            # A link out of the snapshot leads to the user's own files, which must not change.
            if not copy.resolve().is_relative_to(snapshot.resolve()):
                continue
            if not earlier.exists() and any(path.is_relative_to(kept_path) for kept_path in kept):
                continue
            # The snapshot left this file out as too large, so neither side gets it.
            if path.exists() and not copy.exists():
                continue
            if copy.is_dir() and not copy.is_symlink():
                shutil.rmtree(copy)
            elif copy.exists():
                copy.unlink()
            if earlier.exists():
                copy_tree(earlier, copy)


def check_out(ref: str, within: Path, scratch: Path) -> Checkout:
    """`scratch` is an empty folder, which has to last as long as the result is used."""
    top = Path(_git(within, "rev-parse", "--show-toplevel").strip())
    folder, index = scratch / "beside" / top.name, {"GIT_INDEX_FILE": str(scratch / "index")}
    try:
        commit = _git(top, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").strip()
    except InputError:
        raise InputError(
            f'--base: this repository has no "{ref}"', "fetch it, or name another"
        ) from None
    _git(top, "read-tree", commit, env=index)
    folder.mkdir(parents=True)
    write = "checkout-index", "--force", f"--prefix={folder}/"
    _git(top, *write, "--all", env={**index, "GIT_LFS_SKIP_SMUDGE": "1"})

    words = _names(top, "diff", "--raw", "--no-renames", "--ignore-submodules=untracked", commit)
    changes = list(zip((line.lstrip(":").split() for line in words[::2]), words[1::2], strict=True))
    submodules = [name for fields, name in changes if _SUBMODULE in fields[:2]]
    changed = [(fields, name) for fields, name in changes if name not in submodules]
    # Write the changed files again with Git LFS on, so that only those large files are fetched.
    names_at_ref = "".join(f"{name}\0" for fields, name in changed if fields[-1] != "A")
    _git(top, *write, "--stdin", "-z", env=index, given=names_at_ref)

    staged = (line.split("\t", 1) for line in _names(top, "ls-files", "--stage"))
    gitlinks = [name for fields, name in staged if fields.startswith(_SUBMODULE)]
    # A lock that is not yet added is part of the change, unless git is told to ignore it.
    fresh = _names(top, "ls-files", "--others", "--directory", "--exclude-standard")
    fresh = [name for name in fresh if is_dependency_file(Path(name), Path(name).parent)]
    for name in {*_names(top, "ls-files", "--others", "--directory"), *gitlinks}.difference(fresh):
        _link(top / name, folder / name, folder)
    for sibling in top.parent.iterdir() if os.access(top.parent, os.R_OK) else ():
        # Link the repository's siblings too, so that a path such as ../lib works.
        _link(sibling, folder.parent / sibling.name, folder.parent)
    groups = [name for _, name in changed], submodules, fresh
    return Checkout(
        ref, commit, top, folder, *(tuple(top / name for name in names) for names in groups)
    )


def _link(source: Path, place: Path, within: Path) -> None:
    if not place.parent.resolve().is_relative_to(within.resolve()) or place.is_symlink():
        return
    # Git leaves an empty folder in place of a submodule.
    if place.is_dir() and not any(place.iterdir()):
        place.rmdir()
    if not place.exists() and not any(above.is_file() for above in place.parents):
        place.parent.mkdir(parents=True, exist_ok=True)
        place.symlink_to(source)


def _names(top: Path, command: str, *words: str) -> list[str]:
    return _git(top, command, "-z", *words).split("\0")[:-1]


def _git(folder: Path, *words: str, env: dict[str, str] | None = None, given: str = "") -> str:
    env = {**os.environ, "GIT_OPTIONAL_LOCKS": "0", **(env or {})}
    try:
        process = subprocess.run(
            ["git", *words], cwd=folder, env=env, input=os.fsencode(given), capture_output=True
        )
    except FileNotFoundError:
        raise MachineError("--base needs git", "install it") from None
    if process.returncode:
        raise InputError(f"--base: {' '.join(os.fsdecode(process.stderr).split())}")
    return os.fsdecode(process.stdout)
