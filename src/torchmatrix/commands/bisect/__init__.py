"""`bisect`: the release, commit or package by which a case changed."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from torchmatrix.arguments import values
from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.shared import LockOnly, Start, WorkloadRequest, budget_flag, out_flag
from torchmatrix.arguments.sides import open_sides
from torchmatrix.arguments.stored import folder_to_resume, restored, to_stored
from torchmatrix.commands.bisect.cause import find_cause
from torchmatrix.commands.bisect.page import bisection
from torchmatrix.commands.bisect.points import commit_points, release_points
from torchmatrix.commands.bisect.search import BisectSearch
from torchmatrix.commands.bisect.state import (
    METRICS,
    Bisection,
    StageResult,
    latest_bisection,
    load_bisection,
)
from torchmatrix.matrix.load import with_tree
from torchmatrix.matrix.selection import named_builds
from torchmatrix.model.build import LATEST, Build, Tree
from torchmatrix.model.errors import BuildError, InputError, TorchmatrixError
from torchmatrix.model.names import digest
from torchmatrix.model.run import Upgrade
from torchmatrix.report.page import Code
from torchmatrix.report.upgrade import answer_without_run
from torchmatrix.report.write import show
from torchmatrix.runner.runner import open_runner
from torchmatrix.sources import source_of
from torchmatrix.sources.offer import pythons_for
from torchmatrix.store.runs import new_folder
from torchmatrix.system.paths import file_digest


@dataclass(frozen=True, kw_only=True)
class BisectRequest(WorkloadRequest):
    runs_tests = True

    build: Annotated[
        str | None,
        Flag(
            "whose versions to try; default: conda's CPU build, or with --base the baseline",
            "BUILD",
            positional=True,
            remembered=True,
        ),
    ] = None
    good: Annotated[str | None, Flag("from before the change", "VERSION|REF", remembered=True)] = (
        None
    )
    bad: Annotated[
        str | None, Flag("from after it, whether slower or faster", "VERSION|REF", remembered=True)
    ] = None
    base: Annotated[
        str | None,
        Flag(
            "find the cause among the packages and code changed since then", "REF", remembered=True
        ),
    ] = None
    to: Annotated[
        tuple[str, ...],
        Flag("or among those that `upgrade --to` moves", "VERSION", remembered=True),
    ] = ()
    start: Start = ()
    lock_only: LockOnly = False
    repo: Annotated[
        str | None,
        Flag("go on over this repository's commits; a URL or a path", "URL", remembered=True),
    ] = None
    metric: Annotated[
        str | None,
        Flag(
            "default: whichever has changed",
            "|".join(METRICS),
            values.one_of("metric", METRICS),
            remembered=True,
        ),
    ] = None
    budget: Annotated[float | None, budget_flag("150 for each step")] = None
    out: Annotated[Path | None, out_flag("results/bisect-DATE-TIME")] = None
    resume: Annotated[
        Path | bool,
        Flag("go on; default: with the latest", "DIR", values.folder_or_latest, when_bare=True),
    ] = False


def bisect(request: BisectRequest) -> int:
    """Find the release, commit or package that changed a workload's time, memory or results."""
    if request.resume:
        folder = folder_to_resume(request.resume, request.out) or latest_bisection()
        state = load_bisection(folder)
        request = restored(request, state.arguments)
        request = replace(request, start=request.start or state.start, lock_only=state.lock_only)
    else:
        folder = new_folder(request.out, "bisect")
    if request.base or request.to:
        return _bisect_upgrade(request, folder)
    if request.start:
        raise InputError("--from goes with --to", "give both, or only --good and --bad")
    if not (request.good and request.bad):
        raise InputError(
            "bisect needs --good and --bad, such as --good 2.1.2 --bad 2.6.0, or --base"
        )
    ends = request.good, request.bad
    matrix, tree = with_tree(request.load_matrix(), request.repo, request.good)
    if not request.build:
        # Each step installs a torch, and conda-forge's CPU packages are the smallest.
        matrix = replace(matrix, builds=(Build("cpu-conda", "conda"),))
    if request.resume:
        matrix = replace(matrix, allocator=matrix.allocator or load_bisection(folder).allocator)
    [template] = named_builds(matrix, request.build or "cpu-conda")
    _require_bisectable(template, ends, tree.repo)

    builder = request.open_builder(matrix, [template])
    stages: list[StageResult] = []
    with open_runner(matrix, builder.launcher, refresh=request.refresh) as runner:
        codes = runner.bundle.codes
        state = replace(_state(request, codes, folder), allocator=builder.launcher.allocator)
        search = BisectSearch(builder, runner, matrix, request.metric, folder, state)
        try:
            for stage in _stages(search, template, ends, tree.repo):
                stages.append(stage)
        except KeyboardInterrupt:
            _show_progress(search, stages)
            raise
        except TorchmatrixError:
            if stages:  # The answer about the releases holds even though the commits failed.
                show(bisection(search.state.steps, stages, ""), folder / "bisection.md")
            raise
    show(bisection(search.state.steps, stages, search.stopped), folder / "bisection.md")
    return int(not stages)


def _bisect_upgrade(request: BisectRequest, folder: Path) -> int:
    if request.good or request.bad or request.repo or (request.base and request.to):
        raise InputError("give --base, or --to, or --good and --bad")
    page = folder / "bisection.md"
    asked = Upgrade(
        request.build or "",
        base=request.base,
        to=request.to,
        lock_only=request.lock_only,
        start=request.start,
    )
    with open_sides(request, asked, needs_recipes=True) as opened:
        matrix, builder, sides = opened.matrix, opened.builder, opened.sides
        if sides.conflict:
            raise BuildError(f"the new side cannot be installed: {sides.conflict}")
        if sides.is_unchanged:
            show(answer_without_run(sides.asked)[1], page)
            return 1
        launcher, refresh = builder.launcher, request.refresh
        with open_runner(matrix, launcher, refresh=refresh, earlier=sides.checkout) as runner:
            # Stored steps hold only for the same packages and commit, so a resume must check those
            # too.
            dependency_files = [
                path for packages in sides.packages.values() for path in packages.files
            ]
            change = digest([file_digest(path) for path in dependency_files], sides.old.code)
            state = _state(request, {**runner.bundle.codes, "": change}, folder)
            state = replace(
                state,
                allocator=launcher.allocator,
                lock_only=asked.lock_only,
                start=sides.asked.start,
            )
            search = BisectSearch(builder, runner, matrix, request.metric, folder, state)
            try:
                conclusion = find_cause(search, sides)
            except KeyboardInterrupt:
                _show_progress(search, ())
                raise
    show(bisection(search.state.steps, (), conclusion or search.stopped), page)
    return int(not conclusion)


def _show_progress(search: BisectSearch, stages: Sequence[StageResult]) -> None:
    """Say what an interrupted bisection has found."""
    text = "It was interrupted."
    if search.bracket:
        text += " So far, the change lies after {} and by {}.".format(*search.bracket)
    command = shlex.join(["torchmatrix", "bisect", "--resume", str(search.folder)])
    blocks = [*bisection(search.state.steps, stages, f"{text} To go on:"), Code(command, "sh")]
    show(blocks, search.folder / "bisection.md")


def _are_releases(ends: Sequence[str]) -> bool:
    return all(re.fullmatch(r"\d+\.\d+(\.\d+)?", end) for end in ends)


def _require_bisectable(template: Build, ends: Sequence[str], repo: str | None) -> None:
    source = source_of(template)
    if template.wheel or not source.installs:
        raise InputError(f"{template.name} is one fixed install", "name a build such as cpu-conda")
    if not (_are_releases(ends) or repo or source.compiles):
        raise InputError("--good and --bad are releases such as 2.1.2, or with --repo any git refs")


def _stages(
    search: BisectSearch, template: Build, ends: tuple[str, str], repo: str | None
) -> Iterator[StageResult]:
    """Yield the result of bisecting the releases, and then the commits between the last two.

    Each of the two stages is run only where it applies.
    """
    lookup, release = search.builder.lookup, None
    if source_of(template).compiles:
        repo = repo or template.tree.repo
    else:
        if _are_releases(ends):
            release = search.locate("release", release_points(template, *ends, lookup))
            if release:
                yield release
            if not (release and repo):
                return
            ends = release.last_unchanged.point, release.first_changed.point
        template = _from_source(template, ends)
    if commit := search.locate("commit", commit_points(template, repo, *ends, lookup), release):
        yield commit


def _state(request: BisectRequest, codes: dict[str, str | None], folder: Path) -> Bisection:
    arguments = to_stored(request)
    state = load_bisection(folder) if request.resume else Bisection(arguments, codes)
    if state.codes != codes or state.arguments != arguments:
        raise InputError(
            f"cannot resume {folder}: its workloads or arguments have changed",
            "undo that, or start anew",
        )
    return replace(state, budget=request.budget or state.budget)


def _from_source(template: Build, ends: Sequence[str]) -> Build:
    """Return the build as one that compiles from source, with a Python that suits both ends.

    An old tree does not compile for a new Python.
    """
    shared = [python for python in pythons_for(ends[0]) if python in pythons_for(ends[1])]
    python = template.python or ("3.11" if "3.11" in shared and "3.12" not in shared else None)
    source = replace(template, source="source", index=None, tree=Tree(), torch=LATEST)
    return replace(source, python=python)
