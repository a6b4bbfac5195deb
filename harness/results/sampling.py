"""Samples the Python stacks of a launch with py-spy, to see where its steps spend their time."""

from __future__ import annotations

import ctypes
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator, List, Tuple

from .. import BUNDLE
from ..protocol import SAMPLER, Function, Phase, Place, Sampled, skipped
from .origins import origin_of

Stack = List[Tuple[str, str]]  # Each frame has its file and its function, from the outermost on.

_RATE = 250  # samples a second
_PR_SET_PTRACER, _ANY_PROCESS = 0x59616D61, -1
_KEPT = 120  # functions
# A thread whose innermost frame is in one of these files of Python's own is waiting.
_WAITING = re.compile(
    r"/(threading|selectors|queues?|socket(server)?|subprocess|ssl|futures/\w+"
    r"|multiprocessing/\w+|asyncio/(runners|base_events))\.py$"
)
# The outermost frame that fits one of these decides the phase of a sample.
_PHASES: tuple[tuple[Phase, str, tuple[str, ...]], ...] = (
    ("data loading", "/torch/utils/data/", ()),
    ("backward", "/torch/autograd/", ("backward", "grad")),
    ("update", "/torch/optim/", ()),
    ("forward", "/torch/nn/modules/module.py", ("_call_impl",)),
)


def allow_sampling() -> None:
    """Let the sampler read this process's memory.

    Many systems let only an ancestor do that, unless the process says otherwise.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_long(_ANY_PROCESS), 0, 0, 0)


@contextmanager
def sampling(pid: int, *, is_server: bool = False) -> Iterator[list[Sampled]]:
    """Sample a process and its children during the block. The list then holds the result."""
    result: list[Sampled] = []
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "samples.json")
        flags = "--subprocesses", "--idle", "--nonblocking", "--full-filenames", "--function"
        command = [str(BUNDLE / SAMPLER), "record", f"--pid={pid}", f"--rate={_RATE}", *flags]
        command += ["--format=speedscope", f"--output={output}"]
        try:
            sampler = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        except OSError:
            raise skipped("py-spy does not run here") from None
        assert sampler.stdout
        try:
            sampler.stdout.readline()  # It says when it has attached.
            yield result
        finally:
            sampler.send_signal(signal.SIGINT)
            sampler.communicate()
        with suppress(OSError, ValueError):
            result.append(_summary(list(_samples(output)), pid, is_server))
    if not (result and result[0].count):
        raise skipped("py-spy cannot read this process")


def _samples(path: Path) -> Iterator[tuple[int, str, Stack]]:
    """Yield the process, the thread and the stack of each sample."""
    recording = json.loads(path.read_bytes())
    frames = [(frame.get("file") or "", frame["name"]) for frame in recording["shared"]["frames"]]
    for profile in recording["profiles"]:
        process = re.match(r"Process (\d+)", profile["name"])
        for sample in profile["samples"]:
            stack = [frames[index] for index in sample if frames[index][0]]
            if stack and process:
                yield int(process[1]), profile["name"], stack


def _summary(samples: list[tuple[int, str, Stack]], pid: int, is_server: bool) -> Sampled:
    phases: Counter[str] = Counter()
    counts: Counter[tuple[Place, str, str]] = Counter()
    depths: Counter[tuple[Place, str, str]] = Counter()
    for process, _, stack in samples:
        if any(file == __file__ for file, _ in stack):
            continue
        is_own, phase = process == pid or is_server, _phase_of(stack)
        is_waiting = origin_of(stack[-1][0]) == "plumbing" and _WAITING.search(stack[-1][0])
        is_helper = not any(origin_of(file) == "user" for file, _ in stack)
        if is_own and (not is_waiting or (phase == "data loading" and not is_helper)):
            phases[phase] += 1
        place: Place = "main" if is_own else "loader" if phase == "data loading" else "child"
        named = {} if is_waiting else {frame: depth for depth, frame in enumerate(stack)}
        for (file, name), depth in named.items():
            if origin_of(file) != "plumbing":
                counts[place, file, name] += 1
                depths[place, file, name] += depth
    # A thread that lives throughout has one sample for each time that the sampler has looked.
    looks = max(Counter(thread for _, thread, _ in samples).values(), default=0)
    functions = (
        Function(key[0], *_named(key[1]), key[2], round(count / looks, 4), depths[key] // count)
        for key, count in counts.most_common(_KEPT)
    )
    shares = {phase: round(count / sum(phases.values()), 4) for phase, count in phases.items()}
    return Sampled(looks, shares, tuple(functions))


def _phase_of(stack: Stack) -> Phase:
    """Return the phase of the step that a sampled stack is in.

    A stack can fit several: an optimizer may call the model, and a loader's worker is forked from
    within a step.
    """
    phases = [
        phase
        for file, name in stack
        for phase, part, names in _PHASES
        if part in file and (not names or name.rpartition(".")[2] in names)
    ]
    if phases[:1] == ["update"]:
        phases = [phase for phase in phases if phase != "update"] or phases
    return phases[0] if phases else "the rest"


def _named(file: str) -> tuple[str, str]:
    """Return the package of a file, which is empty for the user's own, and its short path."""
    _, *within = re.split("/(?:site|dist)-packages/", file)
    if within:
        return re.split("[/.]", within[-1])[0], within[-1]
    return "", os.path.relpath(file) if Path(file).is_absolute() else file
