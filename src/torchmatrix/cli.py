"""Finds the command, and turns errors and signals into exit codes."""

import ctypes
import importlib
import inspect
import os
import shutil
import signal
import sys
import textwrap
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from importlib import metadata
from typing import Any

from torchmatrix.arguments.parser import parse_request
from torchmatrix.model.errors import InputError, MachineError, TorchmatrixError, unknown
from torchmatrix.system import console, locks
from torchmatrix.system.secrets import scrubbed

# Each command is a function in torchmatrix.commands that takes one request, and its docstring is
# its help. An entry has the function's place and the arguments for the example in that help.
# Only the one that is called gets imported, so that a light command starts quickly.
COMMANDS = {
    "list": ("list:list_builds", "'cuda12-*'"),
    "render": ("render:render", "cpu-conda --out dockerfiles"),
    "build": ("build:build", "cpu-pip cpu-conda"),
    "bench": ("bench:bench", "cpu-pip cpu-conda --budget 5m -- python train.py --epochs 1"),
    "upgrade": ("upgrade:upgrade", "--to 2.13.0 -- python train.py"),
    "run": ("run:run", "cpu-conda -- python train.py"),
    "report": ("report:report", "results/example"),
    "explain": ("explain:explain", "cpu-pip cpu-conda --workload my_model.py"),
    "tune": ("tune:tune", "cpu-conda --workload my_model.py"),
    "export": ("export:export", "cpu-conda --out deploy"),
    "gate": ("gate:gate", "--threshold 5%"),
    "history": ("history:history", "cpu-conda --case 'alexnet*'"),
    "bisect": ("bisect:bisect", "--good 2.1.2 --bad 2.6.0 --workload my_model.py"),
    "plan": ("fleet.plan:plan", "--shards 4"),
    "merge": ("fleet.merge:merge", "shards --out results/merged"),
    "publish": ("fleet.publish:publish", "--pull-request 12"),
    "init": ("init:init", ""),
    "schema": ("schema:schema", ""),
    "doctor": ("doctor:doctor", "--engine docker"),
    "clean": ("clean:clean", "--yes"),
}
INTERRUPTED = 130
_PR_SET_PDEATHSIG = 1


def main(argv: Sequence[str] | None = None) -> int:
    if os.name != "posix":
        print("error: torchmatrix needs Linux or macOS; on Windows, use WSL 2", file=sys.stderr)
        return MachineError.exit_code
    words = sys.argv[1:] if argv is None else list(argv)
    if words[:1] in (["-h"], ["--help"]):
        return exit_code_of(_print_help)
    if words == ["--version"]:
        print(f"torchmatrix {metadata.version('torchmatrix')}")
        return 0
    return exit_code_of(lambda: parse_command(words)(), is_clean=words[:1] == ["clean"])


def parse_command(words: Sequence[str]) -> "partial[int]":
    """Return the command with its request, ready to be called."""
    if not words:
        raise InputError("a command is needed", "see `torchmatrix --help`")
    name = words[0]
    if name not in COMMANDS:
        raise InputError(unknown("command", name, COMMANDS), "see `torchmatrix --help`")
    command = load_command(name)
    prog, example = f"torchmatrix {name}", COMMANDS[name][1]
    request: object = parse_request(
        request_type(command), words[1:], prog, command.__doc__ or "", example
    )
    return partial(command, request)


def load_command(name: str) -> Callable[[Any], int]:
    module, _, function = COMMANDS[name][0].partition(":")
    command: Callable[[Any], int] = getattr(
        importlib.import_module(f"torchmatrix.commands.{module}"), function
    )
    return command


def request_type(command: Callable[[Any], int]) -> type:
    kind: type = inspect.signature(command).parameters["request"].annotation
    return kind


def exit_code_of(command: Callable[[], int], *, is_clean: bool = False) -> int:
    console.outlast_readers()
    _stop_in_good_order()
    try:
        with nullcontext() if is_clean else locks.using():
            return command()
    except TorchmatrixError as error:
        print(f"error: {scrubbed(str(error))}", file=sys.stderr)
        return error.exit_code
    except OSError as error:
        print(
            f"error: {scrubbed(str(error))}; check the disk's room and permissions", file=sys.stderr
        )
        return MachineError.exit_code
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED


def _print_help() -> int:
    print("usage: torchmatrix COMMAND [--help] ..., or torchmatrix --version\n")
    print("Which PyTorch build is fastest for your model, and how sure is that?\n")
    for name in COMMANDS:
        line = f"  {name:9}{load_command(name).__doc__}"
        print(textwrap.fill(line, shutil.get_terminal_size().columns, subsequent_indent=" " * 11))
    return 0


def _stop_in_good_order() -> None:
    """Treat SIGTERM, and the death of the nox or Ray task that started us, as Ctrl-C."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    if os.environ.get("TORCHMATRIX_PARENT") == str(os.getppid()) and sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
