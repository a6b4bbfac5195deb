"""A case's outputs, from fresh children: a step that has been timed has changed its state."""

from dataclasses import replace

from torchmatrix.measure.outputs import Outputs, Take, agreements
from torchmatrix.measure.worker import Worker, close_cases, outcome_of
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import Failure, ReadOutputs
from torchmatrix.model.run import Agreement, Outcome

_REFERENCE = {"dtype": "float64", "autocast": "off", "mode": "eager"}


def check_outputs(
    case: Case, workers: list[Worker], baseline: str, *, at_once: bool = True
) -> tuple[list[Agreement], list[Outcome]]:
    """A build that fails here has failed the case: nobody knows what it computes."""
    if case.workload.module == "command":
        return [], []
    first: dict[str, Outputs | Failure] = {}
    for batch in [workers] if at_once else [[worker] for worker in workers]:
        first |= _outputs(batch, case)
    failures, sound = [], {}
    for worker in workers:
        found = first[worker.name]
        if isinstance(found, Failure):
            failure = replace(found, kind="error") if found.kind == "skipped" else found
            if failure.kind == "error":
                failure = replace(failure, reason=f"{failure.reason} (in the check of its outputs)")
            failures.append(outcome_of(failure, worker, case, "the check of its outputs"))
        else:
            sound[worker.name] = worker

    def fetch(build: str, take: Take) -> Outputs | None:
        found = first.get(build)
        if take != "first":
            options = _REFERENCE if take == "float64" else {}
            found = _outputs([sound[build]], case, **options).get(build)
        return found if isinstance(found, Outputs) else None

    return agreements(case, list(sound), baseline, fetch), failures


def _outputs(workers: list[Worker], case: Case, **options: str) -> dict[str, Outputs | Failure]:
    limit = sum(worker.time_limit(case) for worker in workers)  # they share the cores
    found: dict[str, Outputs | Failure] = {}
    opening = {w: w.open(case, checking=True, **options) for w in workers if w.is_running}
    reading = {}
    for worker, wait in opening.items():
        try:
            wait()
            reading[worker] = worker.send(ReadOutputs(), limit)
        except Failure as failure:
            found[worker.name] = failure
    for worker, read in reading.items():
        try:
            found[worker.name] = Outputs.unpack(read(), {**worker.spec.options, **options})
        except Failure as failure:
            found[worker.name] = failure
    close_cases(workers)
    return found
