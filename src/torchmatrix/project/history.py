"""Gives a snapshot enough of its repository for a script that records its own commit."""

import os
import shutil
import subprocess
from pathlib import Path

# The user's repository need not allow a partial clone, and this allows it for one command.
_SERVER = "git -c uploadpack.allowFilter=true -c uploadpack.allowAnySHA1InWant=true upload-pack"


def copy_history(source: Path, copy: Path) -> None:
    """Make `copy` a repository with the commits and tags of the one that `source` lies in.

    It has no file's earlier content, no remote and no login. Git reports its files as unchanged, so
    that both sides of an upgrade describe themselves alike. Outside a repository this does nothing.
    """
    located = _git(source, "rev-parse", "--show-toplevel", "--show-prefix", "HEAD")
    if not located:
        return
    top, prefix, _commit = os.fsdecode(located).split("\n")[:3]
    flags = "--bare", "--single-branch", "--filter=tree:0", "--template=", f"-u{_SERVER}"
    if _git(copy, "clone", *flags, "--", Path(top).as_uri(), ".git") is None:
        return
    _git(copy, "config", "core.bare", "false")
    _git(copy, "-c", f"remote.origin.uploadpack={_SERVER}", "read-tree", f"HEAD:{prefix}")
    names = _git(copy, "ls-files", "-z") or b""
    _git(copy, "update-index", "--assume-unchanged", "-z", "--stdin", given=names)
    _git(copy, "config", "remote.origin.url", "none")


def _git(folder: Path, *words: str, given: bytes = b"") -> bytes | None:
    """Return what git prints, or None if it fails. The script then meets git's own error."""
    if not shutil.which("git"):
        return None
    # A hook's variables would turn these commands on the user's own repository.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    process = subprocess.run(["git", *words], cwd=folder, env=env, input=given, capture_output=True)
    return None if process.returncode else process.stdout
