"""Who takes turns together: the builds on one case, or on all the cases of a sweep."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from torchmatrix.measure.worker import Worker
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import Reply, Request
from torchmatrix.model.run import Agreement, Outcome, Sample
from torchmatrix.model.sweeps import Place

Record = TypeVar("Record", Agreement, Outcome, Sample)


class Slot(Worker):
    """A slot is one of a worker's several children. It acts as a build with its case's options."""

    def __init__(self, worker: Worker, case: Case, number: int) -> None:
        options = {**worker.spec.options, **case.options}
        super().__init__(replace(worker.spec, name=f"{worker.name} {case.name}", options=options))
        self._worker, self._number = worker, number

    @property
    def is_running(self) -> bool:
        return self._worker.is_running

    def last_words(self) -> str:
        return self._worker.last_words()

    def _transmit(self, request: Request[Reply], limit: float) -> Callable[[], Reply]:
        """Return a function that sends the request and waits for the reply.

        A worker answers one request at a time, so the request goes out only when it is waited for.
        """
        return partial(self._worker.ask_slot, self._number, request, limit)


@dataclass(frozen=True)
class TurnGroup:
    case: Case  # For a sweep, this has no options but the device, since each slot brings its own.
    workers: list[Worker]
    places: dict[str, Place]  # by worker

    def named(self, records: Sequence[Record]) -> list[Record]:
        """Return the records with the names of their real builds and cases."""
        return [
            replace(record, build=build, case=case)
            for record in records
            for build, case in [self.places[record.build]]
        ]


def turn_group_of(cells: Sequence[tuple[Worker, Case]], first: Case) -> TurnGroup:
    if all(case is first for _, case in cells):
        workers = [worker for worker, _ in cells]
        return TurnGroup(
            first, workers, {worker.name: (worker.name, first.name) for worker in workers}
        )
    slots: dict[Worker, Place] = {
        Slot(worker, case, number): (worker.name, case.name)
        for number, (worker, case) in enumerate(cells)
    }
    common = replace(first, options={"device": first.device})
    return TurnGroup(common, list(slots), {slot.name: place for slot, place in slots.items()})
