"""A case that is an ordinary pytest suite. It is run, and not timed."""

from __future__ import annotations

import importlib
import shlex
import sys
from pathlib import Path
from typing import Any

from ..hooks.seeding import seed
from ..process.failures import strip_internal_paths
from ..protocol import Failure, Tested, misuse
from .case import Case, Steps
from .loading import enter

# These follow the project's own addopts, since every test must run whatever fails before it.
_FLAGS = ("-q", "--maxfail=0", "--continue-on-collection-errors", "--color=no", "--tb=short")


class SuiteCase(Case):
    def open(self) -> Steps[None]:
        enter(self.request)
        sys.path.insert(0, str(Path.cwd()))  # `python -m pytest` does this too.
        yield from ()

    def run_tests(self, only: list[str]) -> Tested:
        pytest, plugin = importlib.import_module("pytest"), _Plugin(set(only))
        params = self.request.params
        place = params["path"] + params.get("only", "")
        words = [*filter(None, [place]), *shlex.split(params.get("flags", ""))]
        seed()
        status = pytest.main([*words, *_FLAGS], plugins=[plugin])
        if status == pytest.ExitCode.NO_TESTS_COLLECTED and not only:
            raise misuse(f"pytest found no test in {params['path'] or 'this folder'}")
        if status not in (0, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED):
            raise Failure("crashed", f"pytest ended with status {int(status)}")
        passed = tuple(test for test in plugin.passed if test not in plugin.failed)
        return Tested(passed, plugin.failed, plugin.tracebacks, tuple(plugin.warnings))


class _Plugin:
    def __init__(self, only: set[str]) -> None:
        self._only = only
        self.passed: list[str] = []
        self.failed: dict[str, str] = {}
        self.tracebacks: dict[str, str] = {}
        self.warnings: dict[str, None] = {}

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        if self._only:
            items[:] = [item for item in items if item.nodeid in self._only]

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.passed and report.when == "call":
            self.passed.append(report.nodeid)
        self.pytest_collectreport(report)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed and report.nodeid not in self.failed:
            text = self.tracebacks[report.nodeid] = strip_internal_paths(report.longreprtext)
            errors = (line[1:].strip() for line in text.splitlines() if line.startswith("E "))
            self.failed[report.nodeid] = next(errors, text.strip().rpartition("\n")[2])

    def pytest_warning_recorded(self, warning_message: Any) -> None:
        self.warnings[f"{warning_message.category.__name__}: {warning_message.message}"] = None
