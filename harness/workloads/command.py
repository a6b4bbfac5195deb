"""Any script or command, timed whole or by what it prints. `python` is the build's own."""

from __future__ import annotations

import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from ..failures import as_they_know_it, hint
from ..protocol import misuse, skipped

_SHOWN = 3000  # characters of what it printed


def setup(
    device: str,
    command: str,
    figures: list[float],
    figure: str = "",
    better: str = "lower",
    timer: str = "",
) -> dict[str, object]:
    """`timer` is what the script runs for a fixed time with, if it does."""
    if timer and not figure:
        raise skipped(
            f"the script runs for a fixed time ({timer}), so the whole process's time cannot "
            'answer; give it a "figure" to compare the number that it prints'
        )
    words = shlex.split(command)
    if words[0] in ("python", "python3"):
        words[0] = sys.executable
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    env = {**os.environ, "PATH": path, "TORCHMATRIX_DEVICE": device}
    if device == "cpu":
        env["CUDA_VISIBLE_DEVICES"] = ""

    def step() -> None:
        with tempfile.TemporaryFile("w+", errors="replace") as printed:
            output = printed if figure else subprocess.DEVNULL
            status = subprocess.call(words, env=env, stdout=output, stderr=printed)
            printed.seek(0)
            text = as_they_know_it(printed.read()).strip() if status or figure else ""
        if status:
            end = text[-_SHOWN:]
            raise misuse(f"the command ended with status {status}{hint(end)}", end)
        if figure:
            number = _last_number(figure, text)
            figures.append(number if better == "lower" else 1 / number)

    return {"step": step, "samples": 1, "unit": "runs"}


def _last_number(pattern: str, text: str) -> float:
    matches = list(re.finditer(pattern, text, re.M))
    if not matches:
        raise misuse(f'it printed nothing that fits "figure": {pattern}', text[-_SHOWN:])
    found = matches[-1][1] or ""
    try:
        number = float(re.sub(r",(?=\d{3}(?!\d))", "", found))
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise misuse(f'its figure is "{found}", which is not a number above 0', text[-_SHOWN:])
    return number
