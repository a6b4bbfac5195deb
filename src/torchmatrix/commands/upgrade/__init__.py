"""`upgrade`: whether a project can move to another torch, and whether that is worth it."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from torchmatrix.analysis.questions import open_cases
from torchmatrix.analysis.safety import safety
from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.shared import Resume, WorkloadRequest, budget_flag, out_flag
from torchmatrix.arguments.stored import folder_to_resume, restored, to_stored
from torchmatrix.builder.prepared import FailedBuild, ready_among
from torchmatrix.commands.upgrade.sides import Sides, sides_of
from torchmatrix.method.times import Times
from torchmatrix.model.comparison import Analysis
from torchmatrix.model.errors import InputError
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.run import Gate, Run, Upgrade
from torchmatrix.report.page import Strong
from torchmatrix.report.upgrade import answer
from torchmatrix.report.write import UPGRADE_PAGE, show, write_files
from torchmatrix.runner.runner import budget_for, open_runner
from torchmatrix.runner.versions import pin_to_run
from torchmatrix.store.runs import latest_folder, load_header, new_folder
from torchmatrix.system.scratch import scratch

STATUSES = {"safe": 0, "not safe": 4, "not shown": 5}


@dataclass(frozen=True, kw_only=True)
class UpgradeRequest(WorkloadRequest):
    build: Annotated[
        str | None, Flag("how torch is installed; default: the baseline", "BUILD", positional=True)
    ] = None
    to: Annotated[str | None, Flag("the torch to move to, or latest", "VERSION")] = None
    base: Annotated[
        str | None, Flag("compare the lock at this git ref with the working tree's", "REF")
    ] = None
    budget: Annotated[float | None, budget_flag("150, more for a large run")] = None
    out: Annotated[Path | None, out_flag("results/DATE-TIME")] = None
    resume: Resume = False


def upgrade(request: UpgradeRequest) -> int:
    """Say whether another torch, or a changed lock file, is safe for a project, and worth it."""
    if request.resume:
        folder = folder_to_resume(request.resume, request.out) or latest_folder()
        request = _as_it_began(request, folder)
    elif bool(request.to) == bool(request.base):
        raise InputError("upgrade needs either --to VERSION or --base REF")
    else:
        folder = new_folder(request.out)
    matrix = request.load_matrix()
    with scratch() as checkout:
        matrix, sides = sides_of(matrix, request.build, request.to, request.base, checkout)
        if sides.is_unchanged and not request.resume:
            text = f"Nothing to check: both sides have torch {sides.new.torch} and the same pins."
            show([Strong(text)], folder / UPGRADE_PAGE)
            return 0
        _measure(request, matrix, sides, folder)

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
        to=request.to or (None if asked.base else asked.new_torch),
        base=request.base or asked.base,
    )


def _measure(request: UpgradeRequest, matrix: Matrix, sides: Sides, folder: Path) -> None:
    builds = [sides.old, sides.new]
    if request.resume:
        builds = pin_to_run(builds, load_header(folder))
    wanted = {sides.old.name: sides.old_packages, sides.new.name: sides.new_packages}
    builder = replace(request.open_builder(matrix, builds), dependencies=wanted)
    with open_runner(matrix, builder.launcher, refresh=request.refresh) as runner:
        prepared = builder.prepare(builds, fresh_probe=True)
        for side, each in zip(("old", "new"), prepared, strict=True):
            # That the new one cannot be installed is an answer, unless this machine is the cause.
            if isinstance(each, FailedBuild) and (side == "old" or each.error.exit_code != 1):
                raise type(each.error)(f"{each.build.name} could not be built", "see above")
        ready, cases = ready_among(prepared), runner.cases_for(matrix, prepared)
        budget = request.budget or budget_for(ready, cases)
        plan = replace(runner.new_plan(budget, matrix.gate or Gate()), question="gate")
        run = replace(
            runner.new_run(prepared, cases, plan),
            # As `bench` would have stored them, so that it can resume the run too.
            arguments={**to_stored(request), "selectors": [sides.model], "torch": sides.versions},
            upgrade=Upgrade(sides.model, sides.old.torch, sides.new.torch, sides.base),
        )
        begin = runner.resume if request.resume else runner.start
        with begin(run, ready, cases, folder) as measurement:
            measurement.complete(budget, may_stretch=not request.budget, wanted=_open_pairs)


def _open_pairs(run: Run) -> list[str]:
    """There is no use in timing what is wrong, or one side of a case that the other cannot run."""
    if not run.rounds:
        return open_cases(run)
    times, old = Times(run), run.builds[0].name
    failed = {case for _, case in times.outcomes}
    is_wrong = any(found.disqualifies for found in times.agreements.values())
    if is_wrong or any((old, case) not in times.outcomes for case in failed):
        return []
    sides = Counter(sample.case for sample in run.rounds[0].samples)
    failed |= {c.case for r in run.rounds for c in r.coverage if c.stage == "full run" and c.reason}
    return [case for case in open_cases(run) if sides[case] > 1 and case not in failed]
