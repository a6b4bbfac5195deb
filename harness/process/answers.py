"""Opens a case, and answers the supervisor's requests about it."""

from __future__ import annotations

import functools
import sys
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Callable, NoReturn

from .. import protocol
from ..cases import libtorch
from ..cases.benchmark import PytestCase
from ..cases.case import Answer, Case, Steps
from ..cases.command import CommandCase
from ..cases.function import FunctionCase
from ..cases.script import ScriptCase
from ..cases.script_process import ScriptProcess
from ..cases.suite import SuiteCase
from ..hooks import boundaries, generation, graphs, observing, pools, rendezvous, warned
from ..isolation.launch import enter_layer, isolate
from ..isolation.throwaway import Throwaway
from ..probe.fingerprint import fingerprint
from ..results import products, profiling
from ..results.following import Follower
from ..results.outputs import OutputCheck
from ..results.printing import LineLabels
from . import cores, memory, replicas
from .endings import exit_now
from .failures import failure_of
from .link import Link
from .timing import read_gpu, turn

_KINDS: dict[str | None, type[Case]] = {"pytest": PytestCase, "tests": SuiteCase}


def answer_requests(
    link: Link, first: protocol.Request[Any], slot: int = 0, script: ScriptProcess | None = None
) -> Callable[[BaseException], NoReturn]:
    """Answer requests until the launch is ended.

    A script runs its own loop, so for one this returns when its first step is asked for. Its steps
    then resume the answering. The result is the function that is to be told how the script ended.
    """
    answers = _answers(link, first, slot, script)

    def resume() -> None:
        with pools.lock:
            next(answers)

    def report(ending: BaseException) -> NoReturn:
        with pools.lock:
            while True:
                answers.throw(ending)

    program = next(answers)  # Only a script or a test gets past this line; see cases/case.py.
    try:
        program(resume)
    except BaseException as error:
        report(error)
    return report


def _answers(
    link: Link, request: protocol.Request[Any], slot: int, script: ScriptProcess | None
) -> Steps[NoReturn]:
    """Answer each request in turn.

    The first request opens a case, or asks for the fingerprint. Later ones use that case.
    """
    case: Case | None = None
    answer: Answer | None = None
    while True:
        reply: object
        try:
            if isinstance(request, protocol.Probe):
                isolate(has_network=False)
                reply = fingerprint(request)
            elif isinstance(request, protocol.Open):
                case = ScriptCase(script) if script else _new_case(request, link, slot)
                answer = yield from _open(case, script)
                tests = tuple(case.tests) if isinstance(case, PytestCase) else ()
                import_seconds = script.torch_import.seconds if script else None
                reply = protocol.Opened(case.work, tests, memory.peak(), import_seconds)
            else:
                assert answer
                reply = yield from answer(request)
        except BaseException as error:
            steps = case.steps_done() if case and answer else 0
            has_used_gpu = case.device.is_asynchronous if case else None
            reply = replace(failure_of(error), after_steps=steps, has_used_gpu=has_used_gpu)
        for stream in (sys.__stdout__, sys.__stderr__):
            if stream and not stream.closed:
                stream.flush()
        try:
            # A thread that a pool starts meanwhile would keep the cores of a parked one.
            with nullcontext() if case and case.has_threads else cores.parked():
                link.pipe.send(protocol.encode_reply(reply))
                request = link.receive()
        except (EOFError, BrokenPipeError):
            exit_now(0)  # An exception would go to the user's script.


def _new_case(request: protocol.Open, link: Link, slot: int) -> Case:
    """Isolate this process, and make a case of any kind but a script."""
    copies = int(request.options.get("replicas", 1))
    runs_in_children = request.module in ("command", "serve")
    if copies > 1 and (runs_in_children or request.frontend == "cpp" or request.module == "tests"):
        raise protocol.skipped("replicas need a step in Python, as a setup file or loop: has")
    if not request.is_users:
        isolate(has_network=request.has_network)
    if request.frontend == "cpp":
        libtorch.become(request, link.pipe)
    if request.module == "command" and not request.is_followed:
        return CommandCase(request, Throwaway(request, slot))  # Each step is isolated anew.
    if request.is_users:
        request = enter_layer(request, slot)
    elif request.checking:
        observing.alter_built_in(request.alteration)
    observing.begin(request, runs_the_program=not runs_in_children)
    LineLabels.name = ""
    if request.module == "command":
        return CommandCase(request, layer=None)
    if request.module == "serve":
        from ..cases.server import ServerCase  # Its imports would be in every script's process.

        return ServerCase(request)
    if copies > 1 and not request.checking:
        replicas.multiply(link, copies)
    return _KINDS.get(request.module, FunctionCase)(request)


def _open(case: Case, script: ScriptProcess | None) -> Steps[Answer]:
    """Set the case up, and return the function that answers the later requests."""
    request = case.request
    if request.checking:
        warned.show_deprecations()
    if request.is_sampled:
        profiling.allow_sampling_from_now_on()
    if case.answer:
        yield from case.open()
        return case.answer
    if request.is_users and not isinstance(case, (CommandCase, SuiteCase)):
        rendezvous.prepare(is_new_launch=not (script and script.rank))
        if not script:  # A script may import transformers before torch, so it is watched already.
            generation.watch()
    if case.device.has_graphs:
        graphs.watch(boundaries.is_outermost)
    answer: Answer = functools.partial(_answer, case)
    if request.recording:
        from ..results.replay import Replayer  # It needs more of torch than a timed case may use.

        answer = Replayer(case).answer
    elif request.checking:
        answer = OutputCheck(case).answer
        if request.is_users and not script:  # A script's case watches them itself.
            boundaries.watch_optimizers(lambda _: None, lambda: None)
    yield from case.open()
    if request.is_followed and not isinstance(case, CommandCase):
        case.follow(Follower(request.alteration, case.device))
    return answer


def _answer(case: Case, request: protocol.Request[Any]) -> Steps[object]:
    if isinstance(request, protocol.Turn):
        return (yield from turn(case, request))
    if isinstance(request, protocol.ReadResults):
        follower = case.follower  # A command has none, since we do not see its steps.
        own = follower.results() if follower else protocol.Results(steps=0)
        step_at = follower.step_at if follower else lambda tick: tick
        return products.with_products(own, request, case.request, step_at)
    if isinstance(request, protocol.ReadFiles):
        return products.read_files(request)
    if isinstance(request, protocol.RunTests):
        assert isinstance(case, SuiteCase)
        return case.run_tests(request.only)
    if isinstance(request, protocol.ReadGpu):
        return (yield from read_gpu(case, request))
    if isinstance(request, protocol.ProfileTurn):
        return (yield from profiling.profile_turn(case, request))
    if isinstance(request, protocol.SampleTurn):
        return (yield from profiling.sample_turn(case, request))
    assert isinstance(request, protocol.ReadConditions)
    return (yield from profiling.conditions(case, request))
