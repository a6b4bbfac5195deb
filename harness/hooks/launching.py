"""Sees a script start its ranks, and starts each inside the harness.

torchrun, accelerate and Lightning start them with Popen, and torch's spawn with multiprocessing.
"""

from __future__ import annotations

import functools
import inspect
import multiprocessing.util
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Sequence

from ..cases import interpreter
from ..command_words import split_interpreter_flags
from ..process.group import Group, Member, Role, new_pipes
from ..process.link import Link
from .observing import RANK_FLAG

errors: list[Exception] = []  # torch's spawn would keep these errors to itself.


@dataclass(frozen=True)
class Rank:
    number: int
    words: list[str]  # These are Python's arguments.


class RankLauncher:
    def __init__(
        self,
        link: Link,
        is_launcher: bool,
        has_stepped: Callable[[], bool],
        before_start: Callable[[], None],
    ) -> None:
        """Start watching for the ranks that this process launches.

        If `is_launcher` is true, this process runs torchrun or its like, and not the user's code.
        """
        self._link, self._is_launcher = link, is_launcher
        self._has_stepped, self._before_start = has_stepped, before_start
        self._group: Group | None = None
        self._pid = os.getpid()
        self._watch_popen()

    def _may_join(self) -> bool:
        is_too_late = not self._group.takes_members if self._group else self._has_stepped()
        return os.getpid() == self._pid and not is_too_late

    def _start(
        self, role: Role, number: int, words: Sequence[Any], start: Callable[..., int]
    ) -> Member:
        """Start a rank inside the harness, and add it to the group.

        `start` is given the command and the descriptors to pass on, and returns the pid.
        """
        self._before_start()
        python, *rest = map(os.fsdecode, words)
        flags, arguments = split_interpreter_flags(rest)
        pipe, rank_descriptors = new_pipes()
        harness_words = [
            *interpreter.entry_point("serve_rank"),
            RANK_FLAG,
            *map(str, (number, *rank_descriptors)),
        ]
        try:
            pid = start([python, *flags, *harness_words, *arguments], rank_descriptors)
        finally:
            for descriptor in rank_descriptors:
                os.close(descriptor)
        self._group = self._group or Group(self._link, "rank", role)
        self._group.add(member := Member(number, pipe, pid))
        self._group.start()
        return member

    def _watch_popen(self) -> None:
        usual = subprocess.Popen.__init__

        @functools.wraps(usual)
        def start(process: Any, args: Any, *more_args: Any, **kwargs: Any) -> None:
            rank, own_rank = (
                (kwargs.get("env") or os.environ).get("LOCAL_RANK"),
                os.getenv("LOCAL_RANK"),
            )
            is_rank = self._is_launcher or rank not in (None, own_rank)
            if not (is_rank and _is_python(args) and self._may_join()):
                return usual(process, args, *more_args, **kwargs)

            def run(words: list[str], fds: tuple[int, int]) -> int:
                # In a session of its own it would not be frozen with us.
                overrides = {
                    "pass_fds": (*kwargs.get("pass_fds", ()), *fds),
                    "start_new_session": False,
                }
                usual(process, words, *more_args, **{**kwargs, **overrides})
                return int(process.pid)

            role: Role = "waits" if self._is_launcher else "member" if own_rank else "goes on"
            self._start(role, int(rank or 0), args, run).status = process.poll

        subprocess.Popen.__init__ = start  # type: ignore[method-assign, assignment]

    def watch_spawn(self) -> None:
        """Watch for ranks that torch's spawn starts. Call this once torch has been imported."""
        module: Any = sys.modules["torch.multiprocessing.spawn"]
        usual, usual_start = module.start_processes, multiprocessing.util.spawnv_passfds

        @functools.wraps(usual)
        def start_processes(*args: Any, **kwargs: Any) -> Any:
            bound = inspect.signature(usual).bind(*args, **kwargs)
            bound.apply_defaults()
            arguments = dict(bound.arguments)
            members: list[Member] = []
            if arguments["start_method"] != "spawn" or not self._may_join():
                return usual(*args, **kwargs)

            def start(path: Any, words: Any, passed: Any) -> int:
                def run(command: list[str], fds: tuple[int, int]) -> int:
                    return usual_start(path, command, [*passed, *fds])

                if "--multiprocessing-fork" not in words:  # It is multiprocessing's own helper.
                    return usual_start(path, words, passed)
                members.append(self._start("goes on", len(members), words, run))
                return int(members[-1].pid)

            vars(multiprocessing.util)["spawnv_passfds"] = start
            try:
                context = usual(**{**arguments, "fn": _Reporting(arguments["fn"]), "join": False})
            finally:
                multiprocessing.util.spawnv_passfds = usual_start
            for member, process in zip(members, context.processes):
                member.status = functools.partial(getattr, process, "exitcode")
            while arguments["join"] and not context.join():
                pass
            return None if arguments["join"] else context

        module.start_processes = start_processes
        vars(sys.modules["torch.multiprocessing"])["start_processes"] = start_processes


@dataclass
class _Reporting:
    function: Callable[..., Any]

    def __call__(self, *arguments: Any) -> None:
        try:
            self.function(*arguments)
        except Exception as error:
            errors.append(error)
            raise


def _is_python(command: Any) -> bool:
    if not isinstance(command, (list, tuple)) or len(command) < 2:
        return False
    return bool(re.fullmatch(r"python[\d.]*", Path(os.fsdecode(command[0])).name))
