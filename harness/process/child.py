"""One case in a process of its own, answering the supervisor's requests."""

from __future__ import annotations

import functools
import os
import sys
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Callable, NoReturn

from .. import protocol
from ..cases import libtorch
from ..cases.benchmark import PytestCase
from ..cases.case import Case, Steps
from ..cases.command import CommandCase
from ..cases.function import FunctionCase
from ..cases.script import LoopCase
from ..cases.suite import SuiteCase
from ..hooks import boundaries, draws, generation, graphs, pools, rendezvous, warned
from ..hooks.launching import Rank
from ..isolation.launch import isolate
from ..isolation.throwaway import Throwaway
from ..probe.fingerprint import fingerprint
from ..results import profiling
from ..results.following import Follower
from ..results.outputs import Check
from . import cores, memory, replicas
from .failures import failure_of
from .group import member_pipe
from .link import Link
from .pipe import Pipe
from .timing import read_gpu, turn

Answer = Callable[[protocol.Request[Any]], Steps[object]]

_KINDS: dict[str | None, type[Case]] = {"pytest": PytestCase, "tests": SuiteCase}


def serve(pipe: Pipe, slot: int, rank: Rank | None = None) -> NoReturn:
    answers = _answers(Link(pipe), slot, rank)

    def resume() -> None:
        with pools.lock:
            next(answers)

    program = next(answers)  # only a script or a test gets past this line; see case.py
    try:
        program(resume)
    except BaseException as error:
        ending = error
    with pools.lock:
        while True:
            answers.throw(ending)


def serve_rank() -> NoReturn:
    """In a process that a script has started. launching.py gives it its arguments."""
    number, reading, writing = map(int, sys.argv[1:4])
    cores.position = number
    warned.record()
    serve(member_pipe(reading, writing), 0, Rank(number, sys.argv[4:]))


def _answers(link: Link, slot: int, rank: Rank | None) -> Steps[NoReturn]:
    """The first request opens a case, or asks for the fingerprint. Later ones use that case."""
    case: Case | None = None
    answer: Answer | None = None
    request = link.receive()
    while True:
        reply: object
        try:
            if isinstance(request, protocol.Probe):
                isolate(has_network=False)
                reply = fingerprint(request)
            elif isinstance(request, protocol.Open):
                case, answer = yield from _open(request, link, slot, rank)
                tests = tuple(case.tests) if isinstance(case, PytestCase) else ()
                reply = protocol.Opened(case.work, tests, memory.peak())
            else:
                assert answer
                reply = yield from answer(request)
        except BaseException as error:
            reply = replace(failure_of(error), after_steps=case.steps_done() if case else 0)
        for stream in (sys.__stdout__, sys.__stderr__):
            if stream and not stream.closed:
                stream.flush()
        try:
            # A thread that a pool starts meanwhile would keep the cores of a parked one.
            with nullcontext() if case and case.has_threads else cores.parked():
                link.pipe.send(protocol.encode_reply(reply))
                request = link.receive()
        except (EOFError, BrokenPipeError):
            os._exit(0)  # an exception would go to the user's script


def _open(
    request: protocol.Open, link: Link, slot: int, rank: Rank | None
) -> Steps[tuple[Case, Answer]]:
    if not request.is_users:
        isolate(has_network=request.has_network)
    count = int(request.options.get("replicas", 1))
    if count > 1 and (request.frontend == "cpp" or request.module in ("command", "tests")):
        raise protocol.skipped("replicas need a step in Python, as a setup file or loop: has")
    if request.frontend == "cpp":
        libtorch.become(request, link.pipe)
    if request.checking:
        warned.show_deprecations()
    case: Case
    if rank:  # it is in the layer and the folder of the process that has started it
        case = LoopCase(replace(request, snapshot=None, cold=False), link, rank)
    else:
        case = _case(request, link, slot, 1 if request.checking else count)
    if request.is_users and request.module not in ("command", "tests"):
        rendezvous.prepare(is_new_launch=not rank)
        generation.watch()
    if case.device.has_graphs:
        graphs.watch(boundaries.is_outermost)
    answer: Answer = functools.partial(_answer, case)
    if request.recording:
        from ..results.replay import Replayer  # it needs more of torch than a timed case may assume

        answer = Replayer(case).answer
    elif request.checking:
        answer = Check(case).answer
        if request.is_users and not isinstance(case, LoopCase):  # which watches them itself
            boundaries.watch_optimizers(lambda _: None, lambda: None)
    with draws.watched(case.device, request.draws, case.setup_draws, []):
        yield from case.open()
    return case, answer


def _case(request: protocol.Open, link: Link, slot: int, copies: int) -> Case:
    if request.is_users:
        layer = Throwaway(request, slot)
        if request.module == "command":  # each of its steps is a launch
            return CommandCase(request, layer)
        request = replace(request, snapshot=str(layer.renew()))
        isolate(has_network=request.has_network, layer=layer)
    if copies > 1:
        replicas.multiply(link, copies)
    if request.module == "loop":
        return LoopCase(request, link)
    return _KINDS.get(request.module, FunctionCase)(request)


def _answer(case: Case, request: protocol.Request[Any]) -> Steps[object]:
    if isinstance(request, protocol.Turn):
        return (yield from turn(case, request))
    if isinstance(request, protocol.Follow):
        case.follow(Follower(request, case.device))
        return protocol.Done()
    if isinstance(request, protocol.ReadResults):
        assert case.follower
        return case.follower.results(request.files, case.request.writes == "real")
    if isinstance(request, protocol.RunTests):
        assert isinstance(case, SuiteCase)
        return case.run_tests(request.only)
    if isinstance(request, protocol.ReadGpu):
        return (yield from read_gpu(case, request))
    if isinstance(request, protocol.ProfileTurn):
        return (yield from profiling.profile_turn(case, request))
    assert isinstance(request, protocol.ReadConditions)
    return (yield from profiling.conditions(case, request))
