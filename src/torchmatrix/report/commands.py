"""The command lines that an answer offers, made from the flags that its run has stored."""

import re
import shlex
from collections.abc import Sequence

from torchmatrix.model.run import Run, Upgrade

# This matches a command line in which no word needs quotes.
_PLAIN_WORDS = re.compile(r"\w[\w./-]*( [\w./=:,@%+-]+)*")


def command_of(run: Run, **changes: str) -> str:
    """Return the command line that measures the same again."""
    arguments = {**run.arguments, **changes}
    words = ["bench", *(arguments.pop("selectors", None) or ())]
    if asked := run.upgrade:
        arguments.pop("torch", None)
        words = ["upgrade", *filter(None, [asked.build]), *upgrade_words(asked)]
    for flag, value in arguments.items():
        values = value if isinstance(value, list) else [value or "none"]
        words += [f"--{flag}={item}" for item in values]
    return _shown_command(words)


def upgrade_words(asked: Upgrade) -> list[str]:
    if asked.base:
        return [f"--base={asked.base}", *(["--lock-only"] if asked.lock_only else [])]
    start = [f"--from={version}" for version in asked.start]
    return start + [f"--to={version}" for version in asked.to or [asked.new_torch]]


def explain_command(run: Run, baseline: str, build: str, case: str, *flags: str) -> str:
    return _command_on("explain", [baseline, build], [*flags, *_request_words(run, case)])


def export_command(run: Run, build: str, case: str, folder: str | None) -> str:
    return _command_on("export", [build], [*_request_words(run, case), *run_flag(folder)])


def bisect_command(run: Run, build: str, case: str, *flags: str) -> str:
    words = [word for word in _request_words(run, case) if not word.startswith("--torch=")]
    return _command_on("bisect", [build] if build else [], [*flags, *words])


def run_flag(folder: str | None) -> list[str]:
    return [f"--run={folder}"] if folder else []


def _command_on(command: str, builds: Sequence[str], flags: Sequence[str]) -> str:
    # Without "--", a build's name that starts with a dash would be taken for a flag.
    if any(name.startswith("-") for name in builds):
        return _shown_command([command, *flags, "--", *builds])
    return _shown_command([command, *builds, *flags])


def _shown_command(words: Sequence[str]) -> str:
    """Return a command line of ours, with the user's command at its end as they would type it."""
    workloads = [word for word in words if word.startswith("--workload=")]
    is_possible = len(workloads) == 1 and "--" not in words
    if is_possible and (typed := _as_typed(workloads[0].removeprefix("--workload="), words[0])):
        words = [*(word for word in words if word not in workloads), "--", *typed]
    return shlex.join(["torchmatrix", *words])


def _as_typed(workload: str, command: str) -> list[str]:
    """Return the words that give this workload after `--`, or none if that is not certain."""
    kind, _, text = workload.partition(":")
    words = text.split() if _PLAIN_WORDS.fullmatch(text) else []
    if words and kind == "loop" and words[0].endswith(".py"):
        return ["python", *words]
    if words and kind == "tests" and command in ("upgrade", "bisect"):
        return ["pytest", *words]
    return []


def _request_words(run: Run, case: str) -> list[str]:
    """Return the flags that select one case of a run again."""
    words = []
    if len(run.cases) > 1 or run.shards or "case" in run.arguments:
        words.append(f"--case={case}")
    flags = "matrix", "engine", "torch", "workload", "sweep", "step", "steps", "extra", "group"
    for flag in (*flags, "requests", "ready", "requirements", "mount", "network", "env", "accept"):
        stored = run.arguments.get(flag) or []
        words += [
            f"--{flag}={value}" for value in ([stored] if isinstance(stored, str) else stored)
        ]
    return words
