"""Runs PyTorch's build, and stops it if CMake has not found what the environment asks for.

PyTorch turns a missing feature off with a warning, and then compiles for hours without it.
usage: configured.py COMMAND...
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
from typing import Iterator, Mapping

SUMMARY_LINE = re.compile(r"--\s+(BLAS|USE_\w+)\s+: (\S+)")
FEATURES = {"USE_CUDA": "CUDA", "USE_CUDNN": "cuDNN", "USE_MKLDNN": "oneDNN", "USE_MAGMA": "MAGMA"}
# As the variable BLAS and the summary spell them.
BLAS_NAMES = {"mkl": "MKL", "open": "OpenBLAS", "openblas": "OpenBLAS", "blis": "BLIS"}


def is_on(value: str) -> bool:
    return value.upper() in ("1", "ON", "TRUE", "YES", "Y")


def problems(asked: Mapping[str, str], found: Mapping[str, str]) -> Iterator[str]:
    """Only what the summary contradicts: releases differ in what they list."""
    for variable, feature in FEATURES.items():
        if is_on(asked.get(variable, "")) and not is_on(found.get(variable, "ON")):
            yield f"did not find {feature}"
    wanted = BLAS_NAMES.get(asked.get("BLAS", "").lower())
    if wanted is None:
        return
    linked = BLAS_NAMES.get(found.get("BLAS", "").lower(), wanted)
    lacks_mkl = wanted == "MKL" and not is_on(found.get("USE_MKL", "ON"))
    if linked != wanted:
        yield f"took {linked} in place of {wanted}"
    elif lacks_mkl or not is_on(found.get("USE_BLAS", "ON")):
        yield f"did not find {wanted}"


def main(command: list[str]) -> int:
    found = {}
    build = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    for raw in build.stdout or ():
        sys.stdout.buffer.write(raw)
        sys.stdout.buffer.flush()
        line = raw.decode(errors="replace")
        if setting := SUMMARY_LINE.match(line):
            found[setting[1]] = setting[2]
        elif "Compiling without MAGMA support" in line:
            found["USE_MAGMA"] = "OFF"
        elif line.startswith("-- Configuring done") and (wrong := [*problems(os.environ, found)]):
            build.kill()
            print(f"error: CMake {' and '.join(wrong)}, so nothing was compiled.", end=" ")
            print("Its warnings in the log say where it looked.")
            return 1
    return build.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
