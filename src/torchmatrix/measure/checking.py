"""A case's outputs, from fresh children: a step that has been timed has changed its state."""

from torchmatrix.measure.outputs import Outputs, Take, agreements
from torchmatrix.measure.worker import Worker, ask_all, close_cases
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import ReadOutputs
from torchmatrix.model.run import Agreement

_REFERENCE = {"dtype": "float64", "autocast": "off", "mode": "eager"}


def check_outputs(
    case: Case, workers: list[Worker], baseline: str, *, at_once: bool = True
) -> list[Agreement]:
    if case.workload.module == "command":
        return []
    by_name = {worker.name: worker for worker in workers}
    first: dict[str, Outputs] = {}
    for batch in [workers] if at_once else [[worker] for worker in workers]:
        first |= _outputs(batch, case)

    def fetch(build: str, take: Take) -> Outputs | None:
        if take == "first":
            return first.get(build)
        options = _REFERENCE if take == "float64" else {}
        return _outputs([by_name[build]], case, **options).get(build)

    return agreements(case, list(by_name), baseline, fetch)


def _outputs(workers: list[Worker], case: Case, **options: str) -> dict[str, Outputs]:
    limit = sum(worker.time_limit(case) for worker in workers)  # they share the cores
    opened = ask_all(workers, lambda worker: worker.open(case, checking=True, **options))
    replies = ask_all(list(opened), lambda worker: worker.send(ReadOutputs(), limit))
    close_cases(workers)
    return {
        worker.name: Outputs.unpack(reply, {**worker.spec.options, **options})
        for worker, reply in replies.items()
    }
