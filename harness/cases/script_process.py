"""The process of a user's script. The script runs first, and the harness joins it later.

It joins when the script has imported torch, so whatever the script sets before that takes effect.
Only then is the request that opened the case answered. Nothing here may import torch.
"""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Callable, NoReturn

from .. import BUNDLE
from ..hooks import functions, generation, launching, observing, seeding
from ..hooks.launching import Rank
from ..hooks.torch_import import TorchImport
from ..process import replicas
from ..process.failures import failure_of
from ..process.link import Link
from ..protocol import IN_THREADS, Failure, Open
from ..results.printing import LineLabels
from . import interpreter
from .compiling import Cache
from .loading import enter

_TRAINING = re.compile(rb"optim|\.backward\(|\.fit\(|\.train\(")


class ScriptProcess:
    def __init__(self, link: Link, request: Open, rank: Rank | None = None) -> None:
        self.request, self.rank = request, rank
        self.cache = Cache(request)
        self.torch_import = TorchImport()
        self.steps = 0
        self._link = link
        self._is_joining = False
        self._report: Callable[[BaseException], NoReturn] | None = None  # Joining sets this.

    def run(self) -> NoReturn:
        script = self.request.params.get("notebook")
        notebook = Path(self.request.snapshot or "", script).absolute() if script else None
        arguments = self.rank.words if self.rank else interpreter.arguments_of(self.request)
        try:
            self._prepare()
            if "console_script" in self.request.params and not self.rank:
                arguments[0] = interpreter.console_script(arguments[0])
            try:
                interpreter.run_as_main(arguments, notebook)
            except SystemExit as ending:
                _raise_unless_successful(ending)
            self._join()  # Some of the harness's imports would fail after the next line.
            interpreter.finish()
        except BaseException as error:
            if self._report:
                self._report(error)
            self._link.refuse(failure_of(error))
        self._end()

    def ending(self) -> Failure:
        """Return the reply which says that the script has come to its end."""
        reason = f"the script ended after {self.steps} of its steps"
        if self.steps < 2:
            reason = (
                "the script ends before its second step; make it run for longer, "
                'name another "step", or time it whole with script:'
            )
        return Failure("error", reason, ended_after=self.steps)

    def _prepare(self) -> None:
        """Put in place what must be there from the script's first line."""
        request = self.request
        copies = int(request.options.get("replicas", 1))
        if copies > 1 and not (request.checking or self.rank):
            replicas.multiply(self._link, copies)
        enter(request)
        file = None if self.rank else request.file  # A rank may start in another folder.
        self.may_train = not file or bool(_TRAINING.search(Path(file).read_bytes()))
        observing.begin(request)
        LineLabels.name = f"rank {self.rank.number}" if self.rank else ""
        if name := self._function_to_watch():
            functions.watch(name, str(BUNDLE / "workloads"), before_call=self._join)
        generation.watch()
        is_launcher = not self.rank and "launcher" in request.params
        self.launches = launching.RankLauncher(
            self._link, is_launcher, has_stepped=lambda: self.steps > 0, before_start=self._join
        )
        seeding.seed_python(self.rank.number if self.rank else 0)
        interpreter.name_prompts()
        interpreter.catch_direct_exit(self._end)
        self.torch_import.watch(self._join)

    def _function_to_watch(self) -> str | None:
        if not self.request.found_step:
            return self.request.params.get("step")
        kind, _, name = self.request.found_step.partition(IN_THREADS)[0].partition(" ")
        return name if kind == "function" else None

    def _join(self) -> None:
        """Open the case, and return once the script is to take its first step."""
        if self._is_joining:
            return
        self._is_joining = True
        from ..process.answers import answer_requests

        self._report = answer_requests(self._link, self.request, script=self)
        self.torch_import.accept_our_changes()

    def _end(self) -> NoReturn:
        self._join()
        assert self._report
        self._report(self.ending())


def _raise_unless_successful(ending: SystemExit) -> None:
    """Raise what best explains why the script has exited."""
    if launching.errors:
        raise launching.errors[0] from None
    if not ending.code:
        return
    if isinstance(ending.__context__, Exception):  # Hydra exits like this after any error.
        raise ending.__context__ from None
    if isinstance(ending.code, int):  # The script has printed why.
        sys.stdout.flush()
        raise Failure("crashed", f"exited with status {ending.code}") from None
    raise ending
