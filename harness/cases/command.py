"""A case whose step is a whole process: any script or command. `python` is the build's own."""

from __future__ import annotations

import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from time import perf_counter_ns
from typing import Any

from ..isolation.launch import isolate
from ..isolation.throwaway import Throwaway
from ..process.failures import disk_full, error_type_in, hint, lacks_room, strip_internal_paths
from ..process.forked import in_a_fork
from ..protocol import Failure, Open, misuse, skipped
from .case import Case, Steps
from .loading import enter
from .prepare import Preparer


class CommandCase(Case):
    def __init__(self, request: Open, layer: Throwaway | None) -> None:
        """Create the case.

        Without a `layer`, this process is in one already, and runs the command once.
        """
        super().__init__(request)
        self._layer = layer
        self.is_built_in = True  # This process itself puts nothing on the GPU.

    def open(self) -> Steps[None]:
        params = self.request.params
        Preparer(self.request.options, self.request.extension).require_use()
        if "timer" in params and "figure" not in params:
            raise skipped(
                f"the script runs for a fixed time ({params['timer']}), so the whole process's "
                'time cannot answer; give it a "figure" to compare the number that it prints'
            )
        self.work.update(samples=1, unit="runs")
        if "figure" in params:
            self.work["better"] = params.get("better", "lower")
        yield from ()

    def one_step(self) -> Steps[Any]:
        """Run the command and return the nanoseconds that it took, without those of its layer."""
        yield from ()
        layer, pattern = self._layer, self.request.params.get("figure")
        if layer:
            snapshot = layer.renew()
            status, nanoseconds, printed = in_a_fork(lambda: self._launch(layer, snapshot))
        else:
            enter(self.request)
            status, nanoseconds, printed, pattern = subprocess.call(**self._command()), 1, "", None
        if status:
            if lacks_room(printed.rpartition("\n")[2]):
                raise disk_full()
            reason = f"the command ended with status {status}"
            raise Failure(
                "error", reason, printed, hint=hint(printed), error_type=error_type_in(printed)
            )
        if pattern:
            number = _last_number(pattern, printed)
            self.figures.append(number if self.work["better"] == "lower" else 1 / number)
        return nanoseconds

    def timed(self, steps: int, synchronise_each: bool) -> Steps[list[int]]:
        marks = [0]
        for _ in range(steps):
            marks.append(marks[-1] + (yield from self.one_step()))
        return [*marks, marks[-1]]

    def _launch(self, layer: Throwaway, snapshot: Path) -> tuple[int, int, str]:
        isolate(has_network=self.request.has_network, layer=layer)
        enter(replace(self.request, snapshot=str(snapshot)))
        prints_figure = "figure" in self.request.params
        with tempfile.TemporaryFile("w+", errors="replace") as printed:
            command, output = self._command(), printed if prints_figure else subprocess.DEVNULL
            started = perf_counter_ns()
            status = subprocess.call(**command, stdout=output, stderr=printed)
            nanoseconds = perf_counter_ns() - started
            printed.seek(0)
            text = strip_internal_paths(printed.read()).strip() if status or prints_figure else ""
        return status, nanoseconds, text

    def _command(self) -> dict[str, Any]:
        """Return the arguments with which `subprocess` starts the command."""
        words = shlex.split(self.request.params["command"])
        if words[0] in ("python", "python3"):
            words[0] = sys.executable
        env = {**os.environ, "TORCHMATRIX_DEVICE": self.device.name}
        if self.device.name == "cpu":
            env["CUDA_VISIBLE_DEVICES"] = ""
        return {"args": words, "env": env}


def _last_number(pattern: str, text: str) -> float:
    matches = list(re.finditer(pattern, text, re.M))
    if not matches:
        raise misuse(f'it printed nothing that fits "figure": {pattern}', text)
    try:
        number = float(re.sub(r",(?=\d{3}(?!\d))", "", matches[-1][1] or ""))
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise misuse(f'its figure is "{matches[-1][1] or ""}", which is not a number above 0', text)
    return number
