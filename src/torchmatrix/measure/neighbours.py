"""Notices another program that takes the builds' cores, and waits for it to pause."""

import time
from contextlib import suppress

from torchmatrix.measure.worker import Worker
from torchmatrix.model.protocol import CountNeighbours, Failure

_POLL_SECONDS = 0.1
_LIMIT = 10.0  # These are the seconds in which a worker must answer.


class NeighbourCounter:
    """This counts the other programs that run on the builds' cores.

    Ask only while all the builds are frozen, so that whatever runs is not theirs.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience  # These are the seconds for one wait.
        self._has_given_up = False

    def count(self, worker: Worker) -> int:
        running = 0
        with suppress(Failure):  # The worker's next turn will report the failure.
            running = worker.ask(CountNeighbours(), _LIMIT).running if worker.is_running else 0
        if not running:
            self._has_given_up = False
        return running

    def wait_for_quiet(self, worker: Worker) -> None:
        """Wait until no other program is running, or until the patience has run out.

        After one wait in vain, do not wait again until the machine has been seen quiet.
        """
        deadline = time.monotonic() + self._patience
        while not self._has_given_up and self.count(worker):
            self._has_given_up = time.monotonic() > deadline
            time.sleep(_POLL_SECONDS)

    def look_again(self, worker: Worker) -> None:
        if self._has_given_up:
            self.count(worker)
