"""--resume: more rounds for a stored run, if they would measure the same thing."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from torchmatrix.model.errors import InputError
from torchmatrix.model.run import BuildRecord, Run
from torchmatrix.store.runs import load_run


def resumed(folder: Path, now: Run) -> Run:
    """The stored run, given `now`: a run that would start today from the same arguments."""
    run = load_run(folder)
    if run.shards and run.shards.closings is not None:
        raise InputError(f"{folder} is a merge", "resume its shards, and merge them again")
    if change := next(_changes(run, now), None):
        raise InputError(
            f"cannot resume {folder}: {change}, so old and new rounds would not be comparable",
            "undo that, or start a new run",
        )
    plan = replace(run.plan, budget=run.plan.budget + now.plan.budget)
    # Only a run that has shown a verdict has spent error on a last analysis.
    had_verdicts = len(run.rounds) >= plan.least_rounds
    return replace(run, plan=plan, ended="interrupted", resumed=run.resumed + int(had_verdicts))


def _changes(run: Run, now: Run) -> Iterator[str]:
    if (run.host.kind, run.host.engine) != (now.host.kind, now.host.engine):
        yield f"it ran on another machine or engine ({run.host.kind}, {run.host.engine})"
    builds = {build.name: build for build in now.builds}
    for build in run.builds:
        if not build.failure and not _is_same(build, builds.get(build.name)):
            yield f"the build {build.name} has changed"
    cases = {case.name: case for case in now.cases}
    for case in run.cases:
        if cases.get(case.name) != case:
            yield f"the workload of {case.name} has changed"


def _is_same(stored: BuildRecord, today: BuildRecord | None) -> bool:
    if not (today and today.fingerprint and stored.fingerprint):
        return False
    found = today.fingerprint
    if stored.fingerprint.cuda_libraries is None:
        # It had no GPU, or an earlier version recorded less of CUDA, and in other words.
        newer = ("cudnn", "magma", "cuda_libraries", "foreign_libraries", "gpu_problem")
        found = replace(found, **{name: getattr(stored.fingerprint, name) for name in newer})
    settings = ("env", "options", "allocator", "recipe")
    is_set_alike = all(getattr(stored, name) == getattr(today, name) for name in settings)
    return is_set_alike and found == stored.fingerprint
