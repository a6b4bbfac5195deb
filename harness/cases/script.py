"""A case that is an unchanged script. Its own steps are the boundaries at which builds take turns.

Its first step is everything from its first line to its first boundary.
"""

from __future__ import annotations

import builtins
import re
import runpy
import shlex
import sys
from collections import deque
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

from .. import BUNDLE
from ..hooks import boundaries, launching, pools
from ..hooks.launching import Rank
from ..hooks.seeding import seed
from ..isolation import downloads
from ..process import stopwatch
from ..process.link import Link
from ..protocol import GENERATE, IN_THREADS, OPTIMIZER, Failure, Open, skipped
from ..results.script_results import ScriptResults
from . import settings
from .case import Case, Roots, Steps
from .loading import enter
from .scouting import Scout

# The options that reach into the model or around the step, with the values that change nothing.
_NOT_FOR_SCRIPTS = {
    "dtype": "float32",
    "channels_last": False,
    "mode": "eager",
    "autocast": "off",
    "grad": "on",
}
_TRAINING = re.compile(rb"optim|\.backward\(|\.fit\(|\.train\(")


class LoopCase(Case):
    def __init__(self, request: Open, link: Link, rank: Rank | None = None) -> None:
        super().__init__(request)
        self._link, self._rank = link, rank

    def open(self) -> Steps[None]:
        request = self.request
        for name, neutral in _NOT_FOR_SCRIPTS.items():
            if request.options.get(name, neutral) != neutral:
                raise skipped(f"a script sets {name} itself, so give it its own flag for that")
        script = request.params.get("notebook")
        self._notebook = Path(request.snapshot or "", script).absolute() if script else None
        enter(request)
        self._folder = str(BUNDLE / "workloads")
        self._steps = 0
        self._scout: Scout | None = None
        self._results: ScriptResults | None = None
        self._take_roots: Callable[[Roots], None] = lambda roots: self.roots.extend(roots)
        self._calls: list[tuple[str, int]] = []  # Each may be a step. It has its end by the clock.
        # A step is known only once a few have run. The next turns report those, in nanoseconds.
        self._unreported: deque[int] = deque()
        self._ending: Failure | None = None  # This is set if the script ended during the search.
        self._use_step(request.found_step)
        yield from ()

    def offer_roots(self, take: Callable[[Roots], None]) -> None:
        self._take_roots = take

    def steps_done(self) -> int:
        return self._steps

    def autocasts(self) -> set[str]:
        return self._results.autocasts if self._results else set()

    def one_step(self) -> Steps[Any]:
        yield self._program
        self._steps += 1
        if self._steps == 1:  # again, in case the script has settings of its own
            settings.apply(self.request.options)
        return self._results.taken() if self._results else None

    def timed(self, steps: int, synchronise_each: bool) -> Steps[list[int]]:
        if not self._step:
            yield from self._find_step()
        elif not (self._unreported or self._ending):
            return (yield from self._run_on(steps, synchronise_each))
        marks = [0]
        while self._unreported and len(marks) <= steps:
            marks.append(marks[-1] + self._unreported.popleft())
        earlier, lacking = marks[-1], steps + 1 - len(marks)
        if not lacking:
            return [*marks, earlier]
        try:
            if self._ending:
                raise self._ending
            start, *later = yield from self._run_on(lacking, synchronise_each)
        except Failure as failure:
            failure.nanoseconds += earlier
            raise
        return [*marks, *(earlier + mark - start for mark in later)]

    def _run_on(self, steps: int, synchronise_each: bool) -> Steps[list[int]]:
        """Time the next steps, with as little as can be between them."""
        program, clock = self._program, self.clock
        marks = [clock()]
        try:
            if synchronise_each or not self._steps:
                return (yield from super().timed(steps, synchronise_each))
            for _ in range(steps):
                yield program
                self._steps += 1
                marks.append(clock())
        except Failure as ending:
            if ending.ended_after is not None:
                self.device.synchronise()
                ending.nanoseconds = clock() - marks[0]
            raise
        self.device.synchronise()
        return [*marks, clock()]

    def _find_step(self) -> Steps[None]:
        """Run the script until its step is plain, and note how long its steps took meanwhile."""
        started, step, has_ended = self.clock(), None, False
        while not (step or has_ended):
            try:
                yield self._program
            except Failure as failure:
                if failure.ended_after is None:
                    raise
                has_ended = True
            assert self._scout
            step = self._scout.found(has_ended=has_ended)
        assert self._scout
        if not step:  # It counts as an end, since another process of the launch may have steps.
            raise Failure("error", self._scout.why_none(), ended_after=0)
        self.device.synchronise()
        self._use_step(step)
        self._scout.keep_to(step)
        self.modules_called = self._scout.modules_called()
        ends = [end for call, end in self._calls if call == self._step]
        self._steps = len(ends)
        self._unreported.extend(end - start for start, end in zip([started, *ends], ends))
        if has_ended:
            self._ending = replace(self._end(), nanoseconds=self.clock() - ends[-1])
        if self.follower:
            self.follower.settle_on(self._step or "", in_threads=self.has_threads)
        if not self.has_threads:
            pools.stop_numbering()
        settings.apply(self.request.options)  # Again, in case the script has settings of its own.

    def _use_step(self, step: str | None) -> None:
        self.work["step"] = step
        self._step = step and step.partition(IN_THREADS)[0]
        self.has_threads = step != self._step

    def _end(self) -> Failure:
        reason = f"the script ended after {self._steps} of its steps"
        if self._steps < 2:
            reason = (
                "the script ends before its second step; make it run for longer, "
                'name another "step", or time it whole with script:'
            )
        return Failure("error", reason, ended_after=self._steps)

    def _program(self, resume: Callable[[], object]) -> None:
        self._resume = resume
        is_compared = self.follower or self.request.checking
        if is_compared and (self.has_threads or not self._step):
            pools.number_tasks(in_order=self.request.checking)
        if self._step:
            self._watch(self._step)
        else:
            file = None if self._rank else self.request.file  # A rank may start in another folder.
            may_train = not file or bool(_TRAINING.search(Path(file).read_bytes()))
            named = self.request.params.get("step")
            self._scout = Scout(named, self._folder, may_train, self._on_scouted_call)
        rank, params = self._rank, self.request.params
        launcher = [] if rank else shlex.split(params.get("launcher", ""))
        launching.Launches(self._link, bool(launcher), lambda: self._steps > 0)
        seed(rank.number if rank else 0)
        try:
            words = rank.words if rank else [*launcher, *shlex.split(params["command"])]
            _run_as_main(words, self._notebook)
        except SystemExit as ending:
            if launching.errors:
                raise launching.errors[0] from None
            if ending.code and isinstance(ending.__context__, Exception):  # as Hydra ends on one
                raise ending.__context__ from None
            if isinstance(ending.code, int) and ending.code:  # it has printed why
                raise Failure("crashed", f"exited with status {ending.code}") from None
            if ending.code:
                raise
        raise self._end()

    def _on_scouted_call(self, call: str, result: Any, started: int) -> None:
        if not self._step:
            self._calls.append((call, self.clock()))
            if self.follower:
                self.follower.end_possible_step(call, None if call == GENERATE else result)
            downloads.mark_first_step()
            self._resume()
        elif call == self._step:
            self._end_step(result, started)

    def _end_step(self, result: Any = None, started: int = 0) -> None:
        ended = stopwatch.now() if self.has_threads else 0
        with pools.lock:
            if self.has_threads:
                self.latencies.append(ended - started)
            if self._results:
                self._results.add(str(self._step).split()[-1], result)
            if self.follower:
                self.follower.end_step(None if self._step == GENERATE else result)
            self._resume()

    def _watch(self, step: str) -> None:
        kind, _, name = step.partition(" ")
        if self.has_threads:
            boundaries.let_threads_step()
        leader = boundaries.Leader()

        def on_call(module: Any) -> None:
            if kind == "module" and type(module).__name__ == name and leader.is_(module):
                self._resume()

        def on_optimizer(optimizer: Any) -> None:
            if self._results:
                self._results.add_optimizer(optimizer)
            else:
                self.roots = [("parameters", optimizer.param_groups)]
            if self.follower:
                self.follower.adopt(self.roots)

        if self.request.checking:
            self._results = ScriptResults(self._take_roots, step, on_call)
        elif kind == "module":
            boundaries.watch_model(name, self._end_step, leader)
        if kind == OPTIMIZER:
            boundaries.watch_optimizers(on_optimizer, self._end_step)
        elif self.request.checking:
            boundaries.watch_optimizers(on_optimizer, lambda: None)
        if kind == GENERATE:
            boundaries.watch_generate(self._end_step)
        if kind == "function":
            boundaries.watch_function(name, self._folder, self._end_step)


def _run_as_main(words: list[str], notebook: Path | None) -> None:
    """As `python` does with these arguments. The host has made a script of a notebook."""
    if words[0] == "-c":
        sys.argv = ["-c", *words[2:]]
        exec(words[1], {})
        return
    if words[0] == "-m":
        sys.argv = words[1:]
        sys.path.insert(0, str(Path.cwd()))
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        return
    path = Path(words[0]).resolve()
    sys.argv = words
    sys.path.insert(0, str(path.parent))
    if notebook and path.suffix == ".ipynb":
        path, vars(builtins)["display"] = notebook, print
    loader = SourceFileLoader("__main__", str(path))
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__, main.__loader__ = str(path), loader
    loader.exec_module(main)
