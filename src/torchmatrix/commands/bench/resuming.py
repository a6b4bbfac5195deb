"""--resume: the flags and builds with which a stored run began."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from torchmatrix.arguments.recalled import OpenBuilds, open_stored_sides
from torchmatrix.arguments.stored import folder_to_resume, restored
from torchmatrix.commands.bench.request import BenchRequest
from torchmatrix.commands.bench.selection import select_builds
from torchmatrix.runner.versions import pin_to_run
from torchmatrix.store.runs import latest_folder, load_header


@contextmanager
def reopened(request: BenchRequest) -> Iterator[tuple[BenchRequest, OpenBuilds]]:
    """Yield the request with the stored run's folder and flags, and that run's builds."""
    folder = folder_to_resume(request.resume, request.out) or latest_folder()
    stored = load_header(folder)
    request = restored(replace(request, resume=folder), stored.arguments)
    if stored.upgrade:
        with open_stored_sides(request, (folder, stored)) as sides:
            yield request, sides
    else:
        matrix, builds = select_builds(request)
        builds = pin_to_run(builds, stored)
        matrix = replace(matrix, allocator=matrix.allocator or stored.plan.allocator)
        yield request, OpenBuilds(matrix, request.open_builder(matrix, builds), builds)
