"""--resume: more rounds for a stored run, if they would measure the same thing."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from torchmatrix.model.errors import InputError
from torchmatrix.model.run import BuildRecord, Run
from torchmatrix.model.secrets import MASK, shown_value
from torchmatrix.store.runs import load_run


def resumed(folder: Path, now: Run) -> Run:
    """The stored run, given `now`: a run that would start today from the same arguments."""
    run = load_run(folder)
    if run.is_merge:
        raise InputError(f"{folder} is a merge", "resume its shards, and merge them again")
    for device, baseline in run.baselines.items():
        if (wanted := now.baselines.get(device, baseline)) != baseline:
            raise InputError(
                f"cannot resume {folder} with the baseline {wanted}, since its outputs were "
                f"checked against {baseline}",
                f"give --baseline {baseline}, or start a new run",
            )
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
        today = cases.get(case.name)
        if today and case.definition is None:  # an earlier version did not record it
            today = replace(today, definition=None)
        if today != case:
            yield f"the workload of {case.name} has changed"


def _is_same(stored: BuildRecord, today: BuildRecord | None) -> bool:
    if not (today and today.fingerprint and stored.fingerprint):
        return False
    found = replace(today.fingerprint, direct=stored.fingerprint.direct)  # a later addition
    if stored.fingerprint.cuda_libraries is None:
        # It had no GPU, or an earlier version recorded less of CUDA, and in other words.
        newer = ("cudnn", "magma", "cuda_libraries", "foreign_libraries", "gpu_problem")
        found = replace(found, **{name: getattr(stored.fingerprint, name) for name in newer})
    settings = ("options", "allocator", "recipe")
    is_set_alike = all(getattr(stored, name) == getattr(today, name) for name in settings)
    return is_set_alike and _is_same_env(stored.env, today.env) and found == stored.fingerprint


def _is_same_env(stored: dict[str, str], today: dict[str, str]) -> bool:
    """Earlier versions stored most values as they were, and one mask for all the rest."""
    return stored.keys() == today.keys() and all(
        today[name] in (text, shown_value(name, text)) or text == MASK or f"{MASK}@" in text
        for name, text in stored.items()
    )
