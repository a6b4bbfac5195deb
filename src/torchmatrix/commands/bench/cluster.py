"""--ray: each shard is a Ray task, which runs the request with that shard on its node."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from torchmatrix.commands.bench.request import BenchRequest
from torchmatrix.commands.bench.selection import select_builds
from torchmatrix.matrix.cases import planned_cases, shard_of
from torchmatrix.matrix.load import find_matrix
from torchmatrix.model.case import Case
from torchmatrix.model.devices import is_on_gpu
from torchmatrix.model.errors import InputError, MachineError
from torchmatrix.model.matrix import Matrix
from torchmatrix.project.files import files_in
from torchmatrix.project.snapshot import contents_of, own_files
from torchmatrix.runner.shards import merge_shards
from torchmatrix.store.runs import new_folder
from torchmatrix.system import console
from torchmatrix.system.paths import asset
from torchmatrix.system.scratch import scratch
from torchmatrix.system.secrets import end_of

_RETRIES = 3
_FREE_SECONDS = 600  # This is how long to wait for a free core on every node.
Files = dict[str, bytes]


def bench_on_ray(request: BenchRequest) -> int:
    assert request.ray
    if request.shard or request.resume or request.require_gpu or request.gpus != "all":
        raise InputError("--ray goes with none of --shard, --resume, --gpus and --require-gpu")
    folder = new_folder(request.out)
    matrix, builds = select_builds(request)
    cases = planned_cases(matrix, builds)
    matrix_file = _own_matrix_file(request.matrix)
    files = _shipped(matrix_file, matrix)
    on_a_node = replace(request, ray=None, matrix=matrix_file)
    ray = _connect(request.ray)
    try:
        tasks = _submit(ray, files, on_a_node, cases)
        while tasks:
            [done], _ = ray.wait(list(tasks))
            shard = tasks.pop(done)
            try:
                printed, results = ray.get(done)
            except ray.exceptions.RayError as error:
                printed, results = str(error), {}
            # A shard's results are stored only here, and only once. Whatever a lost attempt
            # measured has died with its node.
            _unpack(results, folder / "shards" / shard.replace("/", "-of-"))
            console.say(f"Shard {shard}: " + ("done" if results else f"FAILED:\n{printed}"))
    finally:
        ray.shutdown()
    if not any(folder.glob("shards/*/run.json")):
        raise MachineError("no shard gave a result", "see above")
    return merge_shards([folder / "shards"], folder)


def _own_matrix_file(requested: Path | None) -> Path | None:
    """Return the path of the matrix file, relative to this folder.

    Return None for the matrix that ships with torchmatrix, which each node has itself.
    """
    file = find_matrix(requested)
    relative = Path(os.path.relpath(file))
    return None if file == asset("matrix.yaml") and ".." in relative.parts else relative


def _connect(address: str) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise MachineError("--ray needs Ray", "run `pip install ray`") from None
    try:
        ray.init(address=address, logging_level="ERROR", log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise MachineError(f"cannot reach Ray at {address} ({error})", "see `ray status`") from None
    return ray


def _submit(ray: Any, files: Files, request: BenchRequest, cases: list[Case]) -> dict[Any, str]:
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    nodes = [
        node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")
    ]
    # Each node gets one slot, so that no two shards are ever timed on the same node.
    slots = [{"CPU": 1.0, **({"GPU": 1.0} if node.get("GPU") else {})} for node in nodes]
    group = ray.util.placement_group(slots, strategy="STRICT_SPREAD") if slots else None
    if not (group and group.wait(_FREE_SECONDS)):
        raise MachineError("Ray has no free core on some node", "see `ray status`")
    strategy, has_gpu = (
        PlacementGroupSchedulingStrategy(group),
        any("GPU" in slot for slot in slots),
    )
    task = ray.remote(num_cpus=1, max_retries=_RETRIES, scheduling_strategy=strategy)(_run_shard)
    # There are more shards than nodes, so that a lost node costs little and a fast one takes more
    # of them.
    count, shipped, tasks = min(len(cases), 2 * len(nodes)), ray.put(files), {}
    for index in range(1, count + 1):
        on_gpu = has_gpu and any(is_on_gpu(case) for case in shard_of(cases, index, count))
        shard = f"{index}/{count}"
        tasks[task.options(num_gpus=int(on_gpu)).remote(shipped, replace(request, shard=shard))] = (
            shard
        )
    console.say(f"{count} shards on {len(nodes)} nodes.")
    return tasks


def _shipped(matrix_file: Path | None, matrix: Matrix) -> Files:
    """Return the contents of the matrix and the workloads' files, by their paths in this folder."""
    paths = [path for workload in matrix.workloads for path in own_files(workload)]
    paths += [path for workload in matrix.workloads for path in workload.requirement_files]
    if matrix_file:
        paths.append(matrix_file)
    inside = {Path(os.path.relpath(path)) for path in paths}
    if outside := sorted(str(path) for path in inside if ".." in path.parts):
        raise InputError(
            f"--ray ships files under this folder only, and not {outside[0]}", "move it"
        )
    for root in {workload.root for workload in matrix.workloads if workload.root}:
        rest = (
            Path(os.path.relpath(path)) for path in contents_of(root, (), matrix.in_place).paths
        )
        inside |= {path for path in rest if ".." not in path.parts}
    return {str(file): file.read_bytes() for path in inside for file in files_in(path)}


def _unpack(files: Files, folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _run_shard(files: Files, request: BenchRequest) -> tuple[str, Files]:
    with scratch() as folder:
        (folder / "work").mkdir()
        _unpack(files, folder / "work")
        out = folder / "run"
        # TORCHMATRIX_PARENT makes the child process end when this task does.
        env = {**os.environ, "TORCHMATRIX_PARENT": str(os.getpid())}
        # Ray names the task's GPU in this variable. A task without one still sees all GPUs, because
        # they tell the kinds of machine apart.
        request = replace(request, out=out, gpus=env.pop("CUDA_VISIBLE_DEVICES", "") or "all")
        process = subprocess.run(
            [sys.executable, "-m", "torchmatrix.node"],
            input=TypeAdapter(BenchRequest).dump_json(request).decode(),
            cwd=folder / "work",
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        paths = [*out.glob("run.json"), *out.glob("rounds/*.json")]
        results = {str(path.relative_to(out)): path.read_bytes() for path in paths}
        return end_of(process.stdout, 3000), results
