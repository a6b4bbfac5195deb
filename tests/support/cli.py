"""Runs the command line as a user does, and reads what it leaves."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from importlib.metadata import entry_points
from pathlib import Path
from textwrap import dedent

COMMAND = [sys.executable, "-m", "torchmatrix"]
ROOT = Path(__file__).parents[2]


def torchmatrix(*args, status=0, env=None):
    """What it printed, on either stream."""
    done = subprocess.run(
        [*COMMAND, *map(str, args)],
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == status, done.stdout
    assert "src/torchmatrix" not in done.stdout, f"our own traceback:\n{done.stdout}"
    return done.stdout


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(dedent(text))


class Result:
    def __init__(self, folder, printed=""):
        self.printed = printed
        self.run = json.loads(Path(folder, "run.json").read_text())
        self.comparison = json.loads(Path(folder, "comparison.json").read_text())
        self.markdown = Path(folder, "report.md").read_text()
        self.builds = {build["name"]: build for build in self.run["builds"]}

    def _only(self, key, build, part):
        [found] = [c for c in self.comparison[key] if c["build"] == build and part in c["case"]]
        return found

    def cell(self, build, part=""):
        return self._only("cells", build, part)

    def compared(self, build, part=""):
        return self._only("comparisons", build, part)


def bench(*args, status=0, budget=1, out="run"):
    """By default a single round, which is enough for everything but a verdict."""
    printed = torchmatrix("bench", *args, "--budget", budget, "--out", out, status=status)
    return Result(out, printed)


def decided(result, build, part="", *, out="run"):
    """Resumes while a verdict is unsure, as its report advises: a noisy machine needs longer."""
    for _ in range(3):
        if result.compared(build, part)["verdict"] == "unsure":
            result = Result(out, torchmatrix("bench", "--resume", out, "--budget", 200))
    return result


def called(capsys, *args, status=0, stderr=False):
    """In this process, which saves the imports. Gives what it printed, as one line."""
    [command] = entry_points(group="console_scripts", name="torchmatrix")
    environment = dict(os.environ)
    try:
        found = command.load()(list(map(str, args)))
    finally:  # it sets the proxy and the CA bundle for its clients
        os.environ.clear()
        os.environ.update(environment)
    printed = capsys.readouterr()
    assert found == status, printed.out + printed.err
    return " ".join((printed.err + printed.out if stderr else printed.out).split())


def conclusion(printed):
    return " ".join(printed.rstrip().rpartition("\n\n")[2].split())


def offered(printed, part, *flags):
    """The arguments of the only command that it offers with `part` in it, with more flags."""
    [command] = [line for line in printed.splitlines() if "torchmatrix " in line and part in line]
    return with_flags(shlex.split(command)[1:], flags)


def offered_last(printed, name, *flags):
    """The arguments of the last such command, also where the lines have been joined."""
    _, command, rest = printed.rpartition(f"torchmatrix {name} ")
    assert command, printed
    words = shlex.split(re.split(r"\s(?:To find|To look|If th)", rest)[0])
    return with_flags([name, *words], flags)


def with_flags(words, flags):
    """Add flags at the end of our own words, which may be followed by the user's command."""
    end = words.index("--") if "--" in words else len(words)
    return [*words[:end], *flags, *words[end:]]


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def marked_processes(mark):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [path] * (mark.encode() in path.read_bytes())
        except OSError:
            continue
    return found
