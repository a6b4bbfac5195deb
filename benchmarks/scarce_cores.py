"""Whether a run still answers beside another program, and on a single core."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from neighbour import neighbour
from product import COMMAND, ROOT, built, wall_time, write_matrix

STEPS = ("matmul", "conv", "lstm", "mlp", "conv")
ENDLESS = """
import os, torch
model, x = torch.nn.Linear(256, 256), torch.rand(256, 256)
optimizer = torch.optim.SGD(model.parameters(), 1e-4)
while True:
    for _ in range(int(os.environ["UNITS"])):
        model(x).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def _bench(folder: Path, units: int, workload: object, *flags: str, is_crowded: bool) -> str:
    build = {"source": "conda", "torch": "2.13.0"}
    builds = {name: {**build, "env": {"UNITS": n}} for name, n in (("a", 10), ("b", units))}
    matrix = write_matrix(folder, builds=builds, workloads=[workload])
    built(matrix, "local")
    flags = "--engine=local", f"--matrix={matrix}", f"--out={folder}/run", *flags
    with neighbour(is_crowded, "regular"):
        seconds = wall_time(*COMMAND, "bench", *flags)
    [found] = json.loads((folder / "run/comparison.json").read_text())["comparisons"]
    span = f" ({found['low']:.3f} to {found['high']:.3f})" if found["low"] else ""
    return f"{found['verdict']}, {found['speedup']:.3f}×{span}, in {seconds:.0f} s"


def main() -> None:
    for step in STEPS:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(ROOT / "benchmarks/steps.py", folder)
            workload = {"file": "steps.py", "params": {"step": step}}
            result = _bench(Path(folder), 10, workload, is_crowded=True)
        print(f"Identical builds on {step}, beside a neighbour: {result}", flush=True)
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "endless.py").write_text(ENDLESS)
        result = _bench(Path(folder), 20, "loop:endless.py", "--budget=60", is_crowded=False)
    print(f"An endless script with twice the work, on one core: {result}")


if __name__ == "__main__":
    main()
