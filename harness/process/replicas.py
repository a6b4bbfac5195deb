"""The option `replicas`: copies of a case, which take their steps at the same time."""

from __future__ import annotations

import functools
import os

from ..hooks import threads
from . import cores
from .endings import return_code
from .group import Group, Member, member_pipe, new_pipes
from .link import Link


def multiply(link: Link, count: int) -> None:
    """Fork until there are `count` copies of this process, and return in each of them.

    No operator may have run yet.
    """
    members: list[Member] = []
    for number in range(1, count):
        pipe, replica_descriptors = new_pipes()
        pid = os.fork()
        if pid == 0:
            for inherited in (link.pipe, pipe, *(member.pipe for member in members)):
                inherited.close()
            link.pipe, cores.position = member_pipe(*replica_descriptors), number
            threads.claim_process()
            return
        for descriptor in replica_descriptors:
            os.close(descriptor)
        members.append(Member(number, pipe, pid, functools.partial(_status, pid)))
    group = Group(link, "replica", "member")
    for member in members:
        group.add(member, is_told=True)
    group.start()


def _status(pid: int) -> int | None:
    try:
        ended, status = os.waitpid(pid, os.WNOHANG)
    except ChildProcessError:  # Its end has been reported already.
        return None
    return return_code(status) if ended else None
