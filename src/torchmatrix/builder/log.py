"""A build's log: kept without credentials, followed for progress, and searched for its error."""

import re
import textwrap
from collections import deque
from pathlib import Path

from torchmatrix.model.errors import MachineError, TorchmatrixError
from torchmatrix.model.names import slug
from torchmatrix.model.settings import Settings
from torchmatrix.system import console
from torchmatrix.system.console import StatusLines
from torchmatrix.system.paths import cache
from torchmatrix.system.secrets import scrubbed

_NINJA = re.compile(r"\[(\d+)/(\d+)\] ")
_COMPILER_ERROR = re.compile(
    r"^\S[^ ]*[:(]\d+[:)\d]*: (fatal )?error\b|^CMake Error|undefined (reference|symbol)"
    r"|Killed signal terminated|^nvcc fatal|^error: CMake "
)
_BUILDER_NOISE = re.compile(r" ?---> |Removing intermediate|Successfully (built|tagged)")
_EXCERPT_LINES = 15


class BuildLog:
    def __init__(self, name: str, settings: Settings, status: StatusLines | None = None) -> None:
        self.path: Path = cache("logs", f"{slug(name)}.log")
        self._name, self._settings = name, settings
        self._status = status or StatusLines()
        self._partial = ""
        self._is_new = True
        self._tail: deque[str] = deque(maxlen=_EXCERPT_LINES)
        self._first_error: list[str] = []
        self._count = ""

    @property
    def has_output(self) -> bool:
        """Return whether an installer has run for this build."""
        return not self._is_new

    def say(self, message: str) -> None:
        """Print and log our own message, which is neither a tool's progress nor its error."""
        self._append(f"{message}\n")
        console.say(message)

    def write(self, text: str) -> None:
        for line in self._append(text):
            if line.strip() and not _BUILDER_NOISE.match(line):
                self._follow(line[:300])

    def _append(self, text: str) -> list[str]:
        """Append the complete lines to the log file, and return them as they were stored."""
        # Store only whole lines, or a credential split across two writes would escape redaction.
        *lines, self._partial = (self._partial + text).split("\n")
        if not lines:
            return []
        lines = [self._clean(line.rstrip().rpartition("\r")[2]) for line in lines]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("w" if self._is_new else "a", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
        self._is_new = False
        return lines

    def report_failure(self, error: TorchmatrixError | OSError) -> TorchmatrixError:
        """Print the error with an excerpt of the log, and return the two as one error."""
        excerpt = self.excerpt()
        message = self._clean(f"{error}\n{excerpt}".strip())
        first_line, _, rest = message.partition("\n")
        lines = [f"{self._name}: FAILED: {first_line}"]
        if rest:
            lines.append(textwrap.indent(rest, "    "))
        if excerpt:
            lines.append(f"    Full log: {self.path}")
        console.say("\n".join(lines))
        return (
            type(error)(message) if isinstance(error, TorchmatrixError) else MachineError(message)
        )

    def end(self) -> None:
        self._status.show(self._name, None)

    def _clean(self, text: str) -> str:
        return scrubbed(self._settings.redact(text))

    def excerpt(self) -> str:
        """Return the first compiler error if there was one, or else the end of the log.

        The first error is preferred because a parallel build goes on long after it.
        """
        self.write("\n" if self._partial else "")
        return "\n".join(self._first_error or self._tail)

    def forget(self) -> None:
        """Clear the excerpt: all went well so far, so none of it can explain a later failure."""
        self._tail.clear()
        self._first_error.clear()

    def _follow(self, line: str) -> None:
        self._tail.append(line)
        count = _NINJA.match(line)
        is_in_error = self._first_error or _COMPILER_ERROR.search(line)
        if is_in_error and not count and len(self._first_error) < _EXCERPT_LINES:
            self._first_error.append(line)
        if count:
            done, total = int(count[1]), int(count[2])
            self._count = f"compiling, {done} of {total} ({100 * done // max(total, 1)}%)"
        elif line.startswith("Step "):
            self._count = ""
        self._status.show(self._name, self._count or line.strip()[:100])
