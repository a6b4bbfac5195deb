"""What the user sees while we work, on stderr. Results go to stdout."""

import io
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer
    from rich.progress import Progress, TaskID

_QUIET_SECONDS = 20  # Where lines cannot be redrawn, a build prints at most one in this time.


class _Unread(io.FileIO):
    def write(self, data: "ReadableBuffer") -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return memoryview(data).nbytes


def outlast_readers() -> None:
    """Ignore broken pipes on stdout and stderr.

    After `| head` or `| true` the command then still runs to its end, and keeps its exit code.
    """
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and stream is getattr(sys, f"__{name}__"):
            stream.flush()
            file = io.BufferedWriter(_Unread(stream.fileno(), "w", closefd=False))
            # Escape what cannot be encoded, since an ASCII locale has no ×.
            text = io.TextIOWrapper(file, stream.encoding, "backslashreplace", line_buffering=True)
            setattr(sys, name, text)


def say(message: str) -> None:
    # Use a single write, so that the lines of two threads do not mix.
    sys.stderr.write(f"{message}\n")
    sys.stderr.flush()


def clock(seconds: float) -> str:
    minutes, rest = divmod(max(0, round(seconds)), 60)
    return f"{minutes}:{rest:02}"


class StatusLines:
    """These lines show what each build is doing.

    They are redrawn in place on a terminal, and elsewhere printed now and then.
    """

    def __init__(self, live: "Progress | None" = None) -> None:
        self._live = live
        self._lock = threading.Lock()
        self._tasks: dict[str, TaskID] = {}
        self._last_shown: dict[str, float] = {}

    def show(self, name: str, text: str | None) -> None:
        """Show what a build is doing. A `text` of None means that the build has ended."""
        if self._live is None:
            now = time.monotonic()
            if text and now - self._last_shown.get(name, -math.inf) > _QUIET_SECONDS:
                self._last_shown[name] = now
                say(f"{name}: {text}")
            return
        with self._lock:
            if name not in self._tasks:
                self._tasks[name] = self._live.add_task("", total=None)
            line = f"{name}: {text}"[: self._live.console.width - 12]
            self._live.update(self._tasks[name], description=line, visible=text is not None)


@contextmanager
def live_status() -> Iterator[StatusLines]:
    """Yield status lines for the block. They are never used while timing.

    What `say` prints meanwhile appears above the lines.
    """
    if not sys.stderr.isatty():
        yield StatusLines()
        return
    from rich import console, progress

    columns = progress.TimeElapsedColumn(), progress.TextColumn("{task.description}", markup=False)
    screen = console.Console(stderr=True, soft_wrap=True, highlight=False)
    with progress.Progress(*columns, console=screen, transient=True, refresh_per_second=2) as live:
        yield StatusLines(live)


@contextmanager
def live_table() -> Iterator[Callable[[str, str, Callable[[], str]], None]]:
    """Yield a function that shows progress, given a heading, a line and a maker of a table.

    A terminal gets the table in place of the line. The function draws only when it is called, so no
    thread runs while builds are timed.
    """
    if not sys.stderr.isatty():
        last_said = time.monotonic()

        def say_now_and_then(heading: str, line: str, _table: Callable[[], str]) -> None:
            nonlocal last_said
            if time.monotonic() - last_said > _QUIET_SECONDS:
                last_said = time.monotonic()
                say(f"{heading} {line}".rstrip())

        yield say_now_and_then
        return
    from rich import console, live, text

    screen = console.Console(stderr=True, highlight=False)
    with live.Live(console=screen, transient=True, auto_refresh=False) as shown:
        yield lambda heading, _, table: shown.update(
            text.Text(f"{heading}\n{table()}", no_wrap=True, overflow="ellipsis"), refresh=True
        )
