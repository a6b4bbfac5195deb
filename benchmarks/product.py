"""torchmatrix as the benchmarks use it: by its command line, on a matrix of their own."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from torchmatrix.builder.builder import Builder, open_builder
from torchmatrix.builder.prepared import ReadyBuild
from torchmatrix.matrix.load import load_matrix
from torchmatrix.matrix.selection import chosen_builds

ROOT = Path(__file__).parents[1]
COMMAND = (sys.executable, "-m", "torchmatrix")


def wall_time(*command: str | Path, env: dict[str, str] | None = None) -> float:
    started = time.perf_counter()
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - started


def write_matrix(folder: Path, **keys: Any) -> Path:
    (folder / "matrix.yaml").write_text(json.dumps(keys))
    return folder / "matrix.yaml"


def built(file: Path, engine: str) -> tuple[Builder, list[ReadyBuild]]:
    matrix = load_matrix(file)
    builds = chosen_builds(matrix, [])
    builder = open_builder(matrix, builds, engine)
    return builder, builder.prepare_all(builds)
