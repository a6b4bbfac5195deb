"""`upgrade`: whether a project can move to other packages, and whether that is worth it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from torchmatrix.analysis.safety import safety
from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.shared import (
    LockOnly,
    Resume,
    Rounds,
    Start,
    WorkloadRequest,
    budget_flag,
    out_flag,
)
from torchmatrix.arguments.sides import OpenSides, open_sides
from torchmatrix.arguments.stored import folder_to_resume, restored, to_stored
from torchmatrix.builder.builder import Builder
from torchmatrix.builder.prepared import FailedBuild
from torchmatrix.model.comparison import Analysis
from torchmatrix.model.errors import BuildError, InputError, UnreadableError
from torchmatrix.model.run import NEW, OLD, Run, Upgrade
from torchmatrix.report.page import Block
from torchmatrix.report.upgrade import answer, answer_without_run
from torchmatrix.report.write import UPGRADE_PAGE, show, write_files
from torchmatrix.runner.runner import open_runner
from torchmatrix.runner.sides.pair import Sides
from torchmatrix.runner.upgrade import measure_upgrade
from torchmatrix.runner.versions import pin_to_run
from torchmatrix.store.runs import latest_folder, load_header, new_folder

STATUSES = {"safe": 0, "not safe": 4, "not shown": 5}


@dataclass(frozen=True, kw_only=True)
class UpgradeRequest(WorkloadRequest):
    runs_tests = True

    build: Annotated[
        str | None, Flag("how torch is installed; default: the baseline", "BUILD", positional=True)
    ] = None
    start: Start = ()
    to: Annotated[
        tuple[str, ...],
        Flag("the torch to move to, or latest; or any package, as transformers==5.0.0", "VERSION"),
    ] = ()
    base: Annotated[
        str | None, Flag("compare the project at this git ref with the working tree", "REF")
    ] = None
    lock_only: LockOnly = False
    budget: Annotated[float | None, budget_flag("150, more for a large run")] = None
    rounds: Rounds = None
    no_timing: Annotated[bool, Flag("compare only results and errors, and not speed or memory")] = (
        False
    )
    out: Annotated[Path | None, out_flag("results/DATE-TIME")] = None
    resume: Resume = False


def upgrade(request: UpgradeRequest) -> int:
    """Say whether another torch or package, or a pull request, is safe for a project."""
    if request.resume:
        folder = folder_to_resume(request.resume, request.out) or latest_folder()
        request = _as_it_began(request, folder)
    elif bool(request.to) == bool(request.base):
        raise InputError("upgrade needs either --to VERSION or --base REF")
    elif request.lock_only and not request.base:
        raise InputError("--lock-only goes with --base REF")
    else:
        folder = new_folder(request.out)
    try:
        return _judge(request, folder)
    except UnreadableError as error:
        if request.resume or not request.base:
            raise
        asked = Upgrade("", base=request.base, unseen=(str(error),))
        show(answer_without_run(asked)[1], folder / UPGRADE_PAGE)
        return STATUSES["not shown"]


def _judge(request: UpgradeRequest, folder: Path) -> int:
    asked = Upgrade(
        request.build or "",
        base=request.base,
        to=request.to,
        lock_only=request.lock_only,
        start=request.start,
    )
    with open_sides(request, asked) as opened:
        if not request.resume and (early := _early_answer(opened.sides, opened.builder)):
            show(early[1], folder / UPGRADE_PAGE)
            return STATUSES[early[0]]
        _measure(request, opened, folder)

    def show_answer(run: Run, analysis: Analysis) -> None:
        show(answer(run, analysis, str(folder)), folder / UPGRADE_PAGE)

    return STATUSES[safety(write_files(folder, show_answer)[1]).state]


def _as_it_began(request: UpgradeRequest, folder: Path) -> UpgradeRequest:
    stored = load_header(folder)
    if not (asked := stored.upgrade):
        raise InputError(f"{folder} is no run of upgrade", "resume it with `torchmatrix bench`")
    return replace(
        restored(request, stored.arguments),
        build=request.build or asked.build,
        start=request.start or asked.start,
        to=request.to or asked.to,
        base=request.base or asked.base,
        lock_only=asked.lock_only,
        no_timing=stored.plan.question == "results",
    )


def _early_answer(sides: Sides, builder: Builder) -> tuple[str, list[Block]] | None:
    """Return the answer if the dependency files or the GPU decide it without a run."""
    if sides.is_unchanged:
        return answer_without_run(sides.asked)
    conflicts = builder.conflicts(sides.builds)
    if error := conflicts.get(OLD):
        raise BuildError(f"the old side cannot be installed: {error.cause}", error.fix)
    if conflict := sides.conflict or conflicts.get(NEW):
        return answer_without_run(sides.asked, f"It cannot be installed: {conflict}")
    problems = builder.gpu_problems(sides.builds) if sides.old.cuda else {}
    problem = problems.get(NEW) if sides.new.cuda else "the new side's torch has no CUDA"
    if problems.get(OLD) == "" and problem:
        return answer_without_run(sides.asked, f"Only the old side can use the GPU: {problem}")
    return None


def _measure(request: UpgradeRequest, opened: OpenSides, folder: Path) -> None:
    matrix, builder, sides = opened.matrix, opened.builder, opened.sides
    builds = sides.builds
    if request.resume:
        builds = pin_to_run(builds, load_header(folder))
    launcher, refresh = builder.launcher, request.refresh
    with open_runner(matrix, launcher, refresh=refresh, earlier=sides.checkout) as runner:
        prepared = builder.prepare(builds, fresh_probe=True)
        for side in prepared:
            # A new side that cannot be installed answers the question, unless this machine is at
            # fault. Any other failure is an error.
            name = side.build.name
            if not isinstance(side, FailedBuild):
                continue
            if name == OLD or not isinstance(side.error, BuildError):
                raise type(side.error)(f"the {name} side could not be built", "see above")
        measure_upgrade(
            runner,
            matrix,
            prepared,
            sides.asked,
            to_stored(request),
            folder,
            request.budget,
            rounds=request.rounds,
            is_timed=not request.no_timing,
            resume=bool(request.resume),
        )
