"""Several processes that answer as one case: the ranks of a training, or replicas.

A thread takes over the pipe of the process that starts them. It passes each request on to all, and
sends their replies together. They stay in one process group, so they are frozen and ended together.
"""

from __future__ import annotations

import faulthandler
import json
import os
import re
import select
import signal
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass, field, replace
from time import monotonic, sleep
from typing import Any, Callable, Literal, Sequence

from .. import FOLDER, protocol
from ..protocol import Failure, encode_reply
from .endings import exit_now, failure_of_exit
from .failures import strip_internal_paths
from .link import Link
from .pipe import Pipe

# A Role says what the process that starts the members does. It is one of them, or it only waits as
# torchrun does, or it is the user's script and goes on when they have ended.
Role = Literal["member", "waits", "goes on"]
_OWN_RESULTS = protocol.ReadResults(is_reader=False)
_POLL = 0.1  # seconds
# We wait these seconds for a death to show, since a rank's neighbours notice its end before its
# parent does.
_TO_DIE = 0.3
# A hang is reported these seconds before the supervisor's own limit, but at most a tenth of that
# limit before it.
_TO_REPORT = 2.0
_SHOW_STACK = signal.SIGRTMIN + 1 if hasattr(signal, "SIGRTMIN") else signal.SIGUSR2
_IN_A_COLLECTIVE = re.compile(r"torch/(autograd|distributed|nn/parallel|cuda)/")


@dataclass(eq=False)
class Member:
    number: int
    pipe: Pipe
    pid: int
    status: Callable[[], int | None] = lambda: None  # This answers as Popen.poll does.
    unsent: list[bytes] = field(default_factory=list)
    ending: Failure | None = None  # This is set once its script has come to its end.


def new_pipes() -> tuple[Pipe, tuple[int, int]]:
    """Return our end of a new pipe, and the descriptors for the other process to use.

    It is to read the first and write the second.
    """
    requests, replies = os.pipe(), os.pipe()
    return Pipe(replies[0], requests[1]), (requests[0], replies[1])


def member_pipe(reading: int, writing: int) -> Pipe:
    """Return a member's end of its pipe to the group.

    A member that hangs is asked for its stack, which it writes there in place of a reply.
    """
    faulthandler.register(_SHOW_STACK, writing)
    for descriptor in (reading, writing):
        os.set_inheritable(descriptor, False)
    return Pipe(reading, writing)


class Group:
    def __init__(self, link: Link, noun: protocol.Noun, role: Role) -> None:
        """Take over `link`. It must have a request open, which the group then answers."""
        self._outer, self._noun, self._role = link.pipe, noun, role
        self._line, self._deadline = link.current, link.deadline
        self._history = list(dict.fromkeys([link.opening, link.current]))
        starter_pipe, descriptors = new_pipes()
        link.pipe = member_pipe(*descriptors)
        self._starter = Member(0, starter_pipe, os.getpid())
        self._members = [self._starter] if role == "member" else []
        self._is_followed = json.loads(link.opening)["is_followed"]
        # These are the results of the members that have been let go.
        self._results: dict[int, bytes] = {}
        self._ending: Failure | None = None  # This is how those members ended.
        self._failure: Failure | None = None
        self._thread = threading.Thread(target=self._serve, daemon=True)

    @property
    def takes_members(self) -> bool:
        """Return whether members may still join, which they may until the first step has ended."""
        return bool(self._history) and not self._ending

    def add(self, member: Member, *, is_told: bool = False) -> None:
        if not is_told:
            member.unsent = self._history[1:]
            member.pipe.send(self._history[0])
        self._members = sorted([*self._members, member], key=lambda joined: joined.number)

    def start(self) -> None:
        if not self._thread.ident:
            self._thread.start()

    def _serve(self) -> None:
        try:
            reply = self._answer(is_sent=True)
            while True:
                self._history = []
                self._outer.send(reply)
                self._line = self._outer.receive()
                self._deadline = monotonic() + protocol.decode_request(self._line)[1]
                reply = self._answer(is_sent=False)
        except (EOFError, BrokenPipeError):
            exit_now(0)
        except BaseException:
            traceback.print_exc()
            exit_now(1)

    def _answer(self, *, is_sent: bool) -> bytes:
        request, _ = protocol.decode_request(self._line)
        # After a failure, the other members are in the middle of a step, or their replies are
        # unread.
        if self._failure:
            return encode_reply(self._failure)
        if isinstance(request, (protocol.ReadCall, protocol.Replay)):
            return self._answer_by(self._members[request.rank or 0])
        if isinstance(request, protocol.ReadFiles):
            return self._answer_by((self._members or [self._starter])[0])
        try:
            if isinstance(request, protocol.ReadResults):
                return self._together(self._read_results(request))
            replies = self._ask(None, None if is_sent else self._line)
            while not replies and self._role == "goes on":
                replies = self._let_go()
            if not replies:
                raise self._last_ending()
        except Failure as failure:
            if failure.ended_after is None:
                self._failure = failure
            return encode_reply(failure)
        if isinstance(request, protocol.ReadPieces):  # Each member has sent the pieces that it has.
            decoded: list[Any] = [protocol.decode_reply(line, request) for line in replies.values()]
            columns = zip(*(pieces.data for pieces in decoded))
            return encode_reply(protocol.Pieces(tuple(max(column, key=len) for column in columns)))
        return self._together(replies)

    def _answer_by(self, member: Member) -> bytes:
        """Have one member answer the request.

        The others take no part, so the group outlives that member's failure.
        """
        try:
            return self._together(self._ask([member], self._line))
        except Failure as failure:
            return encode_reply(failure)

    def _together(self, replies: dict[int, bytes]) -> bytes:
        members = {number: json.loads(line) for number, line in sorted(replies.items())}
        return json.dumps({"group": self._noun, "members": members}).encode()

    def _last_ending(self) -> Failure:
        endings = [member.ending for member in self._members if member.ending]
        last = max(endings, key=lambda ending: (ending.ended_after, ending.nanoseconds))
        share = len(self._members) if self._noun == "replica" else 1
        return replace(last, nanoseconds=last.nanoseconds // share)

    def _let_go(self) -> dict[int, bytes]:
        """Release the members that have ended, so they may exit and the script may go on."""
        ending = self._last_ending()
        # Members that took no step were mere helpers, and the steps are yet to come.
        if ending.ended_after:
            self._ending = ending
            if self._is_followed:
                self._results = self._ask(self._members, _reading(_OWN_RESULTS))
        members, self._members = self._members, []
        for member in members:
            member.pipe.close()
        if not self._ending:
            return self._ask(None, None)
        line = None
        while self._ask([self._starter], line):
            line = self._line
        raise ending

    def _read_results(self, request: protocol.ReadResults) -> dict[int, bytes]:
        """Have all members flush their files, then have one read them, and return the replies."""
        reader, *others = self._members or [self._starter]
        replies = self._ask(others, _reading(_OWN_RESULTS))
        [last] = self._ask([reader], _reading(request)).values()
        number = protocol.STARTER if self._results else reader.number
        return {**self._results, **replies, number: last}

    def _ask(self, asked: Sequence[Member] | None, line: bytes | None) -> dict[int, bytes]:
        """Send the line, if any, and return the replies by member, except from those that end.

        If `asked` is None, ask all the members that still run.
        """

        def wanted() -> list[Member]:
            running = [member for member in self._members if not member.ending]
            return list(asked) if asked is not None else running if self._members else [starter]

        starter = self._starter
        for member in wanted() if line else ():
            with suppress(BrokenPipeError):
                member.pipe.send(line or b"")
        replies: dict[Member, bytes | None] = {}
        limit = protocol.decode_request(self._line)[1]
        while waiting := [member for member in wanted() if member not in replies]:
            if monotonic() > self._deadline - min(_TO_REPORT, limit / 10):
                raise self._hanging(waiting, limit)
            watched = {member.pipe.reading: member for member in (*waiting, starter)}
            ready = select.select(list(watched), [], [], _POLL)[0]
            if not ready:
                self._raise_any_death()
            for member in (watched[descriptor] for descriptor in ready):
                with suppress(BlockingIOError):
                    replies[member] = self._read(member)
        if starter in replies and not self._members and not self._ending:
            self._members, self._role = [starter], "member"  # The starter takes the steps itself.
        return {member.number: reply for member, reply in replies.items() if reply}

    def _read(self, member: Member) -> bytes | None:
        """Return the member's reply, or None if its script has ended.

        Raise BlockingIOError if its reply is yet to come.
        """
        try:
            received = member.pipe.read_some()
        except EOFError:
            sleep(_TO_DIE)
            self._raise_any_death()
            raise self._of(member, Failure("crashed", "closed its pipe")) from None
        if received is None:
            raise BlockingIOError
        line = bytes(received)
        if failure := protocol.failure_in(line):
            if failure.ended_after is not None:
                member.ending = failure
                return None
            sleep(_TO_DIE)
            self._raise_any_death()
            raise self._of(member, failure) if member in self._members else failure
        if member.unsent:
            member.pipe.send(member.unsent.pop(0))
            raise BlockingIOError
        return line

    def _raise_any_death(self) -> None:
        """Raise a failure if a member has died, and blame the one that died first.

        A launcher ends the others with SIGTERM once one has died, so those are blamed last.
        """
        dead = {member: code for member in self._members if (code := member.status()) is not None}
        if first := min(dead, key=lambda member: dead[member] == -signal.SIGTERM, default=None):
            raise self._of(first, failure_of_exit(dead[first]))

    def _of(self, member: Member, failure: Failure) -> Failure:
        is_alone = len(self._members) == 1
        prefix = "" if is_alone else f"{self._noun} {member.number}: "
        return replace(failure, reason=prefix + failure.reason)

    def _hanging(self, waiting: Sequence[Member], limit: float) -> Failure:
        """Return a timeout that names the member that hangs.

        The others wait for that one, so it is recognised by where its stack stands.
        """
        for member in waiting:
            with suppress(ProcessLookupError):
                os.kill(member.pid, _SHOW_STACK)
        sleep(_TO_DIE)
        stacks = {member.number: _main_stack(member.pipe) for member in waiting}
        stuck = [
            number
            for number, text in stacks.items()
            if not _IN_A_COLLECTIVE.search(_innermost(text))
        ]
        cause = f"the {self._noun}s wait for each other"
        if stuck:
            cause = f"{self._noun} {stuck[0]} hangs{_place(stacks[stuck[0]])}"
        detail = "\n\n".join(
            f"{self._noun} {number}, innermost first:\n{stack}" for number, stack in stacks.items()
        )
        return Failure("timeout", f"had not returned after {limit:.0f} s: {cause}", detail)


def _reading(request: protocol.ReadResults) -> bytes:
    return protocol.encode_request(request, 0)


def _main_stack(pipe: Pipe) -> str:
    """Return the main thread's stack as a member wrote it, or "" if its process is stopped."""
    has_written = select.select([pipe.reading], [], [], 0)[0]
    text = os.read(pipe.reading, 1 << 20).decode(errors="replace") if has_written else ""
    lines = text.rstrip().rpartition("\n\n")[2].splitlines()[1:]  # The main thread comes last.
    ours = f'"{FOLDER}/'
    return strip_internal_paths("\n".join(line for line in lines if ours not in line))


def _innermost(stack: str) -> str:
    return stack.partition("\n")[0]


def _place(stack: str) -> str:
    match = re.search(r'"(.*)", line (\d+)', _innermost(stack))
    return f" at {match[1]}:{match[2]}" if match else ""
