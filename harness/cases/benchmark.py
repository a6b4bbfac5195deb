"""A case that is a pytest-benchmark test. Its fixtures stay up while its function is timed."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from pathlib import Path
from typing import Any, Callable

from ..hooks.seeding import seed
from ..process import memory
from ..protocol import Failure, misuse, skipped
from .case import Steps
from .function import FunctionCase
from .loading import enter
from .prepare import Preparer

# These drop the project's own addopts, which may ask for coverage, other processes or no
# benchmarks.
_FLAGS = ("-q", "-s", "-p", "no:cacheprovider", "-o", "addopts=")


class PytestCase(FunctionCase):
    def open(self) -> Steps[None]:
        """Start the chosen test, or only find the tests if there is no `test` among the params."""
        enter(self.request)
        sys.path.insert(0, str(Path.cwd()))  # `python -m pytest` does this too.
        Preparer(self.request.options, self.request.extension).require_use()
        self._pytest = importlib.import_module("pytest")
        self._path = Path(self.request.params["path"]).resolve()
        self._folder = self._path if self._path.is_dir() else self._path.parent
        self._before_each: Callable[[], Any] | None = None
        self._problem: BaseException | None = None
        self.tests: list[str] = []
        if "test" in self.request.params:
            yield self._program
            return
        self._run_pytest(str(self._path), "--collect-only")
        if not self.tests:
            raise misuse(f"no test in {self._path.name} takes the `benchmark` fixture")

    def one_step(self) -> Steps[Any]:
        if self._before_each:
            self._before_each()
        return (yield from super().one_step())

    def timed(self, steps: int, synchronise_each: bool) -> Steps[list[int]]:
        """Time the steps, with the clock stopped during the `setup` of benchmark.pedantic."""
        if not self._before_each:
            return (yield from super().timed(steps, synchronise_each))
        marks, step = [0], self.follower.around(self._step) if self.follower else self._step
        for _ in range(steps):
            self._before_each()
            self.device.synchronise()
            started = self.clock()
            step()
            self.device.synchronise()
            marks.append(marks[-1] + self.clock() - started)
        return [*marks, marks[-1]]

    def _program(self, resume: Callable[[], object]) -> None:
        def call(_fixture: Any, function: Any, /, *args: Any, **kwargs: Any) -> None:
            self.take_parts({"step": functools.partial(function, *args, **kwargs)})
            resume()  # This never returns.

        def pedantic(
            fixture: Any,
            target: Any,
            args: Any = (),
            kwargs: Any = None,
            setup: Any = None,
            *_counts: Any,
            **_named_counts: Any,
        ) -> None:
            if not setup:
                call(fixture, target, *args, **(kwargs or {}))
            arguments = [args, kwargs or {}]

            def before_each() -> None:
                arguments[:] = setup() or arguments

            self._before_each = before_each
            call(fixture, lambda: target(*arguments[0], **arguments[1]))

        fixture = importlib.import_module("pytest_benchmark.fixture").BenchmarkFixture
        fixture.__call__, fixture.pedantic = call, pedantic
        seed()
        self._run_pytest(f"{self._folder}{os.sep}{self.request.params['test']}")
        raise skipped("the test was skipped, or did not call `benchmark`")

    def _run_pytest(self, *arguments: str) -> None:
        status = self._pytest.main([*arguments, *_FLAGS], plugins=[_Plugin(self)])
        if self._problem:
            raise self._problem
        if status not in (self._pytest.ExitCode.OK, self._pytest.ExitCode.NO_TESTS_COLLECTED):
            raise Failure("crashed", f"pytest ended with status {int(status)}")

    def collected(self, items: list[Any]) -> None:
        self._memory_at_start = memory.allocated("VmRSS")
        for item in items:
            if {"benchmark", "benchmark_weave"} & set(getattr(item, "fixturenames", ())):
                file = os.path.relpath(item.path, self._folder)
                self.tests.append(f"{file}::{item.nodeid.partition('::')[2]}")

    def failed(self, error: BaseException) -> None:
        self._problem = self._problem or error.__cause__ or error


class _Plugin:
    def __init__(self, case: PytestCase) -> None:
        self._case = case

    def pytest_collection_finish(self, session: Any) -> None:
        self._case.collected(session.items)

    def pytest_exception_interact(self, call: Any) -> None:
        self._case.failed(call.excinfo.value)
