"""The jobs for a scheduler: which builds this machine can take, and a shard for each job."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Annotated

from torchmatrix.arguments import values
from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.shared import Selectors, WorkloadRequest
from torchmatrix.builder.builder import open_builder
from torchmatrix.builder.resolve import offers_for_card
from torchmatrix.matrix.cases import planned_cases
from torchmatrix.matrix.selection import chosen_builds
from torchmatrix.model.build import Build
from torchmatrix.model.cards import Card, driver_problem, first_card
from torchmatrix.model.devices import is_on_gpu
from torchmatrix.model.errors import MachineError
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.releases import driver_for
from torchmatrix.model.run import default_budget
from torchmatrix.sources import source_of
from torchmatrix.sources.offer import fits
from torchmatrix.sources.upstream.lookup import open_lookup
from torchmatrix.system import console
from torchmatrix.system.gpus import host_cards, visible_gpus

MOST_JOBS, _MOST_MINUTES = 256, 5 * 24 * 60  # GitHub's limits
_INSTALL_MINUTES, _CPU_COMPILE_MINUTES, _CUDA_COMPILE_MINUTES = 20, 360, 720


@dataclass(frozen=True, kw_only=True)
class PlanRequest(WorkloadRequest):
    selectors: Selectors = ()
    shards: Annotated[int, Flag("at most this many jobs", "N", values.count)] = 1
    require_gpu: Annotated[bool, Flag("fail if CUDA builds are selected and there is no GPU")] = (
        False
    )
    compile_hours: Annotated[
        int | None, Flag("leave new compiles beyond this for a later run", "HOURS", values.count)
    ] = None

    @property
    def prints_json(self) -> bool:
        return True


def plan(request: PlanRequest) -> int:
    """Print a job matrix as JSON: the builds that this machine can take, and a shard per job."""
    matrix = request.load_matrix()
    selected = chosen_builds(matrix, request.selectors)
    needs_gpu = request.require_gpu and any(build.cuda for build in selected)
    cards = host_cards()
    card = first_card(visible_gpus("all", cards), cards)
    if needs_gpu and card is None:
        raise MachineError(
            "--require-gpu: nvidia-smi finds no GPU on this machine",
            "mend the driver; if it is meant to have none, set the variable TORCHMATRIX_GPU of the "
            "repository to none",
        )
    builds = _for_card(matrix, selected, card, named=request.selectors)
    if not builds:
        raise MachineError(
            "this machine can take none of the selected builds", "select a CPU build"
        )
    if needs_gpu and not any(build.cuda for build in builds):
        raise MachineError("--require-gpu: no selected CUDA build runs on this GPU", "see above")
    if request.compile_hours:
        builds = _within_hours(matrix, builds, request.compile_hours, named=request.selectors)
    print(json.dumps({"include": _jobs(matrix, builds, request.shards)}))
    return 0


def _for_card(
    matrix: Matrix, builds: Sequence[Build], card: Card | None, named: Sequence[str]
) -> list[Build]:
    """Return the builds that this machine's card can take, and say why the others are left out.

    A build that is named is kept, and `bench` then says what stops it.
    """
    kept = []
    for build in builds:
        reason = None if build.name in named else _why_not(matrix, build, card)
        if reason:
            console.say(f"{build.name} is left out: {reason}.")
        else:
            kept.append(build)
    return kept


def _why_not(matrix: Matrix, build: Build, card: Card | None) -> str | None:
    if not build.cuda:
        return None
    if card is None or driver_problem(build.cuda, card):
        return f"it needs NVIDIA's driver {driver_for(build.cuda)} or newer"
    source = source_of(build)
    if source.is_custom(build):
        return None
    offers = [
        offer
        for offer in source.table_offers(build, open_lookup(matrix.settings))
        if fits(build, offer)
    ]
    if offers and not offers_for_card(build, offers, card):
        return f"it has no code for the {card.name}"
    return None


def _within_hours(
    matrix: Matrix, builds: Sequence[Build], hours: int, named: Sequence[str]
) -> list[Build]:
    """Return the builds, leaving for a later run those whose compiles do not fit in `hours`.

    GitHub drops a job that has waited a day for the runner, so compiles are spread out.
    """
    if not any(source_of(build).compiles for build in builds):
        return list(builds)
    built = open_builder(matrix, builds, "auto").built_already(builds)
    waiting = [build for build in builds if source_of(build).compiles and build.name not in built]
    # A different build goes first each day, so that one that keeps failing does not hold up the
    # rest.
    first = date.today().toordinal() % max(len(waiting), 1)
    minutes, later = 0, []
    for build in (*waiting[first:], *waiting[:first]):
        if minutes > 0 and minutes + _minutes(build) > 60 * hours and build.name not in named:
            console.say(f"{build.name} is left for a later run: this one has enough compiles.")
            later.append(build)
        else:
            minutes += _minutes(build)
    return [build for build in builds if build not in later]


def _jobs(matrix: Matrix, builds: Sequence[Build], shards: int) -> list[dict[str, str | int]]:
    cases = planned_cases(matrix, builds)
    count = min(shards, len(cases), MOST_JOBS)
    cells = len(builds) * math.ceil(len(cases) / count)
    on_gpu = cells if any(is_on_gpu(case) for case in cases) else 0
    timing = 3 * default_budget(cells, on_gpu) / 60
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
