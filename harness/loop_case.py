"""A case that is an unchanged script. Its own steps are the boundaries at which builds take turns.

Its first step is everything from its first line to its first boundary.
"""

from __future__ import annotations

import builtins
import re
import runpy
import shlex
import sys
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

from . import boundaries, launching, pools, settings, stopwatch
from .case import Case, Roots, Steps
from .launching import Rank
from .link import Link
from .loading import enter
from .protocol import GENERATE, IN_THREADS, OPTIMIZER, Failure, Open, skipped
from .scouting import Scout
from .script_results import ScriptResults
from .seeding import seed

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
        self._folder = str(Path(__file__).parents[1] / "workloads")
        self._steps = 0
        self._scout: Scout | None = None
        self._results: ScriptResults | None = None
        self._take_roots: Callable[[Roots], None] = lambda roots: self.roots.extend(roots)
        self._step: str | None = request.found_step
        self.work["step"] = self._step or (yield from self._find_step())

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
        """With as little as can be between the steps."""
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

    def _find_step(self) -> Steps[str]:
        has_ended = False
        while not has_ended:
            try:
                yield self._program
            except Failure as failure:
                if failure.ended_after is None:
                    raise
                has_ended = True
            assert self._scout
            if step := self._scout.found(has_ended=has_ended):
                return step
        assert self._scout
        # The script that has started a rank may have the steps itself.
        raise replace(self._scout.nothing_found(), ended_after=0 if self._rank else None)

    def _program(self, resume: Callable[[], object]) -> None:
        if self._step:
            self._watch(self._step, resume)
        else:
            file = None if self._rank else self.request.file  # a rank may start in another folder
            may_train = not file or bool(_TRAINING.search(Path(file).read_bytes()))
            self._scout = Scout(self.request.params.get("step"), self._folder, may_train, resume)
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
        reason = f"the script ended after {self._steps} of its steps"
        raise Failure("error", reason, ended_after=self._steps)

    def _watch(self, step: str, resume: Callable[[], object]) -> None:
        has_threads, step = step.endswith(IN_THREADS), step.partition(IN_THREADS)[0]
        kind, _, name = step.partition(" ")
        if has_threads:
            self.has_threads = True
            boundaries.let_threads_step()
            if self.follower or self.request.checking:
                pools.number_tasks(in_order=self.request.checking)
        leader = boundaries.Leader()

        def end_step(result: Any = None, started: int = 0) -> None:
            ended = stopwatch.now() if has_threads else 0
            with pools.lock:
                if has_threads:
                    self.latencies.append(ended - started)
                if self._results:
                    self._results.add(name or kind, result)
                if self.follower:
                    self.follower.end_step(None if kind == GENERATE else result)
                resume()

        def on_call(module: Any) -> None:
            if kind == "module" and type(module).__name__ == name and leader.is_(module):
                resume()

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
            boundaries.watch_model(name, end_step)
        if kind == OPTIMIZER:
            boundaries.watch_optimizers(on_optimizer, end_step)
        elif self.request.checking:
            boundaries.watch_optimizers(on_optimizer, lambda: None)
        if kind == GENERATE:
            boundaries.watch_generate(end_step)
        if kind == "function":
            boundaries.watch_function(name, self._folder, end_step)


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
