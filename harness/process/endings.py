"""A process's end as a failure."""

from __future__ import annotations

import os
import signal

from ..protocol import Failure

exit_now = os._exit  # A script gets another os._exit, which the harness itself must not call.
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def return_code(wait_status: int) -> int:
    """Convert a wait status to a return code as Popen gives it, with a signal as negative."""
    is_killed = os.WIFSIGNALED(wait_status)
    return -os.WTERMSIG(wait_status) if is_killed else os.WEXITSTATUS(wait_status)


def failure_of_exit(code: int) -> Failure:
    if code >= 0:
        return Failure("crashed", f"exited with status {code}")
    number = -code
    name = next((known.name for known in signal.Signals if known == number), f"signal {number}")
    guess = ", probably out of memory" if number == signal.SIGKILL else ""
    return Failure("crashed", f"killed by {name}{guess}", was_killed=number in _FROM_OUTSIDE)
