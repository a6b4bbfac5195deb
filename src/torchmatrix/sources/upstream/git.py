"""Refs to commits, without cloning unless history is needed."""

import os
import re
import subprocess
from pathlib import Path

from torchmatrix.model.errors import BuildError, InputError, MachineError, UnreachableError, unknown
from torchmatrix.model.names import digest
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.system.paths import cache

LIST_SECONDS = 15


def release_tags(repo: str, lookup: Lookup) -> list[str]:
    refs = lookup.answers.recall(("tags", repo), lambda: _refs(repo, ["refs/tags/v*"], lookup))
    return [tag[1] for ref in refs if (tag := re.fullmatch(r"refs/tags/v(\d+\.\d+\.\d+)", ref))]


def commit_of(repo: str, ref: str, lookup: Lookup) -> str:
    """Return the full commit of a branch, tag, commit or pull request (pull/123 or #123)."""
    ref = full_ref(ref)
    if repo.startswith("/"):
        return _in_folder(repo, ref, lookup)
    if re.fullmatch(r"[0-9a-f]{40}", ref):
        return ref
    # A branch moves, so its remembered commit serves only when the repository does not answer.
    return lookup.answers.recall(
        ("commit", repo, ref), lambda: _remote(repo, ref, lookup), fresh_for=0
    )


def full_ref(ref: str) -> str:
    pull = re.fullmatch(r"(?:pull/|pr/|#)(\d+)", ref)
    return f"refs/pull/{pull[1]}/head" if pull else ref


def merge_base(repo: str, ref: str, base: str | None, lookup: Lookup) -> tuple[str, str]:
    """Return the commit of `ref`, and the one where it left `base` (by default the main branch)."""
    tip = commit_of(repo, ref, lookup)
    folder = repo if repo.startswith("/") else _history(repo, [tip], lookup)
    for candidate in [base] if base else ["origin/HEAD", "main", "master", "HEAD"]:
        process = _git(["merge-base", "--end-of-options", tip, candidate], lookup, folder)
        if process.returncode == 0 and process.stdout.strip() != tip:
            return tip, process.stdout.strip()
    raise InputError(
        f"{ref} has no commits of its own on top of {base or 'the main branch'}",
        "name the branch that it started from with --base",
    )


def commits_between(repo: str, first: str, last: str, lookup: Lookup) -> list[tuple[str, str]]:
    """Return `first` and then the main line of commits that `last` has on top of it.

    Each commit comes with its subject.
    """
    folder = repo if repo.startswith("/") else _history(repo, [first, last], lookup)
    log = ["log", "--format=%H %s", "--first-parent", "--reverse"]
    listed = [
        _git([*log, *span], lookup, folder).stdout for span in (["-1", first], [f"{first}..{last}"])
    ]
    lines = [line.partition(" ") for line in "".join(listed).split("\n") if line]
    return [(commit, subject) for commit, _, subject in lines]


def _in_folder(folder: str, ref: str, lookup: Lookup) -> str:
    listed = _git(["for-each-ref", "--format=%(refname:short)"], lookup, folder)
    if listed.returncode:
        raise BuildError(f"{Path(folder).name} is not a git repository", 'check "repo"')
    for name in (ref, f"origin/{ref}"):
        process = _git(
            ["rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"], lookup, folder
        )
        if process.returncode == 0:
            return process.stdout.strip()
    raise BuildError(unknown("ref", ref, listed.stdout.split()))


def _remote(repo: str, ref: str, lookup: Lookup) -> str:
    # An annotated tag is listed twice, and ^{} is its commit.
    names = [f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", f"{ref}^{{}}", ref]
    refs = _refs(repo, names, lookup)
    if commit := next((refs[name] for name in names if name in refs), None):
        return commit
    if re.fullmatch(r"[0-9a-f]{4,39}", ref):
        return _in_folder(_history(repo, [], lookup), ref, lookup)
    known = [name.split("/", 2)[2] for name in _refs(repo, ["refs/heads/*", "refs/tags/*"], lookup)]
    raise BuildError(f"{repo}: {unknown('ref', ref, known)}")


def _refs(repo: str, patterns: list[str], lookup: Lookup) -> dict[str, str]:
    listing = _reach(repo, ["ls-remote", "--", repo, *patterns], lookup, None, LIST_SECONDS)
    return {line.split()[1]: line.split()[0] for line in listing.splitlines()}


def _history(repo: str, commits: list[str], lookup: Lookup) -> str:
    """Return the path of a cached clone with every branch's commits and none of their files."""
    folder = cache("history", digest(repo))
    if not folder.exists():
        _reach(repo, ["clone", "--bare", "--filter=tree:0", "--", repo, str(folder)], lookup)
    fetch = ["fetch", "--quiet", "origin", "+refs/heads/*:refs/heads/*", *commits]
    _reach(repo, fetch, lookup, str(folder))
    return str(folder)


def _reach(
    repo: str, args: list[str], lookup: Lookup, folder: str | None = None, seconds: float = 1800
) -> str:
    try:
        process = _git(args, lookup, folder, seconds)
        if process.returncode == 0:
            return process.stdout
        cause = lookup.settings.redact((process.stderr.strip() or "git failed").splitlines()[0])
    except subprocess.TimeoutExpired:
        cause = f"no answer in {seconds:.0f} s"
    raise UnreachableError(
        f"cannot reach {repo} ({cause}). To use a mirror, set mirrors.git in the matrix file or "
        "TORCHMATRIX_MIRROR_GIT to the URL that holds pytorch.git, or give the build a "
        '"repo" (a URL or a local path) or an "archive"'
    )


def _git(
    args: list[str], lookup: Lookup, folder: str | None, seconds: float = 60
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            ["git", *(["-C", folder] if folder else []), *args],
            env={**os.environ, **lookup.settings.git_env()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
        )
    except FileNotFoundError:
        raise MachineError("a build from source needs git on this host", "install it") from None
