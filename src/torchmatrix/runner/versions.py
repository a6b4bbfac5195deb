"""Builds at the versions of a stored run. `latest` moves, and depends on what else is selected."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from torchmatrix.model.build import LATEST, Build, Tree
from torchmatrix.model.errors import InputError
from torchmatrix.model.releases import matches, numbers
from torchmatrix.model.run import BuildRecord, Run
from torchmatrix.sources import source_of
from torchmatrix.store.runs import load_header, run_folders
from torchmatrix.system import console


def pin_to_latest_run(
    builds: Sequence[Build], folder: Path | None, *, refresh: bool
) -> tuple[list[Build], tuple[Path, Run] | None]:
    """Pin the builds to the versions of a stored run, and return them with that run, if any.

    The run is the one in `folder`, or else the latest that had all of these builds.
    """
    names = {build.name for build in builds}
    for path, run in _runs_to_search(folder, refresh):
        if names <= {record.name for record in run.builds if record.fingerprint}:
            pinned = pin_to_run(builds, run)
            if pinned != list(builds):
                console.say(f"Taking the versions of {path}; --refresh takes the newest.")
            return pinned, (path, run)
    if folder:
        raise InputError(f"{folder} did not measure {' and '.join(sorted(names))}", "change --run")
    return list(builds), None


def _runs_to_search(folder: Path | None, refresh: bool) -> Iterator[tuple[Path, Run]]:
    if folder:
        yield folder, load_header(folder)
        return
    if refresh:
        return
    for path in reversed(run_folders()):
        with suppress(InputError):  # A damaged run is skipped, since nobody asked for it.
            yield path, load_header(path)


def pin_to_run(builds: Sequence[Build], run: Run) -> list[Build]:
    records = {record.name: record for record in run.builds}
    return [_pinned(build, records.get(build.name)) for build in builds]


def _pinned(build: Build, record: BuildRecord | None) -> Build:
    fingerprint = record.fingerprint if record and record.source == build.source else None
    if not (fingerprint and source_of(build).installs):
        return build
    python = build.python or ".".join(map(str, numbers(fingerprint.python)[:2]))
    if build.cuda and fingerprint.cuda and matches(build.cuda, fingerprint.cuda):
        # CUDA's minor version also depends on what else is selected, so it is pinned too.
        build = replace(build, cuda=fingerprint.cuda)
    names_its_code = build.wheel or build.tree != Tree()
    if build.torch != LATEST or names_its_code:
        return replace(build, python=python)
    return replace(build, python=python, torch=_release_number(fingerprint.torch) or LATEST)


def _release_number(torch: str) -> str | None:
    """Return torch's release number, or None if the version is invalid or a prerelease.

    No index could be asked for a nightly again.
    """
    try:
        version = Version(torch)
    except InvalidVersion:
        return None
    return None if version.is_prerelease else version.base_version
