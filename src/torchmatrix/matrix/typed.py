"""Chooses the kind of workload for a command, as the user would type it in a shell."""

import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from torchmatrix.model.command_words import split_interpreter_flags
from torchmatrix.model.errors import InputError

# A command that begins with one of these needs no `--` before it, which nox would have taken.
WELL_KNOWN = re.compile(r"python[\d.]*|torchrun|accelerate|pytest")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.S)
_PROJECT_RUNNERS = ("uv", "poetry", "pdm", "pixi", "pipenv", "hatch")
_SHELLS = ("sh", "bash", "zsh", "dash")
_OTHER_PYTHON = re.compile(
    r"bin/activate\b|\b(conda|mamba|micromamba) +(activate|run)\b|\bsource +activate\b"
    rf"|\b({'|'.join(_PROJECT_RUNNERS)}) +run\b|/bin/(python[\d.]*|torchrun)(?![\w.-])"
)


def split_variables(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the assignments in front of a command, and the command without its runner."""
    rest = list(words[1:] if words[0] == "env" else words)
    variables = []
    while rest and _ASSIGNMENT.fullmatch(rest[0]):
        variables.append(rest.pop(0))
    if rest[1:2] == ["run"] and rest[0] in _PROJECT_RUNNERS:
        runner, rest = " ".join(rest[:2]), rest[2:]
        if rest and rest[0].startswith("-"):
            raise InputError(
                f"each build takes the place of `{runner}`, so {rest[0]} would have no effect",
                f"give the command without `{runner}`, and choose parts with --extra or --group",
            )
    if not rest or rest[0].startswith("-"):
        raise InputError("the command after -- names no program", "write -- python train.py")
    if WELL_KNOWN.fullmatch(name := Path(rest[0]).name):
        rest[0] = name  # Drop the path, so that each build runs its own copy of the program.
    return variables, rest


def workload_for(words: Sequence[str], *, runs_tests: bool) -> str:
    """Return the command as --workload takes it. Without `runs_tests`, a test suite is timed."""
    program, *arguments = words
    if program in ("pytest", "py.test"):
        program, arguments = "python", ["-m", "pytest", *arguments]
    if re.fullmatch(r"python[\d.]*", program):
        script = split_interpreter_flags(arguments)[1]
        if script[:2] == ["-m", "pytest"] and runs_tests:
            return f"tests:{shlex.join(script[2:] or ['-q'])}"
        if script[:2] == ["-m", "pytest"] or script[:1] in ([], ["-c"], ["-"]):
            return f"command:{shlex.join(['python', *arguments])}"
        return f"loop:{shlex.join(arguments)}"
    if _is_python_program(program):
        return f"loop:{shlex.join(words)}"
    if program in _SHELLS or Path(program).is_file():
        require_the_builds_python(words)
    return f"command:{shlex.join(words)}"


def _is_python_program(program: str) -> bool:
    """A name that this host does not know can only be a console script of the builds."""
    if program.endswith((".py", ".ipynb")):
        return True
    path = shutil.which(program) or program
    if not Path(path).is_file():
        return True
    with Path(path).open("rb") as file:
        start = file.read(300)
    # Installers and pyenv begin a console script with a few lines of shell.
    return start.startswith(b"#!") and bool(
        re.match(rb"#![^\n]*python|#!/bin/sh\n'''exec'", start) or "/shims/" in path
    )


def require_the_builds_python(words: Sequence[str]) -> None:
    """A script that chooses its own Python would run the same torch in every build."""
    for word in words:
        is_file = len(word) < 256 and Path(word).is_file()
        if is_file and not (word == words[0] or word.endswith("sh")):
            continue
        text = Path(word).read_text(errors="replace") if is_file else word
        for number, line in enumerate(text.splitlines(), 1):
            if match := _OTHER_PYTHON.search(re.sub(r"(^|\s)#.*", "", line)):
                place = f"{word}:{number}" if is_file else "the command"
                raise InputError(
                    f'{place} chooses a Python of its own with "{match[0]}", so every build would '
                    "run the same torch",
                    "call plain `python` there, or give us the command that it starts",
                )
