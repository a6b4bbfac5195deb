"""--resume: more rounds for a stored run, if they would measure the same thing."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from torchmatrix.method.parameters import LEAST_ROUNDS
from torchmatrix.model.errors import InputError
from torchmatrix.model.run import BuildRecord, Run
from torchmatrix.store.runs import load_run


def resumed(folder: Path, today: Run) -> Run:
    """Return the stored run, ready for more rounds, or raise if it cannot be resumed.

    `today` is the run that would start today from the same arguments.
    """
    run = load_run(folder)
    if run.migrated_from:
        raise InputError(
            f"cannot resume {folder}: it has format {run.migrated_from}, whose rounds were timed "
            "in another way",
            "start a new run; `report` still reads this one",
        )
    if run.is_merge:
        raise InputError(f"{folder} is a merge", "resume its shards, and merge them again")
    for device, baseline in run.baselines.items():
        if (wanted := today.baselines.get(device, baseline)) != baseline:
            raise InputError(
                f"cannot resume {folder} with the baseline {wanted}, since its outputs were "
                f"checked against {baseline}",
                f"give --baseline {baseline}, or start a new run",
            )
    if change := next(_changes(run, today), None):
        raise InputError(
            f"cannot resume {folder}: {change}, so old and new rounds would not be comparable",
            "undo that, or start a new run",
        )
    budget = run.plan.budget + today.plan.budget
    accept = tuple(dict.fromkeys((*run.plan.accept, *today.plan.accept)))
    plan = replace(run.plan, budget=budget, full_seconds=today.plan.full_seconds, accept=accept)
    # Only a run with enough rounds for a verdict has spent part of its error budget on a final
    # analysis, so only such a run counts as resumed.
    had_verdicts = len(run.rounds) >= LEAST_ROUNDS
    resumed = run.resumed + 1 if had_verdicts else run.resumed
    scripts = {case.name for case in today.cases if case.is_script}
    cases = tuple(replace(case, is_script=case.name in scripts) for case in run.cases)
    return replace(run, plan=plan, cases=cases, ended="interrupted", resumed=resumed)


def _changes(run: Run, today: Run) -> Iterator[str]:
    if (run.host.kind, run.host.engine) != (today.host.kind, today.host.engine):
        yield f"it ran on another machine or engine ({run.host.kind}, {run.host.engine})"
    builds = {build.name: build for build in today.builds}
    for build in run.builds:
        if not build.failure and not _is_same(build, builds.get(build.name)):
            yield f"the build {build.name} has changed"
    cases = {case.name: case for case in today.cases}
    for case in run.cases:
        current = cases.get(case.name)
        if not current or (current.code, current.definition) != (case.code, case.definition):
            yield f"the workload of {case.name} has changed"
        elif current.steps != case.steps and not case.is_stepless:
            yield f"the steps of {case.name} have changed"


def _is_same(stored: BuildRecord, today: BuildRecord | None) -> bool:
    names = ("fingerprint", "env", "options", "allocator", "recipe", "code")
    return bool(today) and all(getattr(stored, name) == getattr(today, name) for name in names)
