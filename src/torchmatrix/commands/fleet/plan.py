"""The jobs for a scheduler: which builds this machine can take, and a shard for each job."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from torchmatrix.arguments import values
from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.shared import Selectors, WorkloadRequest
from torchmatrix.matrix.cases import planned_cases
from torchmatrix.matrix.selection import chosen_builds
from torchmatrix.model.build import Build
from torchmatrix.model.errors import MachineError
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.releases import driver_for, numbers
from torchmatrix.model.run import default_budget
from torchmatrix.sources import source_of
from torchmatrix.system import console
from torchmatrix.system.gpus import driver_version

MOST_JOBS, _MOST_MINUTES = 256, 5 * 24 * 60  # GitHub's limits
_INSTALL_MINUTES, _CPU_COMPILE_MINUTES, _CUDA_COMPILE_MINUTES = 20, 360, 720


@dataclass(frozen=True, kw_only=True)
class PlanRequest(WorkloadRequest):
    selectors: Selectors = ()
    shards: Annotated[int, Flag("at most this many jobs", "N", values.count)] = 1


def plan(request: PlanRequest) -> int:
    """Print a job matrix as JSON: the builds that this machine can take, and a shard per job."""
    print(json.dumps({"include": _jobs(request.load_matrix(), request.selectors, request.shards)}))
    return 0


def _jobs(matrix: Matrix, selectors: Sequence[str], shards: int) -> list[dict[str, str | int]]:
    driver, builds = driver_version(), []
    for build in chosen_builds(matrix, selectors):
        needed = driver_for(build.cuda) if build.cuda else 0
        # One that is named is kept, and its CUDA cases are then skipped with their reason.
        if needed > (numbers(driver)[0] if driver else 0) and build.name not in selectors:
            console.say(f"{build.name} is left out: it needs NVIDIA's driver {needed} or newer.")
        else:
            builds.append(build)
    if not builds:
        raise MachineError(
            "this machine can take none of the selected builds", "select a CPU build"
        )
    cases = planned_cases(matrix, builds)
    count = min(shards, len(cases), MOST_JOBS)
    timing = 3 * default_budget(len(builds) * math.ceil(len(cases) / count)) / 60
    minutes = min(math.ceil(30 + timing + sum(map(_minutes, builds))), _MOST_MINUTES)
    names = "\n".join(build.name for build in builds)
    return [
        {"index": index, "shard": f"{index}/{count}", "builds": names, "minutes": minutes}
        for index in range(1, count + 1)
    ]


def _minutes(build: Build) -> int:
    if source_of(build).compiles:
        return _CUDA_COMPILE_MINUTES if build.cuda else _CPU_COMPILE_MINUTES
    return _INSTALL_MINUTES
