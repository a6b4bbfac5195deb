"""`upgrade`: whether a project can move to another torch, and whether that is worth it."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from torchmatrix.analysis.questions import open_cases
from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.shared import WorkloadRequest, budget_flag, out_flag
from torchmatrix.arguments.stored import to_stored
from torchmatrix.builder.prepared import FailedBuild, ready_among
from torchmatrix.commands.upgrade import page
from torchmatrix.commands.upgrade.sides import Sides, sides_of
from torchmatrix.model.errors import InputError
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.run import Gate, Run
from torchmatrix.report.write import UPGRADE_PAGE, show, write_files
from torchmatrix.runner.runner import budget_for, open_runner
from torchmatrix.store.runs import new_folder
from torchmatrix.system.scratch import scratch

NOT_SAFE = 4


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


def upgrade(request: UpgradeRequest) -> int:
    """Say whether another torch, or a changed lock file, is safe for a project, and worth it."""
    if bool(request.to) == bool(request.base):
        raise InputError("upgrade needs either --to VERSION or --base REF")
    folder = new_folder(request.out)
    matrix = request.load_matrix()
    with scratch() as checkout:
        matrix, sides = sides_of(matrix, request.build, request.to, request.base, checkout)
        if sides.is_unchanged:
            show(page.nothing_changed(sides), folder / UPGRADE_PAGE)
            return 0
        _measure(request, matrix, sides, folder)
    _, analysis = write_files(
        folder, lambda run, found: show(page.answer(run, found, sides), folder / UPGRADE_PAGE)
    )
    return NOT_SAFE if any(check.state == "tripped" for check in analysis.checks) else 0


def _measure(request: UpgradeRequest, matrix: Matrix, sides: Sides, folder: Path) -> None:
    builds = [sides.old, sides.new]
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
        run = runner.new_run(prepared, cases, plan)
        # As `bench` would have stored them, so that it can resume the run.
        arguments = {**to_stored(request), "selectors": [sides.model], "torch": sides.versions}
        with runner.start(replace(run, arguments=arguments), ready, cases, folder) as measurement:
            measurement.complete(budget, may_stretch=not request.budget, wanted=_open_pairs)


def _open_pairs(run: Run) -> list[str]:
    """There is no use in timing one side of a case that the other cannot run."""
    if not run.rounds:
        return open_cases(run)
    sides = Counter(sample.case for sample in run.rounds[0].samples)
    failed = {outcome.case for finished in run.rounds for outcome in finished.outcomes}
    return [case for case in open_cases(run) if sides[case] > 1 and case not in failed]
