"""A case that is an unchanged script. Its own steps are the boundaries at which builds take turns.

Its first step is everything from its import of torch to its first boundary.
"""

from __future__ import annotations

import threading
from collections import deque
from dataclasses import replace
from typing import Any, Callable

from ..hooks import boundaries, functions, pools, seeding, threads
from ..isolation import downloads
from ..process import stopwatch
from ..protocol import GENERATE, IN_THREADS, OPTIMIZER, Failure, skipped
from ..results.script_results import ScriptResults
from . import settings
from .case import Case, Roots, Steps
from .script_process import ScriptProcess
from .step_search import StepSearch

# These options reach into the model or around the step. Each has the value that changes nothing.
_NOT_FOR_SCRIPTS = {
    "dtype": "float32",
    "channels_last": False,
    "mode": "eager",
    "autocast": "off",
    "grad": "on",
}


class ScriptCase(Case):
    def __init__(self, process: ScriptProcess) -> None:
        super().__init__(process.request, process.cache)
        self._process = process

    def require_device(self) -> None:
        """Skip the check, since asking would start CUDA before the script has chosen its card.

        A later turn shows whether the device is there.
        """

    def open(self) -> Steps[None]:
        request = self.request
        for name, neutral in _NOT_FOR_SCRIPTS.items():
            if request.options.get(name, neutral) != neutral:
                raise skipped(f"a script sets {name} itself, so give it its own flag for that")
        self._search: StepSearch | None = None
        self._results: ScriptResults | None = None
        self._take_roots: Callable[[Roots], None] = lambda roots: self.roots.extend(roots)
        # These calls may be steps. Each has the clock's reading at its end.
        self._calls: list[tuple[str, int]] = []
        # A step is known only once a few have run. The next turns report those, in nanoseconds.
        self._unreported: deque[int] = deque()
        self._ending: Failure | None = None  # This is set if the script ended during the search.
        self._use_step(request.found_step)
        yield from ()

    def offer_roots(self, take_roots: Callable[[Roots], None]) -> None:
        self._take_roots = take_roots

    def steps_done(self) -> int:
        return self._process.steps

    def steps_ahead(self) -> int:
        return len(self._unreported)

    def shareable_modules(self) -> list[str]:
        return self._process.torch_import.shareable

    def import_seconds(self) -> float:
        return self._process.torch_import.compiler_seconds

    def own_memory(self) -> int | None:
        held = super().own_memory()
        return held and max(held - self._process.torch_import.compiler_bytes, 0)

    def autocasts(self) -> set[str]:
        return self._results.autocasts if self._results else set()

    def one_step(self) -> Steps[Any]:
        yield self._program
        self._process.steps += 1
        # The settings are applied again, in case the script has set its own.
        if self._process.steps == 1:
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
            if synchronise_each or not self._process.steps:
                return (yield from super().timed(steps, synchronise_each))
            for _ in range(steps):
                yield program
                self._process.steps += 1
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
            assert self._search
            step = self._search.found(has_ended=has_ended)
        assert self._search
        if not step:  # It counts as an end, since another process of the launch may have steps.
            raise Failure("error", self._search.why_none(), ended_after=0)
        self.device.synchronise()
        self._use_step(step)
        self._search.keep_to(step)
        self.modules_called = self._search.modules_called()
        ends = [end for call, end in self._calls if call == self._step]
        self._process.steps = len(ends)
        self._unreported.extend(end - start for start, end in zip([started, *ends], ends))
        if has_ended:
            self._ending = replace(self._process.ending(), nanoseconds=self.clock() - ends[-1])
        if self.follower:
            self.follower.settle_on(self._step or "", in_threads=self.has_threads)
        if not self.has_threads:
            pools.stop_numbering()
        # The settings are applied again, in case the script has set its own.
        settings.apply(self.request.options)

    def _use_step(self, step: str | None) -> None:
        self.work["step"] = step
        self._step = step and step.partition(IN_THREADS)[0]
        self.has_threads = step != self._step

    def _program(self, resume: Callable[[], object]) -> None:
        """Watch for the steps. The script is under way already, and goes on when this returns."""
        self._resume = resume
        is_compared = self.follower or self.request.checking
        if is_compared and (self.has_threads or not self._step):
            pools.number_tasks(in_order=self.request.checking)
        if self._step:
            self._watch(self._step)
        else:
            named, may_train = self.request.params.get("step"), self._process.may_train
            self._search = StepSearch(named, may_train, self._on_searched_call)
        rank = self._process.rank
        self._process.launches.watch_spawn()
        seeding.seed_torch(rank.number if rank else 0)

    def _on_searched_call(self, call: str, result: Any, started: int) -> None:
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
                self.stepping_threads.add(threading.get_ident())
            if self._results:
                self._results.add(str(self._step).split()[-1], result)
            if self.follower:
                self.follower.end_step(None if self._step == GENERATE else result)
            self._resume()

    def _watch(self, step: str) -> None:
        kind, _, name = step.partition(" ")
        if self.has_threads:
            threads.let_all_step()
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
            functions.listeners.append(self._end_step)
