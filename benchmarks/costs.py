"""What torchmatrix itself costs. Each function gives one ratio, both sides measured in one go."""

import math
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import time
import zlib
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
from product import COMMAND, ROOT, built, wall_time, write_matrix

from torchmatrix.analysis.verdicts import analyse
from torchmatrix.builder.launcher import Launcher
from torchmatrix.builder.prepared import ReadyBuild
from torchmatrix.engines.docker.client import connect
from torchmatrix.engines.docker.engine import DockerEngine
from torchmatrix.engines.scripts import write_certificates
from torchmatrix.matrix.load import load_matrix
from torchmatrix.measure.groups import MemoryBudget
from torchmatrix.measure.rounds import Rounds
from torchmatrix.method.rounds import with_rounds
from torchmatrix.model.run import Run
from torchmatrix.model.variation import Variation
from torchmatrix.runner.runner import open_runner
from torchmatrix.store.runs import load_run
from torchmatrix.system import locks

DEFAULT = ROOT / "matrix.yaml"
CONDA = {"a": {"source": "conda"}}
PAIRED_SECONDS = 60
Result = dict[str, Any]


def timed_share(folder: Path) -> Result:
    built(DEFAULT, "auto")
    wall = wall_time(*COMMAND, "bench", "--matrix", DEFAULT, "--out", folder / "run")
    run = load_run(folder / "run")
    shares = phases(run, wall)
    timed = shares.pop("timed steps")
    return {"value": timed, "wall": wall, "rounds": len(run.rounds), "phases": shares}


def phases(run: Run, wall: float) -> dict[str, float]:
    """The shares of a run's wall time. The rest is warm-up, turn-taking and exits."""
    names = dict.fromkeys(phase for finished in run.rounds for phase in finished.phases)
    return {
        "timed steps": sum(finished.timed_seconds for finished in run.rounds) / wall,
        **{name: sum(r.phases.get(name, 0) for r in run.rounds) / wall for name in names},
        "start-up and report": 1 - sum(finished.seconds for finished in run.rounds) / wall,
    }


def overhead(folder: Path) -> Result:
    matrix = write_matrix(folder, builds=CONDA, workloads=str(ROOT / "benchmarks/timed/spin.py"))
    built(matrix, "auto")
    wall_time(*COMMAND, "bench", "--matrix", matrix, "--budget", "20", "--out", folder / "run")
    [cell] = analyse(load_run(folder / "run")).cells
    assert cell.timing
    return {"value": cell.timing.seconds / 100e-6 - 1}


def watching(folder: Path) -> Result:
    """The most that `loop:` adds to a script's median turn, whichever way it finds the step."""
    script, added = ROOT / "benchmarks/timed/train.py", []
    for kind in ("optimizer", "module"):
        matrix = write_matrix(folder, builds=CONDA, workloads=[{"loop": [str(script), kind]}])
        [ready] = built(matrix, "local")[1]
        flags = ("--engine", "local", "--budget", "10", "--out", folder / kind)
        wall_time(*COMMAND, "bench", "--matrix", matrix, *flags)
        samples = [sample for r in load_run(folder / kind).rounds for sample in r.samples]
        turns = [turn.seconds / turn.steps for sample in samples for turn in sample.turns]
        plain = float(subprocess.check_output([ready.install.python, script, kind]))
        added.append(statistics.median(turns) / plain - 1)
    return {"value": max(added), "each": added}


def large_output(folder: Path) -> Result:
    """The memory that comparing 1 GB adds, in all of a run's processes, ÷ that gigabyte."""
    builds = {side: {"source": "conda", "env": {"SIDE": side}} for side in "ab"}
    peaks = []
    for whole in (False, True):
        workload = {"file": str(ROOT / "benchmarks/timed/large.py"), "params": {"whole": whole}}
        matrix = write_matrix(folder, builds=builds, workloads=[workload])
        built(matrix, "local")
        flags = ("--engine", "local", "--budget", "1", "--out", folder / f"whole-{whole}")
        peaks.append(_peak_memory(*COMMAND, "bench", "--matrix", matrix, *flags))
    return {"value": (peaks[1] - peaks[0]) / 1e9, "peaks": peaks}


def _peak_memory(*command: str | Path) -> int:
    """Of the command and all its descendants together, in bytes."""
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):  # one has just ended
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed")
    return peak


def container(folder: Path) -> Result:
    matrix = write_matrix(folder, builds=CONDA, workloads="matmul")
    (local, [here]), (docker, [inside]) = built(matrix, "local"), built(matrix, "docker")
    return _time_ratio(matrix, (local.launcher, here), (docker.launcher, inside))


def protected_step(folder: Path, engine: str) -> Result:
    workload = {"file": str(ROOT / "benchmarks/pairs.py"), "params": {"pair": "blas"}}
    builds = {"a": {**CONDA["a"], "env": {"SIDE": "a"}}}
    return _protection(write_matrix(folder, builds=builds, workloads=[workload]), engine)


def protected_loader(folder: Path, engine: str) -> Result:
    """Of 2,000 files of 7 kB, in a mount."""
    images, numbers = folder / "images", random.Random(0)
    images.mkdir()
    for number in range(2000):
        pixels = bytes(numbers.choices(range(16), k=3 * 64 * 64))
        (images / str(number)).write_bytes(zlib.compress(pixels))
    file = ROOT / "benchmarks/timed/small_files.py"
    workload = {"file": str(file), "params": {"folder": str(images)}}
    matrix = write_matrix(folder, builds=CONDA, workloads=[workload], mounts=[str(images)])
    return _protection(matrix, engine)


def _protection(matrix: Path, engine: str) -> Result:
    builder, [ready] = built(matrix, engine)
    unprotected = replace(builder.launcher, writable=(Path("/"),))
    return _time_ratio(matrix, (unprotected, ready), (builder.launcher, ready))


def _time_ratio(file: Path, *sides: tuple[Launcher, ReadyBuild]) -> Result:
    """The second side's time ÷ the first's, in paired turns. No matrix can describe such sides."""
    matrix = load_matrix(file)
    builds = [ready.varied(f"side-{n}", Variation()) for n, (_, ready) in enumerate(sides)]
    with ExitStack() as stack:
        runners = [
            stack.enter_context(open_runner(replace(matrix, writable=launcher.writable), launcher))
            for launcher, _ in sides
        ]
        stack.enter_context(locks.timing())
        cases = runners[0].cases_for(matrix, builds)
        plan = replace(runners[0].new_plan(PAIRED_SECONDS, gate=None), precision=0.005)
        run = runners[0].new_run(builds, cases, plan)
        specs = [runner.worker_spec(ready) for runner, ready in zip(runners, builds, strict=True)]
        rounds = stack.enter_context(closing(Rounds(specs, cases, run, MemoryBudget(math.inf))))
        deadline = time.monotonic() + PAIRED_SECONDS
        run = with_rounds(
            run,
            lambda _, schedule: rounds.measure(schedule),
            lambda: deadline - time.monotonic(),
            lambda _: [cases[0].name],
            may_stretch=True,
        )
    [found] = analyse(run).comparisons
    assert found.low and found.high
    return {"value": 1 / found.speedup, "low": 1 / found.high, "high": 1 / found.low}


def start_up(folder: Path) -> Result:
    built(DEFAULT, "auto")
    python = built(write_matrix(folder, builds=CONDA), "local")[1][0].install.python
    commands = {
        "import": (python, "-c", "import torch"),
        "list": (*COMMAND, "list", "--matrix", DEFAULT),
        "build": (*COMMAND, "build", "--matrix", DEFAULT),
    }
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    times = [{name: wall_time(*c, env=env) for name, c in commands.items()} for _ in range(8)][1:]
    return {
        name: statistics.median(each[name] / each["import"] for each in times)
        for name in ("list", "build")
    }


def variant(folder: Path, engine: str) -> Result:
    """A build with another transformers, against the first one from an empty cache."""
    env = {
        **os.environ,
        "TORCHMATRIX_CACHE": str(folder / "cache"),
        "TORCHMATRIX_NAMESPACE": "torchmatrix-cold",
    }
    if engine == "docker":
        builder, _ = built(write_matrix(folder, builds=CONDA), engine)
        assert isinstance(builder.engine, DockerEngine)
        base = builder.lookup.settings.base_image
        env["TORCHMATRIX_BASE_IMAGE"] = builder.engine.images.present_base(base) or base
    axes = {"source": "conda", "torch": "2.8.0", "packages": {"transformers": ["4.57.1", "4.57.3"]}}
    flags = "--matrix", write_matrix(folder, matrix=axes), "--engine", engine
    try:
        cold, more = (
            wall_time(*COMMAND, "build", name, *flags, env=env) for name in ("*.1", "*.3")
        )
    finally:
        wall_time(*COMMAND, "clean", "--yes", "--all", env=env)
    return {"value": more / cold, "cold": cold, "variant": more}


def cold_build(folder: Path) -> Result:
    """Both sides start from the same base image, with no layer and no download cached."""
    builder, ready = built(DEFAULT, "docker")
    assert isinstance(builder.engine, DockerEngine)
    settings = builder.lookup.settings
    base = builder.engine.images.present_base(settings.base_image) or settings.base_image
    pip = ready[0].resolved
    env = {
        **os.environ,
        "TORCHMATRIX_CACHE": str(folder / "cache"),
        "TORCHMATRIX_NAMESPACE": "torchmatrix-cold",
        "TORCHMATRIX_BASE_IMAGE": base,
    }
    try:
        started = time.time()
        ours = wall_time(*COMMAND, "build", "--matrix", DEFAULT, env=env)
        layers = {
            b.build.name: layer_seconds(f"torchmatrix-cold/{b.build.name}", started) for b in ready
        }
    finally:
        wall_time(*COMMAND, "clean", "--yes", "--all", env=env)

    context = folder / "context"
    context.mkdir()
    write_certificates(context, settings)
    fetch = {**os.environ, **settings.step_env(), "PREFIX": str(folder / "mamba")}
    fetch["DOWNLOADS"] = str(folder / "downloads")
    wall_time(sys.executable, ROOT / "docker/scripts/conda.py", "micromamba", env=fetch)
    shutil.copy(folder / "mamba/bin/micromamba", context)
    channel = {"CHANNEL": settings.mirrors.conda}
    plain = []
    for name, values in (
        ("pip", {"PIP_INDEX_URL": settings.mirrors.pypi, "PIP_EXTRA_INDEX_URL": pip.index}),
        ("conda", {**channel, "VARIANT": "mkl", "BLAS": "mkl"}),
        ("conda", {**channel, "VARIANT": "generic", "BLAS": "openblas"}),
    ):
        values |= {"BASE_IMAGE": base, "TORCH": pip.torch}
        flags = [f"--build-arg={key}={value}" for key, value in values.items() if value]
        file = ROOT / f"benchmarks/plain/{name}.Dockerfile"
        tag = "torchmatrix-cold/plain"
        build = ("docker", "build", "--no-cache", "-t", tag, "-f", file)
        plain.append(wall_time(*build, *flags, context))
        wall_time("docker", "rmi", tag)
    each = dict(zip(layers, plain, strict=True))
    return {
        "value": ours / sum(plain),
        "ours": ours,
        "plain": sum(plain),
        "layers": layers,
        "each": each,
    }


def layer_seconds(image: str, started: float) -> dict[str, float]:
    """The seconds that each install script took, with the instructions before it."""
    client = connect()
    assert client
    found = {}
    for layer in reversed(client.history(image)):
        script = re.search(r"^[^#]*sh step\.sh (\S+)", layer["CreatedBy"])
        if script and layer["Created"] >= started:
            found[script[1]], started = layer["Created"] - started, layer["Created"]
    return found
