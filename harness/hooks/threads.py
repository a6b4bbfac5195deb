"""Which of a process's threads can take a step of its script."""

from __future__ import annotations

import os
import threading

# A launch's own process imports this module. A process that it forks has no main thread.
_main = {threading.get_ident()}
_others_may_step = threading.Event()
os.register_at_fork(after_in_child=_main.clear)


def claim_process() -> None:
    """Declare that this fork is a copy of the case, and not a helper such as a loader's worker."""
    _main.add(threading.get_ident())


def is_main() -> bool:
    return threading.get_ident() in _main


def let_all_step() -> None:
    _others_may_step.set()


def let_only_main_step() -> None:
    _others_may_step.clear()


def all_may_step() -> bool:
    return bool(_main) and _others_may_step.is_set()


def may_step() -> bool:
    return is_main() or all_may_step()
